"""Turns lists of events into images on the frames' pixel grid."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import inside, pixel_grid, resize, sample

CONTEXT = 0.25  # events this many periods around a span tell how near each pixel was to firing
_TICKS = 2**28  # a time and a polarity share one int32, so that one scatter finds both
_NEVER = 2**30
_CACHED_CELLS = 2**17  # a CPU works through the maps in pieces that stay in its cache


class EventBlock(NamedTuple):
    """Events in time order. Time is float32, in frame periods from a nearby origin."""

    time: Tensor
    x: Tensor
    y: Tensor
    brighter: Tensor


class EventMaps(NamedTuple):
    """The sensor's state at some times; each map is [time, 1, height, width]."""

    positive: Tensor  # events so far, from an arbitrary start
    negative: Tensor
    level: Tensor  # the estimated part of a threshold that the pixel has moved since its last event
    latest: Tensor  # the last event's polarity, fading with its age
    coming: Tensor  # the next event's polarity, fading with the wait

    @classmethod
    def blank(cls, zeros: Tensor) -> "EventMaps":
        return cls(*[zeros] * len(cls._fields))

    def timing(self) -> Tensor:
        return torch.cat([self.latest, self.coming], 1)

    def since(self, earlier: "EventMaps") -> "EventMaps":
        return EventMaps(*map(torch.sub, self, earlier))

    def each(self, operation: Callable[[Tensor], Tensor]) -> "EventMaps":
        return EventMaps(*map(operation, self))

    def rows(self, start: int, stop: int | None) -> "EventMaps":
        return EventMaps(*(plane[start:stop] for plane in self))


class SensorView:
    """How a sensor's coordinates lie on the frames.

    `to_sensor` is a homography from frame pixels to event coordinates; None means that they are the
    same. `pitch` is the distance between sensor pixels where coordinates are fractional. `distortion` is
    added to the homography's result: [rows, columns, 2], evenly spaced from the frames' first pixel to their last.
    """

    def __init__(
        self,
        frame_size: tuple[int, int],
        sensor_size: tuple[int, int],
        device: torch.device,
        to_sensor: Tensor | None = None,
        pitch: float | None = None,
        distortion: Tensor | None = None,
    ) -> None:
        self.pitch = pitch
        # Splatting with a tent as wide as the pitch covers the plane evenly; a narrower one leaves a grid.
        self.cell = max(pitch or 1.0, 1.0)
        self.size = int((sensor_size[0] - 1) / self.cell + 1.999), int((sensor_size[1] - 1) / self.cell + 1.999)
        self.device = device
        self.coverage = torch.ones(1, 1, *frame_size, device=device)
        self._positions: Tensor | None = None
        self._filtered_size = self.size
        if to_sensor is not None or self.size != frame_size:
            self._place(frame_size, torch.eye(3) if to_sensor is None else to_sensor, distortion)

    def _place(self, frame_size: tuple[int, int], to_sensor: Tensor, distortion: Tensor | None) -> None:
        pixels = torch.cat([pixel_grid(*frame_size, self.device), self.coverage], 1)
        projected = torch.einsum("ij,bjhw->bihw", to_sensor.to(pixels), pixels)
        positions = projected[:, :2] / projected[:, 2:] / self.cell
        if distortion is not None:
            positions += self._in_cells(distortion)
        self.coverage = inside(positions, torch.Size(self.size))
        density = float(to_sensor[:2, :2].det().abs().sqrt() / to_sensor[2, 2].abs()) / self.cell
        if density > 1.4:  # reading a much finer grid point by point would skip most of its events
            self._filtered_size = round(self.size[0] / density), round(self.size[1] / density)
            positions = (positions + 0.5) * self._filtered_ratio().to(positions) - 0.5
        self._positions = positions

    def _filtered_ratio(self) -> Tensor:
        return torch.tensor([self._filtered_size[i] / self.size[i] for i in (1, 0)]).view(1, 2, 1, 1)

    def shifted(self, offsets: Tensor) -> "SensorView":
        """With offsets, laid out as `distortion` is. They stop at the sensor's edge, so that `coverage` stays true."""
        start = pixel_grid(*self.coverage.shape[2:], self.device) if self._positions is None else self._positions
        moved = start + self._in_cells(offsets) * self._filtered_ratio().to(start)
        last = start.new_tensor(self._filtered_size[::-1]).view(1, 2, 1, 1) - 1
        view = copy(self)
        view._positions = moved.clamp_(start.clamp(max=0), torch.maximum(start, last))
        return view

    def _in_cells(self, moves: Tensor) -> Tensor:
        """A mesh of moves in event coordinates, as one for each frame pixel."""
        planes = moves.to(self.coverage).permute(2, 0, 1)[None].contiguous() / self.cell
        return F.interpolate(planes, self.coverage.shape[2:], mode="bilinear", align_corners=True)

    def to_frames(self, maps: Tensor) -> Tensor:
        """Resamples [count, 1, h, w] from the sensor's grid to the frames'."""
        if self._positions is None:
            return maps
        if self._filtered_size != self.size:
            maps = resize(maps, self._filtered_size)
        return sample(maps.transpose(0, 1), self._positions, "zeros").transpose(0, 1)

    def cells(self, block: EventBlock) -> Tensor:
        """Each event's nearest cell, as a flat index."""
        if self.pitch is None:
            return block.x.int().add(block.y.int(), alpha=self.size[1]).long()
        return (block.y / self.cell).round().long() * self.size[1] + (block.x / self.cell).round().long()

    def shares(self, block: EventBlock, cells: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The cells that the events count towards, and by how much."""
        if self.pitch is None:
            return [(cells, torch.ones(1, device=self.device).expand(len(cells)))]
        x, y = (block.x / self.cell).clamp_(max=self.size[1] - 1), (block.y / self.cell).clamp_(max=self.size[0] - 1)
        columns = (x.floor().long(), 1 - x.frac()), (x.ceil().long(), x.frac())
        rows = (y.floor().long(), 1 - y.frac()), (y.ceil().long(), y.frac())
        area = (self.pitch / self.cell) ** 2
        return [(row * self.size[1] + column, high * wide * area) for row, high in rows for column, wide in columns]


def event_maps(
    blocks: Iterable[EventBlock], times: Sequence[float], view: SensorView, reach: tuple[float, float] | None = None
) -> EventMaps:
    """The maps at `times`, in any order, from events within CONTEXT of `reach`, at whose start the counts begin.

    `reach` spans the times, and is by default just that. Calls with one reach give maps that belong together.
    """
    ordered = sorted(set(times))
    earliest, latest = reach or (ordered[0], ordered[-1])
    start, span = earliest - CONTEXT, latest - earliest + 2 * CONTEXT
    counts, last, first = _bin(blocks, ordered, earliest, span, view)
    timing = torch.empty(len(ordered), 3, last.shape[1], device=view.device)
    piece = _CACHED_CELLS if last.is_cpu else last.shape[1]
    for (row, time), cell in product(enumerate(ordered), range(0, last.shape[1], piece)):
        cells = slice(cell, cell + piece)
        _fill_timing(timing[row, :, cells], last[row, cells], first[row, cells], time - start, span)
    planes = [counts[:, 1], counts[:, 0], *timing.unbind(1)]
    if list(times) != ordered:
        planes = [plane[[ordered.index(time) for time in times]] for plane in planes]
    return EventMaps(*(view.to_frames(plane.unflatten(1, (1, *view.size))) for plane in planes))


def binned_counts(blocks: Iterable[EventBlock], edges: Sequence[float], view: SensorView) -> Tensor:
    """Events of each polarity between neighbouring times, [1, 2 * bins, height, width]."""
    area, inner = view.size[0] * view.size[1], torch.tensor(edges[1:-1], dtype=torch.float32, device=view.device)
    counts = torch.zeros(2 * (len(edges) - 1) * area, device=view.device)
    for block in blocks:
        within = (block.time >= edges[0]) & (block.time < edges[-1])
        planes = (2 * torch.bucketize(block.time, inner, right=True) + block.brighter) * area
        for cells, weight in view.shares(block, view.cells(block)):
            counts.scatter_add_(0, planes + cells, weight * within)
    return view.to_frames(counts.view(-1, 1, *view.size)).transpose(0, 1)


def _bin(
    blocks: Iterable[EventBlock], times: list[float], earliest: float, span: float, view: SensorView
) -> tuple[Tensor, Tensor, Tensor]:
    """For each time and cell: counts by polarity so far, and the keys of the last and the next event."""
    area, device, start = view.size[0] * view.size[1], view.device, earliest - CONTEXT
    counts = torch.zeros(len(times), 2 * area, device=device)
    last = torch.zeros(len(times), area, dtype=torch.int32, device=device)
    first = torch.full_like(last, _NEVER)
    edges = torch.tensor([earliest, start, *times, start + span], dtype=torch.float32, device=device)
    for block in blocks:
        counted_from, *bounds = torch.searchsorted(block.time, edges).tolist()
        cells = view.cells(block)
        keys = ((block.time - start) * (_TICKS / span)).int().add_(1).mul_(2).add_(block.brighter)
        shares = [(index.add(block.brighter, alpha=area), weight) for index, weight in view.shares(block, cells)]
        for row in range(len(times)):
            before, after = slice(bounds[row], bounds[row + 1]), slice(bounds[row + 1], bounds[row + 2])
            last[row].scatter_reduce_(0, cells[before], keys[before], "amax")
            first[row].scatter_reduce_(0, cells[after], keys[after], "amin")
            counted = before if row else slice(counted_from, before.stop)
            for index, weight in shares:
                counts[row].scatter_add_(0, index[counted], weight[counted])
    for row in range(1, len(times)):
        counts[row] += counts[row - 1]
        torch.maximum(last[row], last[row - 1], out=last[row])
        torch.minimum(first[-1 - row], first[-row], out=first[-1 - row])
    return counts.view(len(times), 2, area), last, first


def _fill_timing(maps: Tensor, last: Tensor, first: Tensor, now: float, span: float) -> None:
    """Writes `level`, `latest` and `coming` from the keys of the events on either side of each time."""
    tick = span / _TICKS / 2
    before = (last & 1).float().mul_(2).sub_(last.clamp(max=1))
    after = (first & 1).float().mul_(2).add_(first >> 30).sub_(1)
    age = last.float().mul_(-tick).add_(now).clamp_(min=1e-6)
    wait = first.float().mul_(tick).sub_(now).clamp_(min=0)
    progress = age / (age + wait)
    level, latest, coming = maps
    torch.div(before, age.mul_(16).add_(1), out=latest)
    torch.div(after, wait.mul_(16).add_(1), out=coming)
    # A pixel that does not fire the same way again has most likely stopped part of the way there.
    overshoot = (before - latest).mul_((before * after).clamp_(min=0).mul_(-0.45).add_(0.45))
    torch.lerp(overshoot, after, progress.mul_(after.abs()), out=level)
