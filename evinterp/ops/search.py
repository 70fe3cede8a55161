"""Finds, for chosen cells of one feature map, the most alike cells of another, however far away."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import pixel_grid, repeat_pixels
from evinterp.ops.motion_fields import nearness, weighted_blur

SHARPNESS = 24  # logits for a cosine similarity of 1
_QUERIES_AT_ONCE = 288  # their part of the volume stays in a CPU's cache
USUAL_TRAVEL = 64  # pixels; a match twice as far must be 4 logits better


class Search(NamedTuple):
    """A cost volume between the cells `queries` [batch, count] of `own` and some or all cells of `other`."""

    own: Tensor  # unit-length descriptors, [batch, cell, channel]
    other: Tensor
    size: tuple[int, int]
    scale: int  # pixels a cell
    queries: Tensor
    expected: Tensor  # where each query is expected, in cells, [batch, count, 2]
    best: Tensor  # the cell that each matches best
    log_total: Tensor  # the log of the sum over each query's exponentiated logits

    def places(self, cells: Tensor) -> Tensor:
        return torch.stack([cells % self.size[1], cells // self.size[1]], -1).float()

    def at_queries(self, field: Tensor) -> Tensor:
        """[batch, channel, h, w] to [batch, count, channel]"""
        return _rows(field.flatten(2).mT, self.queries)

    def logits(self, places: Tensor) -> Tensor:
        """Each query's logits for some whole (x, y) of `other`, [batch, count, place, 2]."""
        x, y = places.long().unbind(-1)
        cells = y.clamp(0, self.size[0] - 1) * self.size[1] + x.clamp(0, self.size[1] - 1)
        keys = _rows(self.other, cells.flatten(1)).unflatten(1, cells.shape[1:])
        likeness = (keys * _rows(self.own, self.queries)[:, :, None]).sum(-1)
        return SHARPNESS * likeness - ((places - self.expected[:, :, None]) * self.scale / USUAL_TRAVEL).square().sum(
            -1
        )

    @torch.no_grad()
    def matches(self, fallback: Tensor) -> tuple[Tensor, Tensor]:
        """The flow that was found, at quarter size, and two channels that say how sure the search is.

        Sure cells spread to their neighbours. Far from any query, the flow is `fallback`.
        """
        around = self.places(self.best)[:, :, None] + pixel_grid(3, 3, self.best.device)[0].flatten(1).T - 1
        logits = self.logits(around)
        flow = ((logits.softmax(-1)[..., None] * around).sum(2) - self.places(self.queries)) * self.scale
        probability = (logits.logsumexp(-1) - self.log_total).clamp(max=0).exp()
        found = torch.cat([flow, probability[..., None], logits.amax(-1, keepdim=True) / SHARPNESS], -1).mT
        maps = found.new_zeros(len(found), 4, self.own.shape[1])
        maps = maps.scatter_(2, self.queries[:, None].expand_as(found), found).unflatten(2, self.size)
        flow, probability, likeness = repeat_pixels(maps, fallback.shape[2] // self.size[0]).split([2, 1, 1], 1)
        searched = probability > 0
        flow = torch.where(searched, flow, fallback)
        mean = weighted_blur(flow, probability**4 + 1e-6)
        flow = torch.where(searched, torch.lerp(flow, mean, nearness(flow - mean, self.scale)), mean)
        return flow, torch.cat([2 * probability, 4 * (likeness - 0.7).clamp(min=0)], 1)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """[batch, row, channel] at `indices` [batch, count]"""
    offsets = torch.arange(len(table), device=table.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (indices + offsets).flatten()).unflatten(0, indices.shape)


def highest_cells(values: Tensor, share: float, most: int) -> Tensor:
    """The flat indices of a map's highest cells, [batch, count]."""
    cells = values.flatten(1)
    return cells.topk(max(min(int(cells.shape[1] * share), most), 1), sorted=False).indices


def _scan(asked: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's best key, and the sum of its exponentiated logits."""
    volume = (asked * math.log2(math.e) @ table).exp2_()  # on a CPU, `exp` is slow wherever it underflows
    # `argmax` is many times slower than `amax` on a CPU, so it sees only the best group of keys.
    groups = volume.detach().unflatten(2, (-1, math.gcd(volume.shape[2], 64)))
    group = groups.amax(3).argmax(2)
    within = groups.gather(2, group[..., None, None].expand(-1, -1, 1, groups.shape[3]))[:, :, 0].argmax(2)
    return group * groups.shape[3] + within, volume.sum(2)


def search(
    own: Tensor, other: Tensor, scale: int, queries: Tensor, keys: Tensor | None, expected_flow: Tensor
) -> Search:
    """Between two maps of descriptors. `keys` are the cells of `other` that may match; None allows all."""
    size = own.shape[2], own.shape[3]
    with torch.autocast(own.device.type, enabled=False):
        own, other = (F.normalize(each.float().flatten(2).mT, dim=2).contiguous() for each in (own, other))
        grid = pixel_grid(*size, own.device)
        expected = _rows((grid + expected_flow / scale).flatten(2).mT, queries)
        # Four more channels put the squared distance into the one matrix product, and keep it from overflowing.
        unit = scale / USUAL_TRAVEL
        places, aim = (grid * unit).flatten(2).mT.expand(len(own), -1, -1), expected * unit
        table = torch.cat([other, places, places.square().sum(2, keepdim=True), torch.ones_like(own[..., :1])], 2)
        offset = -SHARPNESS - aim.square().sum(2, keepdim=True)
        asked = torch.cat([SHARPNESS * _rows(own, queries), 2 * aim, -torch.ones_like(offset), offset], 2)
        table = (table if keys is None else _rows(table, keys)).mT.contiguous()
        best, total = (
            torch.cat(each, 1)
            for each in zip(*(_scan(part, table) for part in asked.split(_QUERIES_AT_ONCE, 1)), strict=True)
        )
    log_total = (total + 1e-30).log() + SHARPNESS
    return Search(own, other, size, scale, queries, expected, best if keys is None else keys.gather(1, best), log_total)
