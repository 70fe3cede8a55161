"""Corrects one frame that the interpolator drew within an exposure, from that exposure's own record and events.

It sees no other output frame, so a picture does not depend on how many are asked for.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.layers import Trunk
from evinterp.ops.imaging import crop_planes, enlarge, halve, pixel_shuffle, smooth, smooth_widely, squash

_CANDIDATES = 9
_LEEWAY = 0.005  # how far the result may lie outside the three estimates


@dataclass(frozen=True)
class MixerConfig:
    width: int = 24
    blocks: int = 1


class Estimates(NamedTuple):
    """Three estimates of one instant's luma, and what shows how far each can be trusted."""

    drawn: Tensor  # by the interpolator
    instant: Tensor  # from the exposure's knots
    integrated: Tensor  # by the event double integral
    timing: Tensor  # EventMaps.latest and .coming
    misfits: Tensor  # the exposure's, as `misfits` gives them
    coverage: Tensor
    motion: Tensor  # the blur's length and the motion mask, at quarter size
    sensor: Tensor  # the response's dark level, threshold and fit, [batch, 3, 1, 1]
    phase: Tensor

    def crop(self, top: int, left: int, height: int, width: int) -> "Estimates":
        return Estimates(*crop_planes(self, top, left, height, width))


def fade(phase: Tensor) -> Tensor:
    """0 at an exposure's middle, which is the restored frame, and at its ends, so that nothing jumps there."""
    return torch.minimum(phase.abs() * 10, (0.5 - phase.abs()) * 16).clamp(0, 1)


def _regression(first: Tensor, second: Tensor) -> Tensor:
    """How much of the second is in the first, over a wide window, at half size."""
    sums = smooth_widely(halve(torch.cat([first * second, second * second], 1)), 16)
    return (sums[:, :1] / (sums[:, 1:] + 1e-6)).clamp_(-2, 2)


class Mixer(nn.Module):
    def __init__(self, config: MixerConfig) -> None:
        super().__init__()
        self.config = config
        self.trunk = Trunk(_CANDIDATES + 2, config.width, config.blocks, 8 + _CANDIDATES - 1, stride=2, context=23)

    def forward(self, estimates: Estimates) -> Tensor:
        """The change to the drawn luma."""
        with torch.no_grad():
            candidates, features, context = self._features(estimates)
        output = self.trunk(features, context)
        trust, residual = pixel_shuffle(output[:, :8]).split(1, 1)
        change = trust * candidates[:, :1] + (enlarge(output[:, 8:], 2) * candidates[:, 1:]).sum(1, keepdim=True)
        # In spray and other chaos, large gates on large differences would overshoot into black and white specks.
        first, second = estimates.instant - estimates.drawn, estimates.integrated - estimates.drawn
        least, most = torch.minimum(first, second).clamp_(max=0), torch.maximum(first, second).clamp_(min=0)
        change = (change + 0.02 * residual).clamp(least - _LEEWAY, most + _LEEWAY)
        return change * enlarge(estimates.motion[:, 1:] * fade(estimates.phase), 4)

    @staticmethod
    def _features(estimates: Estimates) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        drawn, timing, coverage = estimates.drawn, estimates.timing, estimates.coverage
        error, linear_light, offset, grain = estimates.misfits.split(1, 1)
        step = estimates.sensor[:, 1:2] * (drawn + 0.04) + 0.003  # the change of luma that one event stands for
        from_events, from_knots = (estimates.integrated - drawn) * coverage, estimates.instant - drawn
        broad, detail = smooth(from_events), drawn - smooth(drawn)
        others = from_knots, smooth(from_knots), error, linear_light, offset, detail, timing[:, :1] * step
        candidates = torch.cat([from_events, broad, *others], 1)
        features = [(candidates[:, :-1] * 25).clamp_(-4, 4), (from_events * 2 / step).clamp_(-4, 4), timing * 2]
        speckle = (from_events - broad) / step * 0.05
        sizes = halve(torch.cat([from_events, from_knots, error, offset, speckle, grain], 1).abs_())
        pairs = (error, linear_light), (from_knots, from_events), (error, grain), (offset, from_events)
        context = [
            squash(sizes, 0.012),
            (smooth_widely(sizes, 16) + 3e-4).log_().add_(5),
            *(_regression(*pair) for pair in pairs),
            enlarge(squash(estimates.motion[:, :1], 8), 2),
            halve(drawn) * 2 - 1,
            halve(coverage),
            estimates.sensor * 3,
            estimates.phase.abs() * 4,
        ]
        return candidates, features, context
