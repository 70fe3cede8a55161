"""Follows things through the events: short flows between successive event-integrated frames, chained to both ends.

It runs once for each pair. The way back and the way on are one batch.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.pair import EventPair, Window
from evinterp.models.layers import Trunk
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import enlarge, halve, length, pad, pixel_grid, resize, smooth, smooth_widely, squash, warp
from evinterp.ops.matching import FLOW_SCALE, lucas_kanade
from evinterp.ops.motion_fields import partner, search_cells
from evinterp.ops.response import Response

STEPS = 8
TIMES = [step / STEPS for step in range(STEPS + 1)]
_REACH = 3  # cells that a step is searched for, around the background's
_SHIFTS = (2 * _REACH + 1) ** 2


def integrated_frames(
    lumas: tuple[Tensor, Tensor],
    ends: tuple[EventMaps, EventMaps],
    inner: Iterable[EventMaps],
    coverage: Tensor,
    response: Response,
) -> Tensor:
    """The luma that the events give at TIMES, [1, time, h / 2, w / 2]. `inner` has the maps between, in any parts."""
    (first, last), coverage = (maps.each(halve) for maps in ends), halve(coverage)
    pair = EventPair((halve(lumas[0]), halve(lumas[1])), (first, last), coverage, response)
    rows = (part.rows(row, row + 1).each(halve) for part in inner for row in range(len(part.level)))
    timed = zip(chain([first], rows, [last]), TIMES, strict=True)
    whole = Window(0, 0, *coverage.shape[2:])
    return torch.cat([pair.estimate(maps, coverage.new_full((), time), whole)[0] for maps, time in timed], 1).mul_(
        coverage
    )


class Chain(NamedTuple):
    """Quarter-size flows from each of the inner TIMES, [batch, time, 4, h, w]: backwards, then forwards."""

    flows: Tensor  # to the two frames
    steps: Tensor  # to the neighbouring times
    rough_steps: Tensor  # the same before they were refined, at 1/8 size, for the loss

    def at(self, time: Tensor) -> Tensor:
        """The flows to both frames from any time between them, by way of the nearest of TIMES."""
        nearest = (time * STEPS).round().clamp(1, STEPS - 1)
        rows = torch.arange(len(self.flows), device=time.device) * (STEPS - 1) + nearest.flatten().long() - 1
        flows, steps = (each.flatten(0, 1).index_select(0, rows) for each in self[:2])
        late = (time * STEPS - nearest).clamp(-1, 1)
        way = late.clamp(min=0) * -steps[:, 2:] + late.clamp(max=0) * steps[:, :2]
        return warp(flows, way / FLOW_SCALE) + way.repeat(1, 2, 1, 1)


class ChainTracer(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.rough = Trunk(_SHIFTS + 8, width, blocks, _SHIFTS + 2, levels=1)
        self.fine = Trunk(4, max(width // 2, 1), blocks, 8, stride=2, context=11)

    def forward(self, frames: Tensor, background: Tensor, shrinkage: float) -> Chain:
        """`frames` are `integrated_frames`, and `background` is the dominant motion of the whole pair."""
        size = background.shape[2:]
        if (cells := search_cells(size, shrinkage)) == size:
            return self._trace(frames, background)
        ratio = background.new_tensor([size[1] / cells[1], size[0] / cells[0]]).view(1, 2, 1, 1)
        traced = self._trace(resize(frames, (2 * cells[0], 2 * cells[1])), resize(background, cells) / ratio)
        flows, steps = (resize(each[0] * ratio.repeat(1, 2, 1, 1), size)[None] for each in traced[:2])
        return traced._replace(flows=flows, steps=steps)

    def _trace(self, frames: Tensor, background: Tensor) -> Chain:
        def directions(backwards: Tensor, forwards: Tensor) -> Tensor:
            return torch.cat([backwards, forwards]).flatten(0, 1)

        def by_time(flows: Tensor) -> Tensor:
            return torch.cat(flows.unflatten(0, (2, len(frames), -1)).unbind(), 2)

        frames, usual = frames[:, :, None], background[:, None].expand(-1, STEPS - 1, -1, -1, -1) / STEPS
        own, other = directions(frames[:, 1:-1], frames[:, 1:-1]), directions(frames[:, :-2], frames[:, 2:])
        expected = directions(-usual, usual)
        rough = self._search(halve(own), warp(halve(other), expected / FLOW_SCALE))
        steps = by_time(self._refine(own, other, expected + enlarge(rough, 2), expected))
        flows = [steps.new_zeros(())] * STEPS
        for count, links in enumerate(torch.cat([steps[:, :, :2], steps[:, :, 2:].flip(1)]).unbind(1)):
            flows[count + 1] = links + warp(flows[count], links / FLOW_SCALE) if count else links
        backwards, forwards = torch.stack(flows[1:], 1).chunk(2)
        return Chain(torch.cat([backwards, forwards.flip(1)], 2), steps, by_time(rough + halve(expected)))

    def _search(self, own: Tensor, other: Tensor) -> Tensor:
        """The shift between two quarter-size frames, at 1/8 size."""
        side, padded, (height, width) = 2 * _REACH + 1, pad(other, _REACH), own.shape[2:]
        shifts = (pixel_grid(side, side, own.device).flatten(2) - _REACH) * FLOW_SCALE

        def mean_shift(logits: Tensor) -> Tensor:
            with torch.autocast(own.device.type, enabled=False):
                return (shifts @ logits.softmax(1).flatten(2)).unflatten(2, logits.shape[2:])

        def cost(top: int, left: int) -> Tensor:
            return halve((padded[..., top : top + height, left : left + width] - own).abs_())

        costs = torch.cat([cost(top, left) for top in range(side) for left in range(side)], 1)
        least = costs.amin(1, keepdim=True)
        relative = (costs - least).div_(least + 0.01).clamp_(max=4)
        guess = torch.cat([mean_shift(-3 * relative) / 4, squash(least, 0.02)], 1)
        features = [relative, guess, partner(guess), squash(costs[:, _SHIFTS // 2, None], 0.02), halve(own) * 4 - 2]
        logits, free = self.rough(features).split([_SHIFTS, 2], 1)
        return mean_shift(2 * logits - 2 * relative - (shifts / 8).square().sum(1)[..., None, None]) + 2 * free

    def _refine(self, own: Tensor, other: Tensor, flow: Tensor, expected: Tensor) -> Tensor:
        with torch.no_grad():
            error = own - warp(other, enlarge(flow.detach() / 2, 2))
            shifts, texture = lucas_kanade(own - error / 2, error)
            shifts, error, rough = shifts[:, :, 0], squash(error, 0.03), flow.detach()
            pulls = torch.stack([smooth_widely(rough, 2) - rough, -partner(rough) - rough], 1)
            features = [error, error.abs(), partner(error).abs_(), squash(own - smooth(own), 0.02)]
            context = [
                squash(shifts.flatten(1, 2), 0.3),
                texture,
                squash(pulls.flatten(1, 2), 1),
                squash(length(rough - expected), 2),
            ]
        gates, free, source = self.fine(features, context).split([4, 2, 2], 1)
        change = (2 * gates[:, :2, None] + 0.5) * shifts + gates[:, 2:, None] / 2 * pulls
        return warp(flow, source) + change.sum(1) + free
