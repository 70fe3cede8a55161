"""Finds the part of a pair in which anything happens. Before a still camera, the rest needs no network."""

import torch
from torch import Tensor

from evinterp.models.interpolator.pair import SIZE_MULTIPLE, Window
from evinterp.ops.imaging import halve, luma, shrink, smooth

_MARGIN = 48  # for curved paths and the networks' view; at 640x480, and more in larger frames
_FADE = 16  # the part of the margin over which the drawing gives way to the plain blend
_LARGEST_SHARE = 0.85  # of the frame; above it there is little to save
_FAINTEST_CHANGE = 0.008, 0.03  # in black and added in white: just above what a codec leaves in still parts
_FAINTEST_SHIFT = 0.4  # of the fine detail: what a shift by a quarter of a pixel changes, which a blend draws well
_FAINTEST_EVENTS = 0.1  # in log luma, above the sensor's noise


def moving_region(start: Tensor, end: Tensor, fired: Tensor | None) -> Window | None:
    """One rectangle, since it holds the way between any two places in it. None if nothing happens.

    `fired` is the log change that the events between the frames add up to, regardless of sign.
    """
    (height, width), grey = start.shape[2:], halve(luma(start))
    tolerance = _FAINTEST_CHANGE[0] + _FAINTEST_CHANGE[1] * grey + _FAINTEST_SHIFT * (grey - smooth(grey)).abs_()
    active = halve(halve(start - end).abs_().amax(1, keepdim=True) - tolerance) > 0
    if fired is not None:
        fired = smooth(shrink(fired, 4))
        active |= fired > _FAINTEST_EVENTS + 2 * fired.clamp(max=_FAINTEST_EVENTS).mean()
    rows, columns = torch.cat([active[0, 0].any(1), active[0, 0].any(0)]).cpu().split([height // 4, width // 4])
    if not rows.any():
        return None
    margin = round(_MARGIN * max(1, (height * width / (640 * 480)) ** 0.5))
    (top, bottom), (left, right) = (_extent(line, margin) for line in (rows, columns))
    if (bottom - top) * (right - left) > _LARGEST_SHARE * height * width:
        return Window(0, 0, height, width)
    return Window(top, left, bottom - top, right - left)


def _extent(line: Tensor, margin: int) -> tuple[int, int]:
    cells = line.nonzero()
    first, last = (4 * int(cells[0]) - margin) // SIZE_MULTIPLE, (4 * int(cells[-1]) + 3 + margin) // SIZE_MULTIPLE
    return max(first * SIZE_MULTIPLE, 0), min((last + 1) * SIZE_MULTIPLE, 4 * len(line))


def pasted(drawn: Tensor, region: Window, blend: Tensor) -> Tensor:
    """`blend`, with what was drawn in a region of it. The region's edges fade, except at the frame's."""
    fades = []
    for start, extent, whole in zip(region[:2], region[2:], blend.shape[2:], strict=True):
        place = torch.arange(extent, device=blend.device) + 0.5
        room = torch.minimum(place + _FADE * (start == 0), extent - place + _FADE * (start + extent == whole))
        fades.append((room / _FADE).clamp_(max=1))
    region.crop(blend).lerp_(drawn, fades[0][:, None] * fades[1])
    return blend
