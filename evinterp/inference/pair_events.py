"""The event maps of a pair of frames, binned once where they fit in memory."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from evinterp.inference.runtime import Runtime
from evinterp.models.interpolator.chain import TIMES
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.response import Response
from evinterp.recording.tensors import EventTensors


class Span(NamedTuple):
    """The events of a pair, whose frames lie at these times on their clock."""

    events: EventTensors
    start_us: int
    end_us: int


class PairEvents:
    """A pair's event maps. One pass over the events serves all `times`, unless their maps would not fit the budget."""

    def __init__(self, span: Span, times: Sequence[float], runtime: Runtime) -> None:
        self.span, self._runtime, self._lock = span, runtime, threading.Lock()
        self._inner = sorted({time for time in times if 0 < time < 1})
        self._reach = min(0, *times), max(1, *times)
        wanted = sorted({*self._inner, *TIMES[1:-1]})
        self._times = [0, *(wanted if len(wanted) <= self._room() else []), 1]
        self._maps = self._bin(self._times, (0, 1))
        self.ends = self._maps.rows(0, 1), self._maps.rows(-1, None)

    def at(self, times: Sequence[float]) -> EventMaps:
        """For increasing times that are all inside the pair, or all outside it. Counts start at its first frame."""
        if not 0 < times[0] < 1:
            maps = self._bin([0, *times], self._reach)
            start, rest = maps.rows(0, 1), maps.rows(1, None)
            return rest._replace(positive=rest.positive - start.positive, negative=rest.negative - start.negative)
        with self._lock:
            if not set(times) <= set(self._times):
                coming = [time for time in self._inner if time > times[-1]]
                chunk = [*times, *coming[: max(self._room() - len(times), 0)]]
                self._times, self._maps = [], self.ends[0]  # frees the last chunk first
                self._times, self._maps = chunk, self._bin(chunk, (0, 1))
            rows = [self._times.index(time) for time in times]
            if rows == list(range(rows[0], rows[-1] + 1)):
                return self._maps.rows(rows[0], rows[-1] + 1)
            return self._maps.each(lambda plane: plane[rows])

    def apart(self, times: Sequence[float]) -> Iterator[EventMaps]:
        """The maps at some times, in parts. Unlike `at`, it leaves those that are held in place."""
        if not 0 <= times[0] <= 1:
            yield self.at(times)
            return
        with self._lock:
            held, maps = self._times, self._maps
        if set(times) <= set(held):
            yield from (maps.rows(row, row + 1) for row in map(held.index, times))
            return
        for first in range(0, len(times), self._room()):
            yield self._bin(times[first : first + self._room()], (0, 1))

    def fired(self) -> Tensor:
        """How many events each pixel had between the frames."""
        start, end = self.ends
        return (end.positive - start.positive).add_(end.negative).sub_(start.negative)

    def response(self, lumas: tuple[Tensor, Tensor]) -> Response:
        events, start_us, end_us = self.span
        return events.response(lumas, self.ends, start_us, end_us)

    def _room(self) -> int:
        return max(1, self._runtime.budget.maps // self.span.events.view.coverage.numel())

    def _bin(self, times: Sequence[float], reach: tuple[float, float]) -> EventMaps:
        events, start_us, end_us = self.span
        return events.maps(start_us, end_us - start_us, times, reach)
