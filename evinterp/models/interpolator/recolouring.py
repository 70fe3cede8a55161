"""Gives a colour to what the events drew and no warp brought: that of alike pixels nearby which a warp did bring."""

import torch
from torch import Tensor

from evinterp.ops.imaging import enlarge, halve, luma, smooth, smooth_widely

_LEVELS = 6  # of brightness
_TRUSTED, _DOUBTED = 0.04, 0.09  # how far the events may move a pixel's luma
_LEAST_SUPPORT = 3e-4  # with no alike pixel nearby, as for a lamp that lights up, the colour stays


@torch.no_grad()
def recolouring(image: Tensor, warped_luma: Tensor, coverage: Tensor) -> Tensor:
    """The change to `image`, whose colour came from a warp that had `warped_luma`. It leaves the luma as it is.

    `coverage` is the events', at half size.
    """
    colour = halve(image.detach())
    grey = luma(colour)
    hue, moved = (colour - grey)[:, ::2], (grey - halve(warped_luma.detach())) * coverage
    # Noise moves single pixels either way, and a thing that was missed moves a patch one way.
    doubt = smooth((smooth(moved) / _DOUBTED).square_().square_())
    trust = smooth((moved / _TRUSTED).square_()).add_(1).square_().reciprocal_()
    levels = torch.arange(_LEVELS, device=image.device).view(1, -1, 1, 1)
    alike = (1 - (grey.clamp(0, 1) * (_LEVELS - 1) - levels).abs_()).clamp_(min=0)[:, :, None]
    sums = halve((alike * torch.cat([hue * trust, trust], 1)[:, None]).flatten(1, 2))
    sums = smooth(sums) + 0.2 * smooth_widely(sums, 2) + 0.04 * smooth_widely(sums, 8)
    hues, support = (enlarge(sums, 2).unflatten(1, (_LEVELS, 3)) * alike).sum(1).split(2, 1)
    red, blue = ((hues - hue * support) / (support + _LEAST_SUPPORT) * (doubt / (1 + doubt))).split(1, 1)
    return enlarge(torch.cat([red, (0.299 * red + 0.114 * blue) / -0.587, blue], 1), 2)
