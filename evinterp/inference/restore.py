"""The stage that replaces each blurry input frame by the sharp one at mid-exposure."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.inference.exposures import Exposures, Neighbourhood
from evinterp.inference.frame import Frame, Picture, Restoration
from evinterp.inference.runtime import Runtime
from evinterp.inference.tiles import tiled
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.deblurrer.restoration import draw_instant, motion_mask
from evinterp.models.interpolator.pair import Window
from evinterp.ops.matching import FLOW_SCALE

MEMORY_RATIO = 3  # restoring a pixel takes about this much more memory than interpolating one


def restore(
    frames: Iterable[Frame], wanted: range, exposures: Exposures, network: Deblurrer, runtime: Runtime
) -> Iterator[Frame]:
    """The `wanted` frames, with their `restoration`. Other frames serve only as neighbours."""
    pixels = MEMORY_RATIO * math.prod(exposures.recording.frames.size)
    work = partial(_restore, exposures, network, runtime)
    return runtime.map(work, exposures.neighbourhoods(frames, wanted, runtime), pixels)


def _restore(exposures: Exposures, network: Deblurrer, runtime: Runtime, around: Neighbourhood) -> Frame:
    frame, colour = around.frame, exposures.of(around)
    alpha = None if frame.picture.alpha is None else exposures.of_alpha(around)
    outlined = colour
    if alpha:
        outlined = colour._replace(
            blurry=frame.picture.with_outline(), neighbours=(colour.neighbours + alpha.neighbours) / 2
        )
    trajectory = network.motion(outlined)

    def middle(exposure: Exposure) -> tuple[Tensor, Tensor]:
        def draw(window: Window) -> Tensor:
            image, corrected, *_ = network(exposure.crop(*window), window.crop(trajectory, FLOW_SCALE))
            # The trajectory's 8 planes at quarter size travel as one at full size.
            return torch.cat([image, F.pixel_shuffle(corrected.flatten(1, 2).repeat(1, 2, 1, 1), FLOW_SCALE)], 1)

        both = tiled(draw, exposure.blurry.shape, runtime.budget.tile // MEMORY_RATIO)
        return both[:, :-1].clamp(0, 1), F.pixel_unshuffle(both[:, -1:], FLOW_SCALE)[:, :8].reshape_as(trajectory)

    @cache
    def corrections(of_alpha: bool) -> Tensor:
        exposure, sharp = (alpha, picture.alpha) if of_alpha else (colour, picture.colour)
        assert exposure is not None and sharp is not None

        def draw(window: Window) -> Tensor:
            parts = exposure.crop(*window), window.crop(trajectory, FLOW_SCALE), window.crop(sharp)
            return network.knot_corrections(*parts)

        return tiled(draw, sharp.shape, runtime.budget.tile // MEMORY_RATIO)

    def instant(sharp: Tensor, phase: float) -> Tensor:
        within = min(max(phase, -0.5), 0.5)
        return draw_instant(sharp, trajectory, corrections(sharp is picture.alpha), within).clamp_(0, 1)

    def latent(phase: float) -> Picture:
        if alpha is None or picture.alpha is None:
            return Picture(instant(picture.colour, phase))
        return Picture(instant(picture.colour, phase), _settled(instant(picture.alpha, phase), alpha))

    length_us, picture = float(exposures.lengths_us[frame.index]), frame.picture
    if length_us > 0:
        opacity = _settled(middle(alpha)[0], alpha) if alpha else None
        sharp, trajectory = middle(colour)
        picture = Picture(sharp, opacity)
    gap_before, gap_after = exposures.gap_after(frame.index - 1), exposures.gap_after(frame.index)
    # An exposure is several times a frame's size, so it is kept only where a pair cannot be drawn from.
    unpaired = not (frame.backward and frame.forward) or gap_before or gap_after
    mask = motion_mask(colour, trajectory)
    restoration = Restoration(length_us, trajectory, mask, around.response, gap_after, latent if unpaired else None)
    return replace(frame, picture=picture, changed=length_us > 0, restoration=restoration)


def _settled(alpha: Tensor, exposure: Exposure) -> Tensor:
    """What was clear, or covered, for the whole exposure is so at every instant."""
    return torch.where((exposure.blurry == 0) | (exposure.blurry == 1), exposure.blurry, alpha)
