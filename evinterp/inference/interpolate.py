"""The stage that turns input frames into the frames at given times."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import NamedTuple

from evinterp.inference.frame import Frame, Link, Picture
from evinterp.inference.instants import Mix
from evinterp.inference.match import greys
from evinterp.inference.pair_events import PairEvents, Span
from evinterp.inference.pairs import PreparedPair, Side
from evinterp.inference.runtime import Runtime
from evinterp.models.interpolator.network import Interpolator
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.matching import flow_tensor, host_flow
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors

FURTHEST_EXTRAPOLATION = 2.0  # in spans of the last pair, from its first frame
_LONG_EXPOSURE = 0.4  # of the time between two frames


class _Interval(NamedTuple):
    """Two neighbouring input frames, or a clip's only one, and the positions that are drawn from them."""

    keys: tuple[Frame, ...]
    positions: Sequence[float]


class _Target(NamedTuple):
    """An output frame: a pair's frame at `time`, or what one key frame alone shows at `position`."""

    position: float
    source: PreparedPair | Frame
    time: float = 0


class _Batch(NamedTuple):
    keys: tuple[Frame, ...]
    events: PairEvents | None
    targets: list[_Target]  # with one source


def key_range(positions: Sequence[float], count: int) -> range:
    """The input frames that increasing positions are drawn from, in a clip of `count`."""
    first = min(max(math.floor(positions[0]), 0), max(count - 2, 0))
    return range(first, min(max(math.floor(positions[-1]) + 2, 2), count))


@dataclass(frozen=True)
class Interpolation:
    """Draws from both frames of a pair wherever it can.

    For restored frames that averages their errors, and leaves no jump where one exposure hands over to the next.
    An exposure's own instants revise those frames. They alone serve for a lone frame, at cuts, and where events
    were recorded only during exposures. Recorded frames are held there instead.
    """

    recording: Recording
    events: EventTensors | None
    network: Interpolator
    runtime: Runtime
    extrapolate: bool = False
    mix: Mix | None = None  # revises what is drawn within a restored exposure

    def __call__(self, frames: Iterable[Frame], positions: Sequence[float]) -> Iterator[Frame]:
        """`frames` are matched, and include `key_range(positions)`."""
        pixels = math.prod(self.recording.frames.size)
        plans = self.runtime.map(self._plan, self._intervals(frames, positions), pixels, heavy=True)
        return chain.from_iterable(self.runtime.map(self._draw, chain.from_iterable(plans), pixels))

    def _intervals(self, frames: Iterable[Frame], positions: Sequence[float]) -> Iterator[_Interval]:
        last, done, start = len(self.recording.frames) - 1, 0, None
        for end in frames:
            if start or last == 0:
                stop = len(positions) if end.index == last else bisect_left(positions, end.index, done)
                if stop > done:
                    yield _Interval((start, end) if start else (end,), list(positions[done:stop]))
                if stop == len(positions):
                    return
                done = stop
            start = end

    def _plan(self, interval: _Interval) -> Iterator[_Batch]:
        """Does the work that an interval's frames share."""
        keys, positions = interval
        start, end = keys[0], keys[-1]
        times, pair = {}, None
        if start is not end and start.forward:
            if start.restoration and start.restoration.gap_after:
                times = self._times_in_gap(start, end, positions)
                pair = self._pair_across_gap(start, end, list(times.values())) if times else None
            else:
                times = self._times_in_pair(start, end, positions)
                pair = self._pair(start, end, list(times.values())) if times else None
        targets = [
            _Target(position, pair, times[position])
            if pair and position in times
            else _Target(position, self._nearest(start, end, position))
            for position in positions
        ]
        return _batches(keys, pair.events if pair else None, targets)

    def _nearest(self, start: Frame, end: Frame, position: float) -> Frame:
        if start.restoration is None:
            return start if position < end.index else end
        if start.restoration.gap_after:
            return start if self._phase(start, position) <= 0.5 else end
        return start if position <= (start.index + end.index) / 2 else end

    def _times_in_pair(self, start: Frame, end: Frame, positions: Sequence[float]) -> dict[float, float]:
        """The pair's own time for each position that it can draw."""
        times = {each: self._time(start, end, each) for each in positions if start.index < each < end.index}
        early, late = (
            [each for each in positions if each < start.index],
            [each for each in positions if each > end.index],
        )
        if early and self.extrapolate and self._reaches(start, early[0]):
            times |= {each: self._time(start, end, each) for each in early}
        if late and self.extrapolate and self._reaches(end, late[-1]):
            span, time = self._span(start, end), 1.0
            for position in late:  # the motion goes on while there are events or, with none, for one more span
                coming = self._time(start, end, position)
                if coming <= FURTHEST_EXTRAPOLATION and (not span or self._covered(end, position)):
                    time = coming
                if time > 1:
                    times[position] = time
        return times

    def _reaches(self, key: Frame, position: float) -> bool:
        """Where events stop short of a position beyond the clip, a restored frame's latent frames are better."""
        return key.restoration is None or self.events is None or self._covered(key, position)

    def _covered(self, key: Frame, position: float) -> bool:
        timeline, origin = self.recording.timeline, self.recording.frames.times_us[0]
        reach = sorted(origin + timeline.elapsed_us(each) for each in (key.index, position))
        return self.events is not None and self.events.stream.covers(*reach)

    def _pair(self, start: Frame, end: Frame, times: list[float]) -> PreparedPair:
        def side(key: Frame, inward: Link | None, outward: Link | None, expected: float) -> Side:
            assert inward
            # The outer flow tells acceleration only if it spans as much time as the pair does.
            usable = outward and abs(self._time(start, end, outward.to) - expected) < 0.15
            return Side(key.picture, inward.flow, outward.flow if outward and usable else None)

        sides = side(start, start.forward, start.backward, -1), side(end, end.backward, end.forward, 2)
        span, elapsed = self._span(start, end), self.recording.timeline.elapsed_us
        apart_us = elapsed(end.index) - elapsed(start.index)
        blurred = all(key.restoration and key.restoration.length_us > _LONG_EXPOSURE * apart_us for key in (start, end))
        events = PairEvents(span, times, self.runtime) if span else None
        beyond = self.extrapolate and (start.index == 0 or end.index == len(self.recording.frames) - 1)
        adapt_us = 0 if start.restoration else apart_us
        return PreparedPair(self.network, self.runtime, sides, times, events, adapt_us, beyond, blurred)

    def _times_in_gap(self, start: Frame, end: Frame, positions: Sequence[float]) -> dict[float, float]:
        """From the end of one exposure, at 0, to the start of the next, at 1."""
        assert start.restoration and end.restoration
        elapsed = self.recording.timeline.elapsed_us
        closed = elapsed(start.index) + start.restoration.length_us / 2
        opened = elapsed(end.index) - end.restoration.length_us / 2
        return {
            each: (elapsed(each) - closed) / (opened - closed) for each in positions if closed < elapsed(each) < opened
        }

    def _pair_across_gap(self, start: Frame, end: Frame, times: list[float]) -> PreparedPair:
        first, second = _end(start, 0.5), _end(end, -0.5)
        images = greys(first, second)
        forward, backward = (flow_tensor(host_flow(*each), self.runtime.device) for each in (images, images[::-1]))
        return PreparedPair(self.network, self.runtime, (Side(first, forward), Side(second, backward)), times)

    def _draw(self, batch: _Batch) -> list[Frame]:
        keys, events, targets = batch
        position, source, _ = targets[0]
        if isinstance(source, Frame):
            if source.restoration and source.restoration.instants and position != source.index:
                picture = source.restoration.instants.draw(self._phase(source, position))
                return [Frame(position, picture, source.recorded, True, keys=keys)]
            return [Frame(position, source.picture, source.recorded, source.changed, keys=keys)]
        times = [target.time for target in targets]
        maps = events.at(times) if events else None
        return [
            Frame(
                target.position,
                self._revised(picture, batch, target.position, maps and maps.rows(row, row + 1)),
                keys[0].recorded,
                changed=True,
                keys=keys,
                used_events=events is not None,
            )
            for row, (target, picture) in enumerate(zip(targets, source.draw(times, maps), strict=True))
        ]

    def _revised(self, picture: Picture, batch: _Batch, position: float, now: EventMaps | None) -> Picture:
        for side, key in enumerate(batch.keys):
            if self.mix and key.restoration and key.restoration.instants:
                maps = (batch.events.ends[side], now) if batch.events and now else None
                phase, most_pixels = self._phase(key, position), self.runtime.budget.tile
                picture = key.restoration.instants.revise(picture, phase, maps, self.mix, most_pixels)
        return picture

    def _time(self, start: Frame, end: Frame, position: float) -> float:
        first, last, now = map(self.recording.timeline.elapsed_us, (start.index, end.index, position))
        return (now - first) / (last - first)

    def _phase(self, key: Frame, position: float) -> float:
        """In exposures from a restored frame's middle."""
        assert key.restoration
        elapsed = self.recording.timeline.elapsed_us
        return (elapsed(position) - elapsed(key.index)) / max(key.restoration.length_us, 1)

    def _span(self, start: Frame, end: Frame) -> Span | None:
        if self.events is None or not self.recording.has_events_between(start.index, end.index):
            return None
        return Span(self.events, *self.recording.frames.times_us[[start.index, end.index]].tolist())


def _batches(keys: tuple[Frame, ...], events: PairEvents | None, targets: list[_Target]) -> Iterator[_Batch]:
    for (source, _), run in groupby(targets, lambda target: (target.source, 0 < target.time < 1)):
        while batch := list(islice(run, source.batch_size if isinstance(source, PreparedPair) else 1)):
            yield _Batch(keys, events, batch)


def _end(key: Frame, phase: float) -> Picture:
    assert key.restoration
    return key.restoration.instants.draw(phase) if key.restoration.instants else key.picture
