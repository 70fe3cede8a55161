"""The offset fields of a recording's frame pairs, each found when it is first needed."""

import threading
from functools import lru_cache

import numpy as np

from evinterp.alignment.offsets import offset_field
from evinterp.alignment.signals import FramePair, small_grey
from evinterp.recording.recording import Recording

_PAIRS_PER_READ = 32  # a read decodes from the last key frame on, which is too slow to do for each pair


class PairOffsets:
    """A field depends on its own pair alone, so that it is the same whichever range is drawn."""

    def __init__(self, recording: Recording, padded_size: tuple[int, int]) -> None:
        self._recording, self._padded_size, self._lock = recording.without_alpha(), padded_size, threading.Lock()
        self._greys, self._fields = lru_cache(2)(self._read), lru_cache(4 * _PAIRS_PER_READ)(self._find)

    def at(self, time_us: int) -> np.ndarray | None:
        """The `offset_field` of the pair that starts at or before this time, or else of the nearest."""
        times = self._recording.frames.times_us
        if not self._recording.follow_parallax or len(times) < 2:
            return None
        return self._fields(int(np.clip(np.searchsorted(times, time_us, "right") - 1, 0, len(times) - 2)))

    def _read(self, start: int) -> list[np.ndarray]:
        frames = self._recording.frames
        return [small_grey(image) for image in frames.read(start, min(start + _PAIRS_PER_READ + 1, len(frames)))]

    def _find(self, index: int) -> np.ndarray | None:
        recording, place = self._recording, index % _PAIRS_PER_READ
        if recording.events is None or not recording.has_events_between(index, index + 1):
            return None
        with self._lock:
            first, second = self._greys(index - place)[place : place + 2]
        start_us, end_us = recording.frames.times_us[index : index + 2].tolist()
        pair = FramePair(start_us, end_us, first, second)
        return offset_field(recording.events, recording.geometry, pair, recording.frames.size, self._padded_size)
