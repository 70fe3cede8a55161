"""The stage that gives new frames the grain that blending and warping took out, so that it does not pulse.

Grain is what differs between two input frames where the picture is flat. Those blocks are both the gauge of how
much a new frame lost and the material that makes it up, so the grain keeps its size and colour.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.finishing import Adjustment
from evinterp.inference.frame import Frame
from evinterp.ops.imaging import enlarge, shrink, smooth
from evinterp.ops.matching import FLOW_SCALE

BLOCK = 16
_EXAMINED, _MOST_SAMPLES, _FEWEST_SAMPLES = 500, 64, 4  # in blocks
_FAINTEST = 0.8 / 255  # rounding and a codec's own noise stay below this
_FRESH_SHARE = 0.6  # texture mostly recurs in the next frame, even after a shift by half a pixel; grain does not


class _Grain(NamedTuple):
    """Of a pair of input frames."""

    corners: np.ndarray  # of the sample blocks in each frame, [2, block, (x, y)]
    variances: np.ndarray  # of their detail in each frame, [2, block]
    patterns: Tensor  # their grain at unit variance, in every orientation, faded by `_window`
    strength: Tensor  # 1 where the picture has that grain; 0 in bars, captions and clipped parts


def _measure(start: Frame, end: Frame) -> _Grain | None:
    """None for clean footage."""
    corners = _matching_corners(start)
    if corners.shape[1] < _FEWEST_SAMPLES:
        return None
    first, second = (_detail(key.picture.colour, each) for key, each in zip((start, end), corners, strict=True))
    difference = (first - second) / math.sqrt(2)
    *own, fresh = torch.stack([_variance(each) for each in (first, second, difference)]).cpu().numpy()
    detail = (own[0] + own[1]) / 2
    changing = np.flatnonzero(fresh > (_FAINTEST / 2) ** 2)
    flattest = changing[np.argsort(detail[changing], kind="stable")][: max(len(changing) // 5, _FEWEST_SAMPLES)]
    grainy = fresh > _FRESH_SHARE * detail
    # Grain is everywhere, so the flattest blocks must show it. Water and wrong matches differ in busier ones.
    if len(flattest) < _FEWEST_SAMPLES or grainy[flattest].mean() < 0.5 or np.median(fresh[flattest]) < _FAINTEST**2:
        return None
    samples = changing[grainy[changing] & (fresh[changing] < 2 * np.median(fresh[flattest]))]
    if len(samples) < _FEWEST_SAMPLES:
        return None
    samples = samples[:: math.ceil(len(samples) / _MOST_SAMPLES)]
    patterns = difference[samples.tolist()]
    patterns = patterns / _variance(patterns).sqrt().view(-1, 1, 1, 1)
    patterns = torch.cat([patterns, patterns.flip(2), patterns.flip(3), patterns.flip(2, 3)]) * _window(patterns.device)
    # Motion only adds to the plain difference, so no part has more grain than that.
    change = (start.picture.colour - end.picture.colour).square_().mean(1, keepdim=True)
    local = (smooth(shrink(change, 4)) * (0.7 / float(np.median(fresh[samples])))).clamp_(max=1).sqrt_()
    strength = enlarge(local, 4) * (change > 0)
    return _Grain(corners[:, samples], np.stack(own)[:, samples], torch.cat([patterns, -patterns]), strength)


def _matching_corners(start: Frame) -> np.ndarray:
    """Blocks spread over a frame, and where they lie in the next, to whole pixels, which leave grain unfiltered."""
    assert start.forward
    height, width = start.recorded.shape[:2]
    step = BLOCK * max(1, round(math.sqrt(height * width / _EXAMINED) / BLOCK))
    x, y = np.meshgrid(np.arange(0, width - BLOCK + 1, step), np.arange(0, height - BLOCK + 1, step))
    middles = slice(BLOCK // 2 // FLOW_SCALE, None, step // FLOW_SCALE)
    flow = start.forward.flow[0, :, middles, middles].cpu().numpy()[:, : x.shape[0], : x.shape[1]]
    here = np.stack([x.ravel(), y.ravel()], 1)
    there = here + np.rint(flow.reshape(2, -1).T).astype(int)
    return np.stack([here, there])[:, ((there >= 0) & (there <= (width - BLOCK, height - BLOCK))).all(1)]


def _detail(image: Tensor, corners: np.ndarray) -> Tensor:
    """Blocks [block, channel, BLOCK, BLOCK], less the plane that fits each best."""
    x, y = corners.T.tolist()
    blocks = image[0].unfold(1, BLOCK, 1).unfold(2, BLOCK, 1)[:, y, x].transpose(0, 1)
    ramp = torch.linspace(-1, 1, BLOCK, device=image.device)
    ramp = ramp / ramp.square().mean().sqrt()
    for shape in ramp.new_ones(1), ramp, ramp[:, None]:
        blocks = blocks - shape * (blocks * shape).mean((2, 3), keepdim=True)
    return blocks


def _variance(blocks: Tensor) -> Tensor:
    return blocks.square().mean((1, 2, 3))


def _with_grain(frame: Frame, grain: _Grain) -> Frame:
    (start, end), (colour, alpha) = frame.keys, frame.picture
    time = (frame.position - start.index) / (end.index - start.index)
    furthest = np.subtract(frame.recorded.shape[1::-1], BLOCK)
    corners = np.rint(grain.corners[0] + time * (grain.corners[1] - grain.corners[0])).astype(int).clip(0, furthest)
    wanted = grain.variances[0] + min(max(time, 0), 1) * (grain.variances[1] - grain.variances[0])
    missing = float(np.median(wanted - _variance(_detail(colour, corners)).cpu().numpy()))
    if missing <= 0:
        return frame
    noise = _noise(grain.patterns, colour.shape[2:], np.random.default_rng(round(abs(frame.position) * 2**20)))
    strength = grain.strength if alpha is None else grain.strength * alpha
    colour = torch.addcmul(colour, noise, strength, value=math.sqrt(missing))
    return replace(frame, picture=frame.picture._replace(colour=colour))


def _noise(patterns: Tensor, size: torch.Size, random: np.random.Generator) -> Tensor:
    """Two random tilings, half a block apart, so that each hides the other's seams."""
    (height, width), (top, left) = size, random.integers(BLOCK, size=2).tolist()

    def tiling(shift: int) -> Tensor:
        choices = torch.from_numpy(random.integers(len(patterns), size=(height // BLOCK + 2, width // BLOCK + 2)))
        plane = patterns[choices.to(patterns.device)].permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        return plane[:, top + shift :, left + shift :][:, :height, :width]

    return tiling(0).add_(tiling(BLOCK // 2))


def _window(device: torch.device) -> Tensor:
    """Fades a block towards its edges, such that the variances of the two tilings add up to 1."""
    side = ((torch.arange(BLOCK, device=device) + 0.5) * (math.pi / BLOCK)).sin()
    window = side * side[:, None]
    return window / torch.hypot(window, window.roll((BLOCK // 2, BLOCK // 2), (0, 1)))


ADD_GRAIN = Adjustment(_measure, _with_grain)
