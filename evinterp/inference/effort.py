"""Cheap checks on a pair that tell which of the costly stages it needs, and at what size."""

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.pair import Pair
from evinterp.ops.imaging import enlarge, halve, inside, sample, shrink, smooth, smooth_widely, targets, warp
from evinterp.ops.matching import FLOW_SCALE

# The most pixels of a frame that a search sees. A larger frame is shrunk, so the reach grows and the cost does not.
MOST_MATCHED = 400_000
MATCHED_WITH_EVENTS = 150_000  # the event search finds the small things that this loses
MATCHED_IF_BLURRED = 77_000  # a small fast thing was only a faint streak
MOST_CHAINED = 200_000
# Over about 12 pixels of a bright picture. They lie just above what fine texture and a sensor's noise leave.
_SLIGHT_FLOW_ERROR, _SLIGHT_EVENT_ERROR = 0.1, 0.1
_USUAL_CONTRAST = 0.15  # the luma's standard deviation


def shrinkage(frame_pixels: int, most: int) -> float:
    return max(frame_pixels / most, 1) ** 0.5


def needs_matcher(pair: Pair) -> bool:
    """Whether DIS leaves anything unexplained in either frame, as a lost subject or covered ground would."""
    worst = []
    for side, key in enumerate(pair.keys):
        difference = pair.colours[side] - warp(pair.colours[1 - side], enlarge(key.inward / 2, 2))
        error = smooth(halve(difference).abs_().amax(1, keepdim=True) * _in_view(key.inward))
        worst.append((error / _contrast(pair, side)).max())
    return bool(torch.maximum(*worst) > _SLIGHT_FLOW_ERROR)


def needs_event_search(pair: Pair, integrated: Tensor, coverage: Tensor) -> bool:
    """Whether the `integrated_frames` differ anywhere from the frames as they move along their flows."""
    estimates, worst = halve(integrated[:, 1:-1]).transpose(0, 1), []
    estimates = torch.cat([estimates, shrink(coverage, FLOW_SCALE).expand_as(estimates)], 1)
    time = estimates.new_tensor(TIMES[1:-1]).view(-1, 1, 1, 1)
    for side, key in enumerate(pair.keys):
        flow, visible = (
            (pair.layers[side].flow, pair.layers[side].visible) if pair.layers else (key.inward, _in_view(key.inward))
        )
        own, errors = pair.balanced_lumas[side][FLOW_SCALE] * pair.gain ** (time - 0.5), []
        straight = flow * ((time - side).abs() / FLOW_SCALE)
        bend = (key.inward + key.outward) * key.has_neighbour * (time * (1 - time) / 2 / FLOW_SCALE)
        for way in straight, straight - bend:
            seen, covered = sample(estimates, targets(way), "zeros").split(1, 1)
            errors.append(smooth((seen - own * covered).mul_(visible)).abs_())
        worst.append((torch.minimum(*errors) / _contrast(pair, side)).max())
    return bool(torch.maximum(*worst) > _SLIGHT_EVENT_ERROR)


def _in_view(flow: Tensor) -> Tensor:
    return inside(targets(flow / FLOW_SCALE), flow.shape)


def _contrast(pair: Pair, side: int) -> Tensor:
    """Below 1 in shadows and in dull pictures, where a subject stands out by less."""
    grey = pair.balanced_lumas[side][FLOW_SCALE]
    return torch.minimum(smooth_widely(grey, 4).mul_(2).add_(0.3), grey.std() / _USUAL_CONTRAST).clamp_(0.2, 1)
