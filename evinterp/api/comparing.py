"""Events drawn in the frames' pixels, and the input, the events and the result side by side."""

from bisect import bisect_left

import numpy as np
import torch

from evinterp.api.pictures import side_by_side, with_events
from evinterp.inference.frame import Frame
from evinterp.inference.schedule import Schedule
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors

FULL_COLOUR = 2  # events at a pixel; a level that followed each picture would flicker
_SHORTEST_WINDOW = 1 / 16  # of a period; fewer events than this show no shapes


class EventSums:
    """Through the geometry that the networks use, so that a fault in it shows."""

    def __init__(self, recording: Recording) -> None:
        self._events = EventTensors(recording, torch.device("cpu"), keep_flicker=True)
        self._size = recording.frames.size

    def between(self, start_us: float, end_us: float) -> np.ndarray:
        darker, brighter = self._events.counts(round(start_us), max(round(end_us) - round(start_us), 1), [0, 1])[0]
        return (brighter - darker)[: self._size[0], : self._size[1]].numpy()


class Comparison:
    def __init__(self, schedule: Schedule) -> None:
        self._recording, self._positions = schedule.recording, schedule.positions
        self._sums = EventSums(schedule.recording) if schedule.recording.events else None

    def __call__(self, frame: Frame, result: np.ndarray) -> np.ndarray:
        given = next((key.recorded for key in reversed(frame.keys) if key.index <= frame.position), frame.recorded)
        panels = {"input": given}
        if self._sums:
            panels["events"] = with_events(np.zeros_like(given), self._sums.between(*self._window(frame)), FULL_COLOUR)
        return side_by_side(panels | {"result": result})

    def _window(self, frame: Frame) -> tuple[float, float]:
        """As long as the step to a neighbouring output frame."""
        index = max(bisect_left(self._positions, frame.position), 1)
        step = self._positions[index] - self._positions[index - 1] if index < len(self._positions) else 1
        timeline = self._recording.timeline
        middle = int(self._recording.frames.times_us[0]) + timeline.elapsed_us(frame.position)
        half = min(max(step, _SHORTEST_WINDOW), 1) * timeline.period_us / 2
        return middle - half, middle + half
