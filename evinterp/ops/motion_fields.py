"""Operations on quarter-size flows in full-size pixels. Candidates are several flows, [batch, count, 2, h, w]."""

import torch
from torch import Tensor

from evinterp.ops.imaging import halve, pixel_grid, repeat_pixels, sample, smooth, smooth_widely, splat, targets, warp
from evinterp.ops.matching import FLOW_SCALE


def search_cells(size: torch.Size, shrinkage: float) -> tuple[int, ...]:
    """The size at which a search runs, for flows of `size`."""
    return size if shrinkage == 1 else tuple(4 * max(round(side / shrinkage / 4), 1) for side in size)


def partner(batch: Tensor) -> Tensor:
    """For a batch whose halves are the two directions: each member's opposite."""
    return batch.roll(len(batch) // 2, 0)


def affine_part(flows: Tensor, weight: Tensor) -> Tensor:
    """The weighted least-squares affine motion of each of the flows [batch, ..., h, w]."""
    height, width = weight.shape[-2:]
    place = (pixel_grid(height, width, flows.device) / max(height, width) - 0.5).flatten(2)
    basis = torch.cat([place, torch.ones_like(place[:, :1])], 1)
    with torch.autocast(flows.device.type, enabled=False):
        weighted = basis * (weight / weight.sum((2, 3), keepdim=True)).flatten(2)
        normal = weighted @ basis.mT + 1e-5 * torch.eye(3, device=flows.device)
        # A CUDA graph cannot hold every solver that `torch.linalg` might pick.
        cofactors = normal.roll(-1, 1).cross(normal.roll(1, 1), dim=2)
        inverse = cofactors / (cofactors[:, :1] * normal[:, :1]).sum(2, keepdim=True)
        parameters = inverse @ (weighted @ flows.reshape(len(flows), -1, height * width).mT)
        return (parameters.mT @ basis).view(flows.shape)


def nearness(difference: Tensor, pixels: float) -> Tensor:
    """1 where two flows are the same, and a half where they differ by `pixels`."""
    x, y = difference.split(1, -3)
    return (x * x).addcmul_(y, y).mul_(pixels**-2).add_(1).reciprocal_()


def weighted_blur(flows: Tensor, weight: Tensor, factor: int = 1) -> Tensor:
    """A local mean, over about three times `factor` cells, in which heavy cells spread over light ones."""
    sums = torch.cat([flows * weight, weight], 1)
    sums = smooth(sums) if factor == 1 else smooth_widely(sums, factor)
    return sums[:, :-1] / sums[:, -1:]


def dominant_motion(flow: Tensor, weight: Tensor) -> Tensor:
    """The background's flow: a robust affine fit, bent towards whatever nearly follows it."""
    small, small_weight = halve(flow), halve(weight)
    inliers = small_weight
    for pixels in (8, 3, 1.5):
        inliers = small_weight * nearness(small - affine_part(small, inliers), pixels)
    affine = affine_part(flow, repeat_pixels(inliers, 2))
    return affine + weighted_blur(flow - affine, weight * nearness(flow - affine, 3).square() + 1e-9, 8)


def carry(motion: Tensor, elapsed: Tensor, priority: Tensor) -> Tensor:
    """A field whose first two channels are a velocity, moved along it for `elapsed` periods.

    Where several cells land on one spot, `priority` weighs them.
    """
    travel = motion[:, :2] * (elapsed / FLOW_SCALE)
    sums, weights = splat(motion, travel, priority)
    behind = warp(motion, -travel)
    carried = (smooth(sums) + behind * 1e-3) / (smooth(weights) + 1e-3)
    # Reading the field again at the origin that this implies restores the sub-pixel detail.
    again = warp(motion, carried[:, :2] * (-elapsed / FLOW_SCALE))
    return torch.lerp(carried, again, nearness((again - carried)[:, :2], 1))


def warp_by_each(image: Tensor, candidates: Tensor, scale: int, origin: tuple[int, int] = (0, 0)) -> Tensor:
    """An image at 1/scale, warped by each candidate: [batch, count, channel, h, w]. A cell moves as one."""
    count, flows = candidates.shape[1], candidates.transpose(1, 2).flatten(1, 2) / scale
    if scale < FLOW_SCALE:
        flows = repeat_pixels(flows, FLOW_SCALE // scale)
    grid = targets(flows.new_zeros(1, 2, *flows.shape[2:]), origin)
    positions = flows.unflatten(1, (2, count)).add_(grid[:, :, None]).flatten(2, 3)
    return sample(image, positions).unflatten(2, (count, -1)).transpose(1, 2)


def mixing_weights(candidates: Tensor, logits: Tensor) -> Tensor:
    """Weights [batch, count, 1, h, w] for only the candidates near the likeliest: a mean of two motions is neither."""
    with torch.no_grad():
        likeliest = ((6 * logits).softmax(1)[:, :, None] * candidates).sum(1)
        remoteness = (distances(candidates, likeliest) / 4).square_().log1p_()
    return (logits - 2 * remoteness).softmax(1)[:, :, None]


def distances(candidates: Tensor, flow: Tensor) -> Tensor:
    """How far each candidate is from one flow, [batch, count, h, w]. They may have more than two channels."""
    return ((candidates - flow[:, None]).square_().sum(2) + 1e-6).sqrt_()
