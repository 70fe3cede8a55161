"""What one pass over a recording's events shows: size, span, hot pixels, gaps and pixel pitch."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evinterp.events.hot_pixels import find_hot_pixels, nearest_pixels
from evinterp.media import Events

SHORTEST_GAP_US = 2000
_GAP_IN_SPACINGS = 500  # a silence this many times the mean spacing of events is not chance
_PITCH_SAMPLE = 400_000
_KNOWN_SENSORS = (128, 128), (180, 240), (240, 320), (260, 346), (320, 320), (480, 640), (720, 1280)


def _around_silences(times: np.ndarray) -> np.ndarray:
    """All the times or, where every so many of them already show that there is no gap, only those."""
    sparse = np.append(times[::256], times[-1])
    return sparse if np.diff(sparse).max() <= SHORTEST_GAP_US else times


@dataclass(frozen=True)
class Facts:
    size: tuple[int, int]
    count: int
    positive: int
    span_us: tuple[int, int]
    gaps_us: np.ndarray  # [gap, (start, end)]
    activity: np.ndarray  # events at each pixel
    hot: np.ndarray  # a mask of pixels that fire by themselves
    hot_count: int
    pitch: float | None  # the spacing of the sensor's pixels, where coordinates are fractional

    def without_hot_pixels(self, events: Events) -> Events:
        if not self.hot_count:
            return events
        return events[~self.hot.ravel()[nearest_pixels(events, self.size[1])]]


class Survey:
    def __init__(self) -> None:
        self._activity = np.zeros((1, 1), np.uint32)  # narrow, so that more of it stays in the cache
        self._positive = 0
        self._span: tuple[int, int] | None = None
        self._silences = [np.empty((0, 2), np.int64)]
        self._places = np.empty(0, np.complex64)
        self._sampled = 0

    def add(self, events: Events) -> None:
        growth = [
            (0, max(0, int(np.ceil(axis.max())) + 1 - side))
            for axis, side in zip((events.y, events.x), self._activity.shape, strict=True)
        ]
        if any(more for _, more in growth):
            self._activity = np.pad(self._activity, growth)
        np.add.at(self._activity.reshape(-1), nearest_pixels(events, self._activity.shape[1]), np.uint32(1))
        self._positive += int(np.count_nonzero(events.p))
        first, last = self._span or (int(events.t[0]),) * 2
        times = np.concatenate([[last], _around_silences(events.t)])
        silent = np.flatnonzero(np.diff(times) > SHORTEST_GAP_US)
        self._silences.append(np.stack([times[silent], times[silent + 1]], 1))
        self._span = min(first, int(events.t[0])), max(last, int(events.t[-1]))
        if events.x.dtype.kind == "f" and self._sampled < _PITCH_SAMPLE:
            self._places = np.union1d(self._places, (events.x + 1j * events.y)[:_PITCH_SAMPLE])
            self._sampled += len(events)

    def finish(
        self, stated_size: tuple[int, int] | None, frame_size: tuple[int, int] | None, again: Iterable[Events]
    ) -> Facts:
        """`again` gives the events once more, and is read only as far as is needed to judge busy pixels."""
        height, width = self._activity.shape
        # With no size stated, a sensor whose last rows or columns happened to stay silent is still known.
        known = [size for size in _KNOWN_SENSORS if height >= 0.9 * size[0] and width >= 0.9 * size[1]]
        guesses = [size for size in (frame_size, *known) if size and height <= size[0] and width <= size[1]]
        size = stated_size or (guesses[0] if guesses else (height, width))
        activity = np.pad(self._activity.astype(np.int64), [(0, size[0] - height), (0, size[1] - width)])
        hot = find_hot_pixels(activity, again)
        count, span = int(activity.sum()), self._span or (0, 0)
        silences = np.concatenate(self._silences)
        lengths = np.diff(silences)[:, 0]
        busy_us = span[1] - span[0] - lengths[lengths > (span[1] - span[0]) / 20].sum()
        gaps = silences[lengths > _GAP_IN_SPACINGS * busy_us / max(count, 1)]
        return Facts(size, count, self._positive, span, gaps, activity, hot, int(hot.sum()), self._pitch())

    def _pitch(self) -> float | None:
        """Most pixels that fired have a neighbour that fired too; their usual distance is the pitch."""
        if not len(self._places):
            return None
        probes = self._places[:: len(self._places) // 500 + 1]
        starts, ends = (np.searchsorted(self._places.real, probes.real + reach) for reach in (-6, 6))
        distances = (
            np.abs(self._places[start:end] - probe) for probe, start, end in zip(probes, starts, ends, strict=True)
        )
        nearest = [each[each > 0].min(initial=6) for each in distances]
        return float(np.clip(np.percentile(nearest, 25), 0.25, 6))
