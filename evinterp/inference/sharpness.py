"""The stage that gives new frames as much fine detail as the key frames on either side have, so that it does not pulse.

Warping between pixels and blending two frames both soften. The least squared error lies on the soft side too, so the
networks do not make up for it.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference.finishing import Adjustment
from evinterp.inference.frame import Frame
from evinterp.ops.imaging import enlarge, luma, shrink, smooth, warp
from evinterp.ops.matching import FLOW_SCALE

_CELL = 16  # pixels; detail is measured over about three times this
_MOST_GAIN = 0.6  # detail that is weaker still was lost, and what remains of it is error
_FAINTEST = (0.5 / 255) ** 2


class _Keys(NamedTuple):
    """Of the two frames of a pair, as a batch, with a value for each cell."""

    powers: Tensor
    flows: Tensor  # to the other frame, in cells
    moving: Tensor  # at full size; 0 in bars and still captions, which lost nothing


def _is_new(frame: Frame) -> bool:
    return frame.picture.alpha is None and all(frame.position != key.index for key in frame.keys)


def _detail(grey: Tensor) -> Tensor:
    return smooth(grey).neg_().add_(grey)


def _mean(product: Tensor) -> Tensor:
    return smooth(shrink(product, _CELL)) + _FAINTEST


def _measure(start: Frame, end: Frame) -> _Keys:
    assert start.forward and end.backward
    first, second = luma(start.picture.colour), luma(end.picture.colour)
    flows = shrink(torch.cat([start.forward.flow, end.backward.flow]), _CELL // FLOW_SCALE) / _CELL
    powers = torch.cat([_mean(_detail(grey).square_()) for grey in (first, second)])
    return _Keys(powers, flows, (first - second).abs_().mul_(255).sub_(1).clamp_(0, 1).half())


def _sharpened(frame: Frame, keys: _Keys) -> Frame:
    (start, end), colour = frame.keys, frame.picture.colour
    time = (frame.position - start.index) / (end.index - start.index)
    first, second = (
        warp(keys.powers[side, None], keys.flows[side, None] * (side - time) * (1 - 2 * side)) for side in (0, 1)
    )
    wanted, detail = torch.lerp(first.log(), second.log(), min(max(time, 0), 1)).exp(), _detail(luma(colour))
    # Adding the detail once more adds only the detail's own detail.
    power, effect = _mean(detail.square()), _mean(_detail(detail).mul_(detail)).clamp(min=_FAINTEST)
    gain = (((wanted * power).sqrt() - power) / effect).clamp(0, _MOST_GAIN)
    colour = torch.addcmul(colour, detail.mul_(keys.moving), enlarge(gain, _CELL))
    return replace(frame, picture=frame.picture._replace(colour=colour))


EVEN_SHARPNESS = Adjustment(_measure, _sharpened, _is_new)
