"""Slow motion from a whole recording, one pair of frames at a time."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, repeat

import numpy as np

from evinterp.inference.between import Renderer, Span
from evinterp.inference.keys import Key, key_frame, linked_keys, without_repeats
from evinterp.inference.prefetch import prefetch
from evinterp.inference.workers import in_parallel, worker_count
from evinterp.models.interpolator.pair import Pair
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors, to_images

FRAMES_PER_PIECE = 8
FURTHEST_EXTRAPOLATION = 2.0  # in spans of the last pair, from its first frame


@dataclass
class Tally:
    """What a run met, filled in as it goes."""

    with_events: int = 0
    without_events: int = 0
    cuts: list[int] = field(default_factory=list)  # the first frame of each new scene
    repeats: list[int] = field(default_factory=list)


class Positions:
    """Hands out increasing positions a stretch at a time."""

    def __init__(self, positions: Iterable[float]) -> None:
        self._rest = iter(positions)
        self.coming = next(self._rest, None)

    def before(self, limit: float) -> list[float]:
        taken = []
        while self.coming is not None and self.coming < limit:
            taken.append(self.coming)
            self.coming = next(self._rest, None)
        return taken


class SlowMotion:
    keys_as_recorded = True

    def __init__(self, recording: Recording, renderer: Renderer, find_cuts: bool = True) -> None:
        self.recording, self.renderer, self.tally = recording, renderer, Tally()
        self.events = EventTensors(recording, renderer.device) if recording.events else None
        # A take that an event camera shares has been neither edited nor padded.
        self._find_cuts = find_cuts and not self.events

    def frames(self, positions: Iterable[float], extrapolate: bool = False) -> Generator[np.ndarray, None, None]:
        queue, size = Positions(positions), self.recording.frames.size
        with closing(self._keys()) as keys:
            latest = deque([next(keys)], 2)
            yield from self._lead_in(latest[0], queue)
            workers = worker_count(self.renderer.device, size[0] * size[1])
            for images in in_parallel(list, self._stretches(latest, keys, queue), workers):
                yield from images
        rest, last = queue.before(np.inf), latest.pop()
        beyond = [position for position in rest if position > last.index] if extrapolate else []
        yield from repeat(last.array, len(rest) - len(beyond))
        yield from self._continuation(latest[0] if latest else None, last, beyond)

    def _stretches(self, latest: deque[Key], keys: Iterator[Key], queue: Positions) -> Iterator[Iterator[np.ndarray]]:
        """Pieces of work, each of which runs when it is read. `latest` follows the last two keys."""
        for key in keys:
            latest.append(key)
            start, end = latest
            positions = queue.before(end.index)
            if start.forward is None:
                self.tally.cuts.append(end.index)
            elif positions and positions[-1] > start.index:
                has_events = self._span(start, end) is not None
                self.tally.with_events += has_events
                self.tally.without_events += not has_events
            for first in range(0, len(positions), FRAMES_PER_PIECE):
                yield self._stretch(start, end, positions[first : first + FRAMES_PER_PIECE])

    def _keys(self) -> Generator[Key, None, None]:
        images = self.recording.frames.read(0, len(self.recording.frames))
        numbered = enumerate(images) if self.events else without_repeats(images, self.tally.repeats)
        return prefetch(linked_keys(numbered, self.renderer.device, self._find_cuts), 1)

    def _lead_in(self, first: Key, queue: Positions) -> Iterator[np.ndarray]:
        """Frames before the first. Those that this leaves in the queue are extrapolated from the first pair."""
        return iter(())

    def _stretch(self, start: Key, end: Key, positions: list[float]) -> Iterator[np.ndarray]:
        times = [self._time(start, end, position) for position in positions if position != start.index]
        if start.forward is None or not times:
            yield from repeat(start.array, len(positions))
            return
        drawn = self._draw(start, end, times, self._span(start, end))
        for position in positions:
            yield start.array if position == start.index else next(drawn)

    def _continuation(self, before: Key | None, last: Key, positions: list[float]) -> Iterator[np.ndarray]:
        """Frames past the last, for as long as there are events or, with none, motion to go by."""
        image, drawn = last.array, 0
        if before is not None and before.forward is not None:
            span = self._span(before, last)
            times = [
                time for position in positions if (time := self._time(before, last, position)) <= FURTHEST_EXTRAPOLATION
            ]
            if span:
                period = span.end_us - span.start_us
                times = [
                    time for time in times if span.events.stream.covers(span.end_us, span.start_us + time * period)
                ]
            for image in self._draw(before, last, times, span):
                drawn += 1
                yield image
        yield from repeat(image, len(positions) - drawn)

    def _time(self, start: Key, end: Key, position: float) -> float:
        first, last, now = map(self.recording.timeline.elapsed_us, (start.index, end.index, position))
        return (now - first) / (last - first)

    def _span(self, start: Key, end: Key) -> Span | None:
        start_us, end_us = self.recording.frames.times_us[[start.index, end.index]].tolist()
        return (
            Span(self.events, start_us, end_us) if self.events and self.events.stream.covers(start_us, end_us) else None
        )

    def _draw(self, start: Key, end: Key, times: list[float], span: Span | None) -> Iterator[np.ndarray]:
        assert start.forward is not None and end.backward is not None
        # The outer flows tell acceleration only if they span as much time as the pair does.
        earlier, later = self._time(start, end, start.neighbours[0]), self._time(start, end, end.neighbours[1])
        first = key_frame(start.image, start.forward, start.backward if abs(earlier + 1) < 0.15 else None)
        second = key_frame(end.image, end.backward, end.forward if abs(later - 2) < 0.15 else None)
        elapsed = self.recording.timeline.elapsed_us
        duration_us = elapsed(end.index) - elapsed(start.index) if self.keys_as_recorded else 0
        batches = self.renderer.frames(Pair(first, second), times, span, duration_us)
        return chain.from_iterable(to_images(batch, start.array) for batch in batches)
