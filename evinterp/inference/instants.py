"""A restored exposure's fixed instants. Any other is drawn from them, so a picture does not depend on the factor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from evinterp.inference.frame import Picture
from evinterp.inference.tiles import tiled
from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.deblurrer.mixer import Estimates, fade
from evinterp.models.deblurrer.restoration import draw_instant, misfits, motion_mask
from evinterp.models.interpolator.pair import Window
from evinterp.ops.blur import extent
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import luma
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.response import Response

Mix = Callable[[Estimates], Tensor]

_INSTANT_SHARE = 0.45  # without events; an instant and the interpolator's frame are about as good, and err differently
_MIXER_SHARE = 0.6  # real scenes and sensors err in ways that its training lacks, so its full change does worse


class Layer(NamedTuple):
    """The colour or the alpha."""

    sharp: Tensor
    corrections: Tensor | None  # at the knots


class EventRecord(NamedTuple):
    """What the mixer needs of an exposure that has events."""

    middle: Tensor  # by the double integral
    misfits: Tensor
    coverage: Tensor
    motion: Tensor
    response: Response

    @classmethod
    def of(cls, exposure: Exposure, trajectory: Tensor, colour: Layer, response: Response, most_pixels: int) -> Self:
        def draw(window: Window) -> Tensor:
            corrections = None if colour.corrections is None else window.crop(colour.corrections).float()
            restored = window.crop(colour.sharp), corrections
            return misfits(exposure.crop(*window), window.crop(trajectory, FLOW_SCALE), *restored).half()

        middle, errors = exposure.latents[:, INSTANTS // 2, None].clone(), tiled(draw, colour.sharp.shape, most_pixels)
        motion = torch.cat([extent(trajectory), motion_mask(exposure, trajectory)], 1)
        return cls(middle, errors, exposure.coverage, motion, response)


@dataclass(frozen=True)
class Instants:
    trajectory: Tensor
    colour: Layer
    alpha: tuple[Layer, Tensor] | None  # and as it was recorded
    events: EventRecord | None

    def draw(self, phase: float) -> Picture:
        """Beyond the exposure's ends, the frame there."""

        def drawn(layer: Layer) -> Tensor:
            return draw_instant(layer.sharp, self.trajectory, layer.corrections, min(max(phase, -0.5), 0.5)).clamp_(
                0, 1
            )

        return Picture(drawn(self.colour), settled(drawn(self.alpha[0]), self.alpha[1]) if self.alpha else None)

    def revise(
        self, picture: Picture, phase: float, maps: tuple[EventMaps, EventMaps] | None, mix: Mix, most_pixels: int
    ) -> Picture:
        """The interpolator's frame, with what the exposure adds. `maps` are at its middle and at the phase."""
        if abs(phase) >= 0.5 or picture.alpha is not None or (self.events is None) != (maps is None):
            return picture
        drawn, within = luma(picture.colour), picture.colour.new_full((1, 1, 1, 1), phase)
        instant = draw_instant(luma(self.colour.sharp), self.trajectory, self.colour.corrections, phase)
        if self.events is None or maps is None:
            return Picture(torch.addcmul(picture.colour, instant.sub_(drawn), fade(within), value=_INSTANT_SHARE))
        middle, errors, coverage, motion, response = self.events
        integrated = response.luma(response.log(middle.float()) + response.change(maps[1].since(maps[0])))
        sensor = torch.cat([response.dark, response.threshold, response.fit], 1)
        estimates = Estimates(drawn, instant, integrated, maps[1].timing(), errors, coverage, motion, sensor, within)
        change = tiled(lambda window: mix(estimates.crop(*window)), drawn.shape, most_pixels)
        return Picture(picture.colour.add(change, alpha=_MIXER_SHARE))


def settled(alpha: Tensor, recorded: Tensor) -> Tensor:
    """What was clear, or covered, for the whole exposure is so at every instant."""
    return torch.where((recorded == 0) | (recorded == 1), recorded, alpha)
