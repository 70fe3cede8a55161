"""A recording's events as they would be in steady light."""

import math
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from evinterp.events.flicker import CELL, STEPS, Flicker, Grid, Light, find_flicker
from evinterp.events.stream import EventStream
from evinterp.media import Events, Frames
from evinterp.ops.response import USUAL_THRESHOLD
from evinterp.timeline import Timeline

_STRETCH = 8  # frame periods that share one flicker: too short for the mains to drift
_EARLY = 0.15  # in thresholds: a pixel is known only when it fires, so a near miss would make it a whole event late


class SteadyEvents:
    """A stream's events without flicker. Where there is none, they are the stream's own."""

    def __init__(self, stream: EventStream, frames: Frames, inverted: bool = False) -> None:
        """`frames` are timed on the stream's clock. `inverted` says that its polarities are the wrong way round."""
        self._stream, self._lock = stream, threading.Lock()
        times_us, period_us = frames.times_us, Timeline(frames.times_us, frames.rate).period_us
        edges = np.linspace(0, len(frames) - 1, max(round((len(frames) - 1) / _STRETCH), 1) + 1).astype(int).tolist()
        self._edges_us = times_us[edges]

        @lru_cache(4)
        def light_in(stretch: int) -> Light:
            first, last = edges[stretch : stretch + 2]
            start_us = max(round(times_us[first] - period_us), stream.facts.span_us[0])
            end_us = min(round(times_us[last] + period_us), stream.facts.span_us[1])
            sign = -1 if inverted else 1
            return find_flicker(stream, start_us, end_us, period_us, lambda: sign * _fade(frames, first, last))

        self._light_in = light_in

    def between(self, start_us: int, end_us: int) -> Iterator[Events]:
        """As `EventStream.between`, for a few frame periods at most."""
        flicker = self._light(start_us, end_us).flicker
        if flicker is None:
            return self._stream.between(start_us, end_us)
        return _without(flicker, self._stream, start_us, end_us)

    def faint_flicker(self, start_us: int, end_us: int) -> float:
        """About how many events of each polarity, in a pixel, are flicker that `between` leaves in."""
        return self._light(start_us, end_us).faint_per_us * (end_us - start_us)

    def _light(self, start_us: int, end_us: int) -> Light:
        with self._lock:
            return self._light_in(int(np.searchsorted(self._edges_us[1:-1], (start_us + end_us) // 2)))


def _fade(frames: Frames, first: int, last: int) -> float:
    """About how many more positive than negative events a pixel should fire in a microsecond, by the frames."""
    images = (next(frames.read(index, index + 1))[::4, ::4, :3] for index in (first, last))
    start, end = (np.log(image.mean(2) / np.iinfo(image.dtype).max + 0.04).mean() for image in images)
    return float(end - start) / USUAL_THRESHOLD / max(int(frames.times_us[last] - frames.times_us[first]), 1)


class _SteadySensor:
    """Fires anew wherever a pixel's events, less the flicker, have moved by a threshold.

    Subtracting the flicker from the counts would not do: it leaves up to a threshold of noise in every pixel.
    """

    def __init__(self, flicker: Flicker, stream: EventStream, first_us: int) -> None:
        self._flicker, self._first_us, self._cells = flicker, first_us, Grid(stream, CELL)
        # Pixels at fractional coordinates each need a square of their own.
        self._pixels = Grid(stream, 1 if stream.facts.pitch is None else 0.7)
        self._at_first = flicker.mean[(flicker.steps(np.array(first_us)) - 1) % STEPS]
        # For each pixel: the sum of its events, that less the flicker, and that when it last fired anew.
        self._total, self._value, self._level = np.zeros((3, self._pixels.count), np.float32)
        self._seen_us = np.full(self._pixels.count, -1, np.int64)  # from `first_us`
        self._last = np.zeros(self._pixels.count, np.intp)

    def step(self, events: Events, settling: bool) -> Events:
        """For all the events of one step. While `settling`, the levels follow the brightness and nothing fires."""
        flicker, cell, pixel = self._flicker, self._cells.of(events), self._pixels.of(events)
        np.add.at(self._total, pixel, (2 * events.p + (flicker.imbalance - 1)).astype(np.float32))
        order, lit = np.arange(len(events)), flicker.lit[cell]
        self._last[pixel] = order
        last = np.flatnonzero((self._last[pixel] == order) & lit)
        pixel, cell, now_us = pixel[last], cell[last], events.t[last] - self._first_us
        value = self._total[pixel] - flicker.fired[flicker.steps(events.t[0]) % STEPS, cell]
        seen_us, start = self._seen_us[pixel], -self._at_first[cell]
        before, level = (np.where(seen_us < 0, start, each[pixel]) for each in (self._value, self._level))
        level = value if settling else level
        change = np.trunc(value - level + np.copysign(_EARLY, value - level))
        level = level + change
        self._value[pixel], self._level[pixel], self._seen_us[pixel] = value, level, now_us
        fired = np.repeat(np.arange(len(last)), np.abs(change).astype(np.intp))
        # The level was crossed some time after the pixel's previous event; left at this one, edges would trail.
        since_us = np.minimum(now_us[fired] - seen_us[fired], flicker.cycle_us / 2)
        ago_us = since_us * ((value - level) * np.sign(change) / (np.abs(value - before) + 1e-6))[fired].clip(-1, 1)
        source = events[last[fired]]
        anew = Events(source.t - ago_us.astype(np.int64), source.x, source.y, change[fired] > 0)
        return Events.join([anew, events[~lit]])


def _without(flicker: Flicker, stream: EventStream, start_us: int, end_us: int) -> Iterator[Events]:
    first_us = max(start_us - math.ceil(flicker.cycle_us), stream.facts.span_us[0])
    sensor = _SteadySensor(flicker, stream, first_us)
    for steps in _in_steps(stream.between(first_us, end_us), flicker):
        events = Events.in_order([sensor.step(each, settling=each.t[-1] < start_us) for each in steps])
        if len(events := events[int(np.searchsorted(events.t, start_us)) :]):
            yield events


def _in_steps(blocks: Iterable[Events], flicker: Flicker) -> Iterator[list[Events]]:
    """The events of each step, a block's worth at a time."""
    held: list[Events] = []
    for block in blocks:
        events = Events.in_order([*held, block])
        bounds = [0, *(np.flatnonzero(np.diff(flicker.steps(events.t))) + 1).tolist()]
        held = [events[bounds[-1] :]]  # the next block may go on with this step
        if len(bounds) > 1:
            yield [events[first:stop] for first, stop in pairwise(bounds)]
    if held:
        yield held
