"""How the last stages bring a drawn frame into line with its two key frames."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from evinterp.inference.frame import Frame
from evinterp.inference.runtime import Runtime

Measured = TypeVar("Measured")


def adjusted_by_pair(
    frames: Iterable[Frame],
    runtime: Runtime,
    measure: Callable[[Frame, Frame], Measured | None],
    adjust: Callable[[Frame, Measured], Frame],
    applies: Callable[[Frame], bool] = lambda _: True,
) -> Iterator[Frame]:
    """Each pair is measured once. A frame's change depends only on itself and its keys, so that ranges join."""
    pair, measured = None, None
    for frame in frames:
        if frame.changed and len(frame.keys) == 2 and frame.keys[0].forward and applies(frame):
            if pair != frame.keys[0].index:
                pair, measured = frame.keys[0].index, runtime.run(measure, *frame.keys)
            if measured is not None:
                frame = runtime.run(adjust, frame, measured)
        yield frame
        del frame  # it holds its keys, while the next are being made
