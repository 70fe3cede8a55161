"""Turns lists of events into images on the frames' pixel grid."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import inside, pixel_grid, resize, sample

CONTEXT = 0.25  # events this many periods around a span tell how near each pixel was to firing
_INSTANT = 1e-6  # in periods; it keeps an event's key from being zero, and a quotient from being 0 / 0
_ODD_TO_NEGATIVE = 1 - 2**31  # an int32 times this has its lowest bit copied to the sign bit
_CACHED_CELLS = 2**19  # a CPU works in pieces that stay in its cache; smaller ones are no quicker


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

    @classmethod
    def joined(cls, parts: Sequence["EventMaps"]) -> "EventMaps":
        return parts[0] if len(parts) == 1 else cls(*map(torch.cat, zip(*parts, strict=True)))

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
            return [(cells, torch.ones(len(cells), device=self.device))]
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
    bins = _Bins(ordered, reach or (ordered[0], ordered[-1]), view)
    for block in blocks:
        bins.add(block)
    planes = bins.finish()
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


class _Bins:
    """For each time and cell: the counts so far, and the keys of the last and the next event.

    Memory is slower than the arithmetic here. So a row starts as a copy of the one before only when the events
    reach it, and the keys' planes become the maps in place.
    """

    def __init__(self, times: list[float], reach: tuple[float, float], view: SensorView) -> None:
        self._view, self._area, self._begun = view, view.size[0] * view.size[1], 0
        start, end = reach[0] - CONTEXT, reach[1] + CONTEXT
        self._edges = torch.tensor([reach[0], start, *times, end], dtype=torch.float32, device=view.device)
        self._start, self._end = start - _INSTANT, end + _INSTANT
        self._counts = torch.empty(len(times), 2 * self._area, device=view.device)
        self._last = torch.empty(len(times), self._area, dtype=torch.int32, device=view.device)
        self._next = torch.empty_like(self._last)  # until `finish`, only of the events before the following time

    def add(self, block: EventBlock) -> None:
        """A block may reach back before the end of the previous one."""
        counted_from, *bounds = torch.searchsorted(block.time, self._edges).tolist()
        cells, brighter = self._view.cells(block), block.brighter.int()
        late, early = _keys(block.time - self._start, brighter), _keys(self._end - block.time, brighter)
        planes = (brighter * self._area).long()
        shares = [(index + planes, weight) for index, weight in self._view.shares(block, cells)]
        for row in range(len(self._last)):
            if is_new := row == self._begun:
                if bounds[row] == len(cells):
                    return
                self._begin_row()
            first, now, following = bounds[row if is_new else 0], bounds[row + 1], bounds[row + 2]
            if first < now:
                self._last[row].scatter_reduce_(0, cells[first:now], late[first:now], "amax")
                counted = slice(max(first, counted_from), now)
                for index, weight in shares:
                    self._counts[row].scatter_add_(0, index[counted], weight[counted])
            if now < following:
                self._next[row].scatter_reduce_(0, cells[now:following], early[now:following], "amax")

    def _begin_row(self) -> None:
        row, self._begun = self._begun, self._begun + 1
        self._next[row].zero_()
        for plane in self._counts, self._last:
            plane[row] = plane[row - 1] if row else 0

    def finish(self) -> list[Tensor]:
        """The planes of `EventMaps`, each [time, cell]."""
        count, following = len(self._last), self._next
        while self._begun < count:
            self._begin_row()
        level, now = torch.empty_like(following, dtype=torch.float32), self._edges[2:-1, None]
        since_start, until_end = now - self._start, self._end - now
        piece = _CACHED_CELLS if level.is_cpu else level.numel()
        step = max(piece // self._area, 1)
        for top in reversed(range(0, count, step)):
            for row in reversed(range(max(top, 1), min(top + step, count))):
                torch.maximum(following[row - 1], following[row], out=following[row - 1])
            rows = slice(top, top + step)
            pieces = (plane[rows].split(piece, 1) for plane in (level, self._last, following))
            for levels, lasts, nexts in zip(*pieces, strict=True):
                _fill_timing(levels, lasts, nexts, since_start[rows], until_end[rows])
        negative, positive = self._counts.split(self._area, 1)
        return [positive, negative, level, self._last.view(torch.float32), following.view(torch.float32)]


def _keys(distance: Tensor, brighter: Tensor) -> Tensor:
    """Positive floats as integers, which sort alike, made odd for darker events. One scatter then finds both."""
    return distance.view(torch.int32).bitwise_or_(1).sub_(brighter)


def _fill_timing(level: Tensor, last: Tensor, following: Tensor, since_start: Tensor, until_end: Tensor) -> None:
    """Writes `level`, and turns the keys on either side of a time into `latest` and `coming`. No event is key 0."""
    before, after = ((keys * _ODD_TO_NEGATIVE).view(torch.float32).sign_() for keys in (last, following))
    latest, coming, one = last.view(torch.float32), following.view(torch.float32), level.new_ones(())
    age = torch.sub(since_start, latest, out=latest).clamp_(min=_INSTANT)
    wait = torch.sub(until_end, coming, out=coming).clamp_(min=0)
    # The part of the way to the next event that the pixel has gone.
    torch.div(age, torch.add(age, wait, out=level), out=level).mul_(after)
    torch.div(before, torch.add(one, age, alpha=16, out=age), out=latest)
    torch.div(after, torch.add(one, wait, alpha=16, out=wait), out=coming)
    # A pixel that does not fire the same way again has most likely stopped part of the way there.
    # This weight is minus the way that is left, or 0 where both events have one polarity.
    weight = torch.threshold_(torch.addcmul(-one, level, before, value=-1, out=after), -1 - _INSTANT, 0)
    level.addcmul_(before.sub_(latest), weight, value=-0.45)
