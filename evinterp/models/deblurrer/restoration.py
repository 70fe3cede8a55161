"""A restored exposure: its sharp middle, its trajectory and its knots, from which any instant is drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.ops.blur import KNOTS, SteppedBlur, back_to_middle, extent, flows_to_middle, knot_phases
from evinterp.ops.imaging import enlarge, luma, shrink, smooth, warp

_KNOT_SPACING = KNOTS[1] - KNOTS[0]


class Restoration(NamedTuple):
    """The last three are what earlier stages made of it, which only training needs."""

    image: Tensor  # at mid-exposure
    trajectory: Tensor
    drafts: Sequence[Tensor] = ()  # coarse to fine
    trajectories: Sequence[Tensor] = ()
    gammas: Sequence[Tensor] = ()


def motion_mask(exposure: Exposure, trajectory: Tensor) -> Tensor:
    """0 where nothing moved or changed during the exposure, at quarter size. Such parts are left as they are."""
    ends = shrink(exposure.latents[:, :: INSTANTS - 1].float(), 4)
    activity = smooth((ends[:, :1] - ends[:, 1:]).abs()) * shrink(exposure.coverage, 4)
    return torch.maximum(smooth(extent(trajectory)) - 0.7, activity * 50 - 0.5).clamp(0, 1)


def at_knots(sharp: Tensor, trajectory: Tensor) -> Tensor:
    """The middle's luma carried to each knot, as channels."""
    with torch.autocast(sharp.device.type, enabled=False):
        flows = flows_to_middle(trajectory, knot_phases(sharp.device))
    return torch.cat([warp(sharp, enlarge(flow, 4), "bicubic") for flow in flows], 1)


def draw_instant(sharp: Tensor, trajectory: Tensor, corrections: Tensor | None, phase: float) -> Tensor:
    """The middle carried to a phase, with what the knots on either side add to it."""
    flow = back_to_middle(trajectory, sharp.new_full((1,), phase))
    image = warp(sharp, enlarge(flow, 4), "bicubic")
    for index, knot in enumerate(KNOTS):
        if corrections is not None and (weight := 1 - abs(phase - knot) / _KNOT_SPACING) > 0:
            to_knot = flow + warp(trajectory[:, index], flow / 4)
            image.add_(warp(corrections[:, index, None].float(), enlarge(to_knot, 4), "bicubic"), alpha=weight)
    return image


def misfits(exposure: Exposure, trajectory: Tensor, sharp: Tensor, corrections: Tensor | None) -> Tensor:
    """Four planes: the recorded luma less the mean of the restored instants; how much of that linear light
    would explain; the events' middle less the restored one; and the recorded grain.
    """
    recorded, middle = luma(exposure.blurry), luma(sharp)
    with torch.autocast(sharp.device.type, enabled=False):
        plain, light = SteppedBlur(trajectory, 1)(torch.cat([middle, middle.square()], 1)).split(1, 1)
    unexplained = recorded - plain
    if corrections is not None:  # their mean, by the trapezoid rule
        unexplained = unexplained - (corrections[:, 1:3].sum(1, keepdim=True) + corrections.sum(1, keepdim=True)) / 8
    offset = (exposure.latents[:, INSTANTS // 2, None] - middle) * exposure.coverage
    return torch.cat([unexplained, light.sqrt() - plain, offset, recorded - smooth(recorded)], 1)
