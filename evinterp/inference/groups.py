"""Gathers the frames drawn around each exposure, so that the reconciler can revise them together."""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

FEWEST_FRAMES = 3
MOST_HELD_PIXELS = 80_000_000  # an exposure's frames wait for its last one

Item = TypeVar("Item")


class ExposureGroup(NamedTuple, Generic[Item]):
    """Consecutive frames. Those of `own` are passed on; one more on either side may reach into the exposure."""

    exposure: int | None  # the one that they make up, if any
    times: list[float]
    frames: list[Item]
    shares: list[float]  # of the exposure
    own: slice


def spans_enough_frames(lengths: np.ndarray, step: float) -> np.ndarray:
    return lengths > (FEWEST_FRAMES - 0.1) * step


def exposure_groups(
    frames: Iterable[tuple[float, Item]], step: float, exposures: np.ndarray, spans: np.ndarray, pixels: int
) -> Iterator[ExposureGroup[Item]]:
    """`frames` come with their times, `step` apart. Each exposure, as [start, end], takes those in its span."""
    fits = (spans[:, 1] - spans[:, 0]) / step * pixels <= MOST_HELD_PIXELS
    eligible, slack = spans_enough_frames(exposures[:, 1] - exposures[:, 0], step) & fits, 1e-3 * step

    def exposure_at(time: float) -> int | None:
        index = max(int(np.searchsorted(spans[:, 0], time + slack, "right")) - 1, 0)
        return index if eligible[index] and spans[index, 0] - slack <= time < spans[index, 1] - slack else None

    def close(index: int, after: list[tuple[float, Item]]) -> ExposureGroup[Item]:
        group = _group(index, before, own, after, step, exposures[index])
        before[:] = own[-1:]
        own.clear()
        return group

    before: list[tuple[float, Item]] = []
    own: list[tuple[float, Item]] = []
    current = None
    for time, frame in frames:
        index = exposure_at(time)
        if current is not None and index != current:
            yield close(current, [(time, frame)])
        current = index
        if index is None:
            before[:] = [(time, frame)]
            yield ExposureGroup(None, [time], [frame], [], slice(None))
        else:
            own.append((time, frame))
    if current is not None:
        yield close(current, [])


def _group(
    index: int,
    before: list[tuple[float, Item]],
    own: list[tuple[float, Item]],
    after: list[tuple[float, Item]],
    step: float,
    exposure: np.ndarray,
) -> ExposureGroup[Item]:
    def overlap(frame: tuple[float, Item]) -> float:
        start, end = np.clip((frame[0] - step / 2, frame[0] + step / 2), *exposure)
        return float(end - start) if end - start > 0.02 * step else 0

    before, after = list(filter(overlap, before)), list(filter(overlap, after))
    times, frames = map(list, zip(*before, *own, *after, strict=True))
    overlaps = list(map(overlap, before + own + after))
    covered = sum(overlaps) > 0.98 * (exposure[1] - exposure[0])
    shares = [each / sum(overlaps) for each in overlaps] if covered else []
    return ExposureGroup(index if covered else None, times, frames, shares, slice(len(before), len(before) + len(own)))
