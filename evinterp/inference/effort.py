"""Cheap checks on a pair that tell how much of the costly stages it needs."""

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.pair import Pair
from evinterp.ops.imaging import enlarge, halve, inside, sample, shrink, smooth, targets, warp
from evinterp.ops.matching import FLOW_SCALE

# The most pixels of a frame that the matcher sees. A larger frame is shrunk, so the reach grows and the cost does not.
MOST_MATCHED = 400_000
_MATCHED_WITH_EVENTS = 150_000  # the event search finds the small things that this loses
_LEAST_MATCHED = 77_000  # enough to tell near from far, and covered from seen
_MOST_CHAINED = 200_000  # its steps are searched for over a few cells, and it follows fast things better at this size
# Both over about 12 pixels. They lie just above what fine texture and a sensor's noise leave.
_SLIGHT_FLOW_ERROR, _SLIGHT_EVENT_ERROR = 0.09, 0.1


def matcher_shrinkage(pair: Pair, frame_pixels: int, has_events: bool, blurred: bool) -> float:
    """`frame_pixels` is the size of the whole frames. In `blurred` ones, a small fast thing is a faint streak."""
    most = _MATCHED_WITH_EVENTS if has_events else MOST_MATCHED
    if frame_pixels > _LEAST_MATCHED and (blurred or _flow_error(pair) < _SLIGHT_FLOW_ERROR):
        most = _LEAST_MATCHED
    return _shrinkage(frame_pixels, most)


def chain_shrinkage(frame_pixels: int) -> float:
    return _shrinkage(frame_pixels, _MOST_CHAINED)


def _shrinkage(pixels: int, most: int) -> float:
    return max(pixels / most, 1) ** 0.5


def _flow_error(pair: Pair) -> Tensor:
    """The most that DIS leaves unexplained in either frame."""
    worst = []
    for side, key in enumerate(pair.keys):
        difference = pair.colours[side] - warp(pair.colours[1 - side], enlarge(key.inward / 2, 2))
        within = inside(targets(key.inward / FLOW_SCALE), key.inward.shape)
        worst.append(smooth(halve(difference).abs_().amax(1, keepdim=True) * within).max())
    return torch.maximum(*worst)


def events_show_more(pair: Pair, integrated: Tensor, coverage: Tensor) -> bool:
    """Whether the `integrated_frames` differ anywhere from the frames as they move along the matcher's flows."""
    if not pair.layers:
        return False
    estimates, worst = halve(integrated[:, 1:-1]).transpose(0, 1), []
    estimates = torch.cat([estimates, shrink(coverage, FLOW_SCALE).expand_as(estimates)], 1)
    time = estimates.new_tensor(TIMES[1:-1]).view(-1, 1, 1, 1)
    for side, (key, layers) in enumerate(zip(pair.keys, pair.layers, strict=True)):
        own, errors = pair.balanced_lumas[side][FLOW_SCALE] * pair.gain ** (time - 0.5), []
        straight = layers.flow * ((time - side).abs() / FLOW_SCALE)
        bend = (key.inward + key.outward) * key.has_neighbour * (time * (1 - time) / 2 / FLOW_SCALE)
        for way in straight, straight - bend:
            seen, covered = sample(estimates, targets(way), "zeros").split(1, 1)
            errors.append(smooth((seen - own * covered).mul_(layers.visible)).abs_())
        worst.append(torch.minimum(*errors).max())
    return bool(torch.maximum(*worst) > _SLIGHT_EVENT_ERROR)
