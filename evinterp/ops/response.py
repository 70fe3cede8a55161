"""The sensor's response, fitted to the frames, and the brightness that its events then predict."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, smooth

DARK_LEVELS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.4)
USUAL_THRESHOLD = 0.2
USUAL_TIMING = (0.3, 0.55, 0.05)
_LAGGING_TIMING = (0.2, 0.65, 0.35)  # the middle of what generated sensors give, poor ones included
_LONGEST_STEP = 0.3
NO_RESPONSE = (DARK_LEVELS[0], USUAL_THRESHOLD, 0.0, *USUAL_TIMING, 0.5)  # what a fit gives without events
USUAL_RESPONSE = (0.04, USUAL_THRESHOLD, 0.0, *USUAL_TIMING, 0.85)  # as `Response.values`
# How firmly the threshold, the bias and the timing are held to their usual values. This settles
# pairs in which nothing moved, or everything moved back.
_PRIORS = (5e-5, 5e-4, 1e-4, 1e-4, 1e-4)


class Response(NamedTuple):
    """log(luma + dark) moves by `threshold` per signed event, plus `bias` per event of either sign.

    Counts alone trail the brightness, since a pixel fires only after a whole threshold of change,
    and later still if it is slow. Left in, that lag would shift every moving edge. `timing` weighs
    the maps `level`, `latest` and `coming`, in thresholds, to make up for it.

    `fit` is the share of the frames' difference that all this explains. Each is [batch, 1 or 3, 1, 1].
    """

    dark: Tensor
    threshold: Tensor
    bias: Tensor
    timing: Tensor
    fit: Tensor

    @classmethod
    def of(cls, values: Sequence[float], device: torch.device) -> "Response":
        return cls(
            *torch.tensor(values, dtype=torch.float32, device=device).view(1, -1, 1, 1).split([1, 1, 1, 3, 1], 1)
        )

    def values(self) -> list[float]:
        """For a batch of one."""
        return torch.cat(self, 1).flatten().tolist()

    def change(self, maps: EventMaps) -> Tensor:
        total = (maps.positive * (self.bias + self.threshold)).addcmul_(maps.negative, self.bias - self.threshold)
        for plane, weight in zip(maps[2:], (self.timing * self.threshold).split(1, 1), strict=True):
            total.addcmul_(plane, weight)
        return total

    def between(self, start: EventMaps, end: EventMaps) -> "Response":
        """For the times between two frames, given the maps that this was fitted to.

        Where the events begin and stop with the frames, both have one-sided timing maps. Weights fitted to those suit
        the frames alone, and would shift everything between by a fraction of a pixel.
        """
        sizes = [plane.abs().mean((2, 3), keepdim=True) for plane in (*start[3:], *end[3:])]
        cut = ((sizes[0] < 0.02 * sizes[1]) & (sizes[3] < 0.02 * sizes[2])).float()
        usual = torch.cat([torch.full_like(cut, value) for value in _LAGGING_TIMING], 1)
        step = 0.6 * cut * (usual - self.timing)
        # Weights that are far from usual offset each other, which a long step would undo.
        return self._replace(
            timing=self.timing + step * _LONGEST_STEP / step.norm(dim=1, keepdim=True).clamp(min=_LONGEST_STEP)
        )

    def log(self, luma: Tensor) -> Tensor:
        return (luma.clamp(min=0) + self.dark).log()

    def luma(self, log: Tensor) -> Tensor:
        return (log.clamp(max=1).exp_() - self.dark).clamp_(0, 1)


class PairFit(NamedTuple):
    """The response that one pair of frames gives, and how far it can be believed."""

    response: Response
    information: float  # from 0, for frames that show nothing of what the events did, to 1
    returned: float  # likewise, how surely the events saw a change that the frames miss because it came back


@torch.no_grad()
def fit_response(
    start: Tensor, end: Tensor, between: EventMaps, coverage: Tensor, free: Sequence[bool] = (True, True, True)
) -> Response:
    """Least squares between the change of two luma images and the change of the maps between them.

    All are best given at half size, where a slight misalignment does not pass for a low threshold.
    `free` says which of the timing weights are fitted; the others keep their usual values.
    """
    dark = start.new_tensor(DARK_LEVELS).view(1, -1, 1, 1)
    start, end = start.clamp(min=0), end.clamp(min=0)
    change = ((end + dark) / (start + dark)).log().flatten(2)
    positive, negative, *timings = between
    signed, count = positive - negative, positive + negative
    for plane, usual in zip(timings, USUAL_TIMING, strict=True):
        signed.add_(plane, alpha=usual)
    terms = torch.cat([signed, count, *map(torch.mul, timings, free)], 1).flatten(2)
    # The result is judged in luma, where an error in the log counts for more in bright parts.
    weight = ((coverage > 0.99) * ((start + end) / 2 + 0.2) ** 2 / (1 + count.abs() / 8)).flatten(2) / terms.shape[2]
    with torch.autocast(start.device.type, enabled=False):
        weighted = terms * weight
        normal, target = weighted @ terms.mT + start.new_tensor(_PRIORS).diag(), weighted @ change.mT
        target[:, 0] += _PRIORS[0] * USUAL_THRESHOLD
        solutions = torch.linalg.inv_ex(normal).inverse @ target
    fits = (solutions * target).sum(1) / ((change.square() * weight).sum(2) + 2 * _PRIORS[0] * USUAL_THRESHOLD**2)
    fit, best = fits.max(1)
    threshold, bias, extra = solutions[torch.arange(len(best)), :, best][..., None, None].split([1, 1, 3], 1)
    threshold = threshold.clamp(0.002, 1.5)
    return Response(
        dark.flatten()[best].view(-1, 1, 1, 1),
        threshold,
        bias.clamp(-threshold / 2, threshold / 2),
        (extra / threshold).clamp(-2, 2) + start.new_tensor(USUAL_TIMING).view(1, 3, 1, 1),
        fit.clamp(0, 1).view(-1, 1, 1, 1),
    )


def fit_sharp_response(lumas: Sequence[Tensor], maps: Sequence[EventMaps], coverage: Tensor) -> Response:
    """As `fit_response`, for two frames and the maps at their times, at full size."""
    return fit_response(*_halved(lumas, maps, coverage))


def fit_pair(lumas: Sequence[Tensor], maps: Sequence[EventMaps], coverage: Tensor, flicker: float = 0) -> PairFit:
    """As `fit_sharp_response`, for a batch of one. `flicker` is how many events of each polarity it adds to a pixel."""
    inputs = _halved(lumas, maps, coverage)
    return _judged(fit_response(*inputs), *inputs, flicker)


def _halved(
    lumas: Sequence[Tensor], maps: Sequence[EventMaps], coverage: Tensor
) -> tuple[Tensor, Tensor, EventMaps, Tensor]:
    return halve(lumas[0]), halve(lumas[1]), maps[1].since(maps[0]).each(halve), halve(coverage)


def _judged(
    response: Response, start: Tensor, end: Tensor, between: EventMaps, coverage: Tensor, flicker: float
) -> PairFit:
    """Where the frames do not differ, least squares takes the threshold for nearly zero.

    That is right for events that are only noise, and wrong for motion that came back.
    """
    covered, count = coverage > 0.99, between.positive + between.negative
    # A change of 8% is well above a camera's noise, and below what fires most sensors.
    shown = (((end.clamp(min=0) + 0.1) / (start.clamp(min=0) + 0.1)).log() / 0.08).square()
    # Squared, lone noise events count for little. A plain change counts even if nothing fired.
    weight = (count.clamp(0, 2).square() + (shown > 4)) * covered
    share = float((weight * shown.clamp(max=1)).sum() / (weight.sum() + 1))
    # Moving scenes have a share above 0.4. The fit is about the part of the threshold that noise leaves,
    # and 0.5 when nothing happened at all.
    information = max(_ramp(share, 0.15, 0.4), _ramp(float(response.fit), 0.5, 0.8))
    if information == 1:
        return PairFit(response, 1, 0)
    # Noise seldom takes neighbouring pixels both up and down by more than the mean pixel fires,
    # nor flicker by more than twice its mean.
    peak = (smooth(torch.minimum(between.positive, between.negative)) * covered).max() - 2 * flicker
    noise = 0.3 + (count * covered).sum() / (covered.sum() + 1)
    return PairFit(response, information, _ramp(float(peak / noise), 1, 1.5))


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)


def fit_blurred_pair(
    lumas: Sequence[Tensor], maps: Sequence[EventMaps], coverage: Tensor, fit_lag: bool = True, flicker: float = 0
) -> PairFit:
    """As `fit_pair`, for two blurry frames and the maps at even instants of each exposure.

    The maps' mean predicts the mean of the log, not the log of the mean; a first fit tells the difference.
    """
    free = False, fit_lag, False  # averaged over an exposure, the three timing maps look alike
    means = [side.each(lambda plane: plane.mean(0, keepdim=True)) for side in maps]
    between = means[1].since(means[0])
    response = fit_response(lumas[0], lumas[1], between, coverage, free)
    for _ in range(2):
        swings = [response.change(side.since(mean)).clamp_(-5, 5) for side, mean in zip(maps, means, strict=True)]
        start, end = (
            (image + response.dark) / swing.exp_().mean(0, keepdim=True) - response.dark
            for image, swing in zip(lumas, swings, strict=True)
        )
        response = fit_response(start, end, between, coverage, free)
    return _judged(response, lumas[0], lumas[1], between, coverage, flicker)
