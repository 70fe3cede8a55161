"""The rectangle to which some work is limited, and how its result fades into the surroundings."""

import torch
from torch import Tensor

from evinterp.models.interpolator.pair import SIZE_MULTIPLE, Window
from evinterp.ops.matching import FLOW_SCALE

_MARGIN = 48  # for curved paths and the networks' view; at 640x480, and more in larger frames
_FADE = 16  # the part of the margin over which a result gives way to its surroundings


def enclosing(cells: Tensor, frame_pixels: int, largest_share: float, more_margin: int = 0) -> Window | None:
    """One rectangle around the true `cells`, since it holds the way between any two. None if there are none.

    A rectangle that covers over `largest_share` of them becomes the whole.
    """
    rows, columns = torch.cat([cells[0, 0].any(1), cells[0, 0].any(0)]).cpu().split(list(cells.shape[2:]))
    if not rows.any():
        return None
    margin = round(_MARGIN * max(1, (frame_pixels / (640 * 480)) ** 0.5)) + more_margin
    (top, bottom), (left, right) = (_extent(line, margin) for line in (rows, columns))
    height, width = FLOW_SCALE * len(rows), FLOW_SCALE * len(columns)
    if (bottom - top) * (right - left) > largest_share * height * width:
        return Window(0, 0, height, width)
    return Window(top, left, bottom - top, right - left)


def _extent(line: Tensor, margin: int) -> tuple[int, int]:
    pixels = FLOW_SCALE * line.nonzero()
    first, last = (int(pixels[0]) - margin) // SIZE_MULTIPLE, (int(pixels[-1]) + margin) // SIZE_MULTIPLE
    return max(first * SIZE_MULTIPLE, 0), min((last + 1) * SIZE_MULTIPLE, FLOW_SCALE * len(line))


def pasted(part: Tensor, region: Window, surroundings: Tensor, scale: int = 1) -> Tensor:
    """`surroundings`, overwritten with `part`; both are at 1/scale. The region's edges fade, except at the frame's."""
    fades = []
    for start, extent, whole in zip(region[:2], region[2:], surroundings.shape[2:], strict=True):
        place = torch.arange(0, extent, scale, device=part.device) + scale / 2
        room = torch.minimum(place + _FADE * (start == 0), extent - place + _FADE * (start + extent == whole * scale))
        fades.append((room / _FADE).clamp_(max=1))
    region.crop(surroundings, scale).lerp_(part, fades[0][:, None] * fades[1])
    return surroundings
