"""The events' sharp frames, followed along the motion."""

from typing import NamedTuple

from torch import Tensor

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.ops.blur import even_phases, knot_weights
from evinterp.ops.imaging import enlarge, halve, shrink, smooth, warp

_NEARBY = 2  # instants on either side of the middle


class Tracked(NamedTuple):
    """Means of the latents along the motion, in which the events' noise averages out."""

    whole: Tensor
    nearby: Tensor  # of the few instants around the middle, which a wrong trajectory or a changing scene harms less
    spread: Tensor


def track_latents(exposure: Exposure, trajectory: Tensor, scale: int = 1) -> Tracked:
    """At 1/scale."""
    latents, centre = shrink(exposure.latents, scale), INSTANTS // 2
    weights = knot_weights(even_phases(INSTANTS, latents.device) * (INSTANTS / (INSTANTS - 1))) / scale
    shifts = (weights[..., None, None, None] * trajectory[:, None]).sum(2).flatten(0, 1)
    seen = warp(latents.flatten(0, 1)[:, None], enlarge(shifts, 4 // scale), "bicubic").view_as(latents)
    difference = enlarge(smooth(halve((seen - latents[:, centre, None]).square_())), 2)
    spread = difference.mean(1, keepdim=True).sqrt_() * shrink(exposure.coverage, scale)
    weight = difference.mul_(150).add_(1).square_().reciprocal_()
    seen.mul_(weight)
    whole, nearby = (
        seen[:, part].sum(1, keepdim=True) / weight[:, part].sum(1, keepdim=True)
        for part in (slice(None), slice(centre - _NEARBY, centre + _NEARBY + 1))
    )
    return Tracked(whole, nearby, spread)
