"""Events by time range, cleaned, whatever the format. One pass at opening learns all that this needs."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evinterp.errors import EvinterpError, reading
from evinterp.events.source import Loader, Source
from evinterp.events.spool import Spool
from evinterp.events.survey import Survey
from evinterp.media import LONGEST_SIDE, Events, check_size
from evinterp.threads import prefetch

MOST_DISORDER_US = 1_000_000
CACHED_EVENTS = 2**22
_WRAP_US = 2**32


class _Chunk(NamedTuple):
    load: Loader
    previous_us: int | None  # the time that came before it, by which a wrapped clock is unwound
    flawless: bool  # needs no repair, so later reads skip the checks


class EventStream:
    def __init__(self, source: Source) -> None:
        self.source, self.path = source, source.path
        self.repairs = {"out of order": 0, "outside the sensor": 0, "with impossible times": 0, "after a clock wrap": 0}
        self._chunks: list[_Chunk] = []
        self._cache: OrderedDict[int, Events] = OrderedDict()
        self._lock = threading.Lock()
        self._spool = Spool(self.path)
        survey, spans = Survey(), list[tuple[int, int]]()
        loaded = ((chunk, chunk if isinstance(chunk, Events) else chunk()) for chunk in source.chunks)
        with reading(self.path), closing(prefetch(loaded, 2)) as chunks:
            for chunk, stored in chunks:
                previous, before = spans[-1][1] if spans else None, dict(self.repairs)
                events = self._repair(stored, previous, self.repairs)
                if len(events):
                    spooled = isinstance(chunk, Events)
                    load = self._spool.keep(events) if isinstance(chunk, Events) else chunk
                    self._chunks.append(_Chunk(load, previous, spooled or before == self.repairs))
                    spans.append((int(events.t[0]), int(events.t[-1])))
                    survey.add(events)
        if source.size:
            check_size(source.path, source.size)
        self._firsts, self._lasts = np.array(spans, np.int64).reshape(-1, 2).T
        frame_size = source.frames.size if source.frames and source.one_sensor else None
        with reading(self.path):
            self.facts = survey.finish(source.size, frame_size, map(self._read, self._chunks))

    @property
    def notes(self) -> list[str]:
        """What was wrong with the file, and what was done about it."""
        verbs = "sorted", "dropped", "dropped", "re-timed"
        repairs = [
            f"{verb} {count:,} events {what}"
            for verb, (what, count) in zip(verbs, self.repairs.items(), strict=True)
            if count
        ]
        hot = [f"masked {self.facts.hot_count} hot pixels"] if self.facts.hot_count else []
        return [*self.source.notes, *repairs, *hot]

    def between(self, start_us: int, end_us: int, backwards: bool = False) -> Iterator[Events]:
        """Blocks of the events from `start_us` up to, not including, `end_us`, without hot pixels.

        Each block is in time order; in a disordered file, neighbouring blocks may overlap a little.
        `backwards` gives the latest block first.
        """
        for index in np.flatnonzero((self._lasts >= start_us) & (self._firsts < end_us))[:: -1 if backwards else 1]:
            events = self._load(int(index))
            first, last = np.searchsorted(events.t, [start_us, end_us])
            if last > first:
                yield events[first:last]

    def covers(self, start_us: float, end_us: float, share: float = 0.85) -> bool:
        """Whether the sensor was recording for that share of this time."""
        first, last = self.facts.span_us
        seen = min(end_us, last) - max(start_us, first)
        gaps = self.facts.gaps_us
        missing = (np.minimum(gaps[:, 1], end_us) - np.maximum(gaps[:, 0], start_us)).clip(0).sum()
        return bool(seen - missing >= share * (end_us - start_us) and seen > 0)

    def _load(self, index: int) -> Events:
        with self._lock, reading(self.path):
            if index not in self._cache:
                self._cache[index] = self.facts.without_hot_pixels(self._read(self._chunks[index]))
                while len(self._cache) > 2 and sum(map(len, self._cache.values())) > CACHED_EVENTS:
                    self._cache.popitem(last=False)
            self._cache.move_to_end(index)
            return self._cache[index]

    def _read(self, chunk: _Chunk) -> Events:
        if chunk.flawless:
            return _standard(chunk.load())
        return self._repair(chunk.load(), chunk.previous_us, dict(self.repairs))

    def _repair(self, events: Events, previous_us: int | None, tally: dict[str, int]) -> Events:
        height, width = np.minimum(self.source.size or (LONGEST_SIDE, LONGEST_SIDE), LONGEST_SIDE).tolist()
        x, y = events.x, events.y
        if len(events) and not (x.min() >= 0 and y.min() >= 0 and x.max() <= width - 1 and y.max() <= height - 1):
            inside = (x >= 0) & (y >= 0) & (x <= width - 1) & (y <= height - 1)
            tally["outside the sensor"] += len(events) - int(inside.sum())
            events = events[inside]
        events = _standard(events)
        if len(events) and (
            (events.t[1:] < events.t[:-1]).any() or (previous_us is not None and events.t[0] < previous_us)
        ):
            events = self._put_in_order(events, previous_us, tally)
        return events

    def _put_in_order(self, events: Events, previous_us: int | None, tally: dict[str, int]) -> Events:
        before = events.t[:1] if previous_us is None else previous_us
        steps = np.diff(events.t, prepend=before)
        if (
            wraps := np.cumsum(
                np.where(steps < 0, (_WRAP_US // 16 - steps) // _WRAP_US, -((steps + _WRAP_US // 16) // _WRAP_US))
            )
        ).any():
            tally["after a clock wrap"] += int(np.count_nonzero(wraps))
            events = replace(events, t=events.t + wraps * _WRAP_US)
        if (np.abs(np.diff(events.t)) > MOST_DISORDER_US).any():
            usual = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(events.t, 2, "reflect"), 5), axis=1)
            plausible = np.abs(events.t - usual) <= MOST_DISORDER_US
            tally["with impossible times"] += len(events) - int(plausible.sum())
            events = events[plausible]
        if not len(events):
            return events
        lag = (
            np.maximum.accumulate(np.maximum(events.t, events.t[0] if previous_us is None else previous_us)) - events.t
        )
        if lag.max() > MOST_DISORDER_US:
            raise EvinterpError(
                f"{self.path}: its clock jumps back by {lag.max() / 1e6:.3g} s; split the recording there, "
                "or sort its events by time"
            )
        tally["out of order"] += int(np.count_nonzero(lag))
        return events[np.argsort(events.t, kind="stable")]


def _standard(events: Events) -> Events:
    """Coordinates as int16, or float32 if any has a fraction."""
    fractional = any(axis.dtype.kind == "f" and (axis != np.rint(axis)).any() for axis in (events.x, events.y))
    x, y = (np.ascontiguousarray(axis, np.float32 if fractional else np.int16) for axis in (events.x, events.y))
    return Events(np.ascontiguousarray(events.t), x, y, events.p)
