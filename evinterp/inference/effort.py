"""Cheap checks that tell where a pair needs the matcher, the layers and the searches through its events."""

import torch
from torch import Tensor

from evinterp.inference.regions import enclosing
from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.pair import Pair, Window
from evinterp.ops.imaging import enlarge, halve, inside, length, sample, shrink, smooth, smooth_widely, targets, warp
from evinterp.ops.matching import FLOW_SCALE

# Errors are over about 12 pixels. The first lies just above what fine texture and a sensor's noise leave. The second
# holds where all around matches well, as for a bird in the sky.
_SLIGHT_ERROR, _SLIGHT_ERROR_ALONE = 0.1, 0.025
SMALL_FRAME = 50_000  # pixels; with events, the checks miss too much in these, and would save little time
_USUAL_CONTRAST = 0.15  # the luma's standard deviation
_LARGEST_SHARE = 0.7  # of the pair; above it, finding the rest's motion apart costs more than it saves


def unexplained_region(pair: Pair, integrated: Tensor | None, coverage: Tensor, frame_pixels: int) -> Window | None:
    """Around all that DIS fails to explain in the frames or the events, such as a lost subject or covered ground."""
    if integrated is not None and frame_pixels <= SMALL_FRAME:
        return Window(0, 0, *coverage.shape[2:])
    error = torch.maximum(_flow_error(pair, 0), _flow_error(pair, 1))
    if integrated is not None:
        error = torch.maximum(error, _event_error(pair, integrated, coverage))
    # What is near the region's edge must stay within it in both frames.
    travel = torch.maximum(*(length(key.inward) for key in pair.keys)).max()
    return enclosing(error > 1, frame_pixels, _LARGEST_SHARE, round(float(travel)))


def needs_event_search(pair: Pair, integrated: Tensor, coverage: Tensor, frame_pixels: int) -> bool:
    return frame_pixels <= SMALL_FRAME or bool(_event_error(pair, integrated, coverage).max() > 1)


def _flow_error(pair: Pair, side: int) -> Tensor:
    flow = pair.keys[side].inward
    difference = pair.colours[side] - warp(pair.colours[1 - side], enlarge(flow / 2, 2))
    return _against_tolerance(smooth(halve(difference).abs_().amax(1, keepdim=True) * _in_view(flow)), pair, side)


def _event_error(pair: Pair, integrated: Tensor, coverage: Tensor) -> Tensor:
    """How far the `integrated_frames` ever differ from either frame, as it moves along its flow."""
    estimates, worst = halve(integrated[:, 1:-1]).transpose(0, 1), []
    estimates = torch.cat([estimates, shrink(coverage, FLOW_SCALE).expand_as(estimates)], 1)
    time = estimates.new_tensor(TIMES[1:-1]).view(-1, 1, 1, 1)
    for side, key in enumerate(pair.keys):
        layers, errors = pair.layers and pair.layers[side], []
        flow, visible = (layers.flow, layers.visible) if layers else (key.inward, _in_view(key.inward))
        own = pair.balanced_lumas[side][FLOW_SCALE] * pair.gain ** (time - 0.5)
        straight = flow * ((time - side).abs() / FLOW_SCALE)
        bend = (key.inward + key.outward) * key.has_neighbour * (time * (1 - time) / 2 / FLOW_SCALE)
        for way in straight, straight - bend:
            seen, covered = sample(estimates, targets(way), "zeros").split(1, 1)
            errors.append(smooth((seen - own * covered).mul_(visible)).abs_())
        worst.append(_against_tolerance(torch.minimum(*errors).amax(0, keepdim=True), pair, side))
    return torch.maximum(*worst)


def _in_view(flow: Tensor) -> Tensor:
    return inside(targets(flow / FLOW_SCALE), flow.shape)


def _against_tolerance(error: Tensor, pair: Pair, side: int) -> Tensor:
    """Above 1 where an error counts. In shadows and in dull pictures, a subject stands out by less."""
    grey = pair.balanced_lumas[side][FLOW_SCALE]
    contrast = torch.minimum(smooth_widely(grey, 4).mul_(2).add_(0.3), grey.std() / _USUAL_CONTRAST).clamp_(0.2, 1)
    return error / torch.minimum(_SLIGHT_ERROR * contrast, smooth_widely(error, 8).mul_(8).add_(_SLIGHT_ERROR_ALONE))
