"""The last stage: brings each drawn frame into line with its two key frames, and turns it into integers."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from evinterp.inference.frame import Frame
from evinterp.inference.pixels import encode
from evinterp.inference.runtime import Runtime

Measured = TypeVar("Measured")


@dataclass(frozen=True)
class Adjustment(Generic[Measured]):
    """A frame's change depends only on itself and its keys, so that ranges join."""

    measure: Callable[[Frame, Frame], Measured | None]
    adjust: Callable[[Frame, Measured], Frame]
    applies: Callable[[Frame], bool] = lambda _: True


class _Measures:
    """Of one pair. Each is taken once, by the first frame that needs it."""

    def __init__(self) -> None:
        self._taken: dict[Adjustment[Any], Any] = {}
        self._lock = threading.Lock()

    def adjusted(self, frame: Frame, adjustment: Adjustment[Any]) -> Frame:
        if not (frame.changed and len(frame.keys) == 2 and frame.keys[0].forward and adjustment.applies(frame)):
            return frame
        with self._lock:
            if adjustment not in self._taken:
                self._taken[adjustment] = adjustment.measure(*frame.keys)
        return frame if self._taken[adjustment] is None else adjustment.adjust(frame, self._taken[adjustment])


def finished(
    frames: Iterable[Frame], adjustments: Sequence[Adjustment[Any]], runtime: Runtime, pixels: int
) -> Iterator[tuple[Frame, np.ndarray]]:
    pair, measures = None, _Measures()

    def with_measures(frame: Frame) -> tuple[Frame, _Measures]:
        nonlocal pair, measures
        if frame.keys and pair != frame.keys[0].index:
            pair, measures = frame.keys[0].index, _Measures()
        return frame, measures

    def finish(job: tuple[Frame, _Measures]) -> tuple[Frame, np.ndarray]:
        frame, own = job
        for adjustment in adjustments:
            frame = own.adjusted(frame, adjustment)
        return frame, encode(frame, runtime)

    return runtime.map(finish, map(with_measures, frames), pixels)
