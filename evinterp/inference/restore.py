"""The stage that replaces each blurry input frame by the sharp one at mid-exposure, and restores its knots."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.inference.exposures import Exposures, Neighbourhood
from evinterp.inference.frame import Frame, Picture, Restoration
from evinterp.inference.instants import EventRecord, Instants, Layer, settled
from evinterp.inference.pixels import with_colour
from evinterp.inference.regions import pasted
from evinterp.inference.runtime import Runtime
from evinterp.inference.still import blurred_region
from evinterp.inference.tiles import tiled
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.interpolator.pair import Window
from evinterp.ops.matching import FLOW_SCALE

MEMORY_RATIO = 3  # restoring a pixel takes about this much more memory than interpolating one
_LARGEST_WHOLE = 1.3  # in tiles; a CPU then restores 720p whole, where two tiles would overlap by a fifth


def restore(
    frames: Iterable[Frame], wanted: range, exposures: Exposures, network: Deblurrer, runtime: Runtime, knots: bool
) -> Iterator[Frame]:
    """The `wanted` frames, with their `restoration`. Other frames serve only as neighbours. None needs colour.

    Without `knots`, no instant but the middle can be drawn.
    """
    pixels = MEMORY_RATIO * math.prod(exposures.recording.frames.size)
    work = partial(_restore, exposures, network, runtime, knots)
    return runtime.map(work, exposures.neighbourhoods(frames, wanted, runtime), pixels)


def _restore(exposures: Exposures, network: Deblurrer, runtime: Runtime, knots: bool, around: Neighbourhood) -> Frame:
    around = around._replace(frame=with_colour(around.frame))
    frame, most_pixels = around.frame, runtime.budget.tile // MEMORY_RATIO
    pixels = frame.picture.colour[0, 0].numel()
    if pixels <= _LARGEST_WHOLE * most_pixels:
        most_pixels = max(most_pixels, pixels)
    elif around.response and runtime.budget.is_large(pixels):
        most_pixels = most_pixels * 2 // 3  # the events' frames take the rest
    length_us, gap_after = float(exposures.lengths_us[frame.index]), exposures.gap_after(frame.index)
    if not length_us:
        return replace(frame, restoration=Restoration(0, gap_after, None))
    colour, alpha = exposures.of(around), None if frame.picture.alpha is None else exposures.of_alpha(around)
    outlined = colour
    if alpha:
        outlined = colour._replace(
            blurry=frame.picture.with_outline(), neighbours=(colour.neighbours + alpha.neighbours) / 2
        )
    trajectory = network.motion(outlined)
    opacity = settled(_middle(network, alpha, trajectory, most_pixels)[0], alpha.blurry) if alpha else None
    sharp, trajectory = _middle(network, colour, trajectory, most_pixels)
    instants = None
    if knots:
        # The knots add little to a frame that lies between two pairs, unless only the frame has events.
        paired = bool(frame.backward and frame.forward)
        if paired and around.response:
            paired = all(exposures.recording.has_events_between(end - 1, end) for end in (frame.index, frame.index + 1))
        layer = partial(_layer, None if paired else network, trajectory, most_pixels)
        own = layer(colour, sharp)
        cover = (layer(alpha, opacity), alpha.blurry) if alpha and opacity is not None else None
        events = around.response and EventRecord.of(colour, trajectory, own, around.response, most_pixels)
        instants = Instants(trajectory, own, cover, events)
    restoration = Restoration(length_us, gap_after, instants)
    return replace(frame, picture=Picture(sharp, opacity), changed=True, restoration=restoration)


def _middle(network: Deblurrer, exposure: Exposure, trajectory: Tensor, most_pixels: int) -> tuple[Tensor, Tensor]:
    """The sharp frame, and the trajectory as restoring corrected it."""
    region = blurred_region(exposure, trajectory)
    if region is None:
        return exposure.blurry, trajectory

    def draw(tile: Window) -> Tensor:
        window = tile.placed_in(region)
        image, corrected, *_ = network(exposure.crop(*window), window.crop(trajectory, FLOW_SCALE))
        # The trajectory's 8 planes at quarter size travel as one at full size.
        return torch.cat([image, F.pixel_shuffle(corrected.flatten(1, 2).repeat(1, 2, 1, 1), FLOW_SCALE)], 1)

    both = tiled(draw, torch.Size(region[2:]), most_pixels)
    sharp, corrected = both[:, :-1].clamp(0, 1), F.pixel_unshuffle(both[:, -1:], FLOW_SCALE)[:, :8]
    if sharp.shape != exposure.blurry.shape:
        sharp = pasted(sharp, region, exposure.blurry.clone())
        corrected = pasted(corrected, region, trajectory.flatten(1, 2).clone(), FLOW_SCALE)
    return sharp, corrected.reshape_as(trajectory)


def _layer(network: Deblurrer | None, trajectory: Tensor, most_pixels: int, exposure: Exposure, sharp: Tensor) -> Layer:
    if network is None:
        return Layer(sharp, None)

    def draw(window: Window) -> Tensor:
        parts = exposure.crop(*window), window.crop(trajectory, FLOW_SCALE), window.crop(sharp)
        return network.knot_corrections(*parts).half()

    return Layer(sharp, tiled(draw, sharp.shape, most_pixels))
