"""Gathers the frames drawn around each exposure, so that the reconciler can revise them together."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, pairwise
from typing import NamedTuple

import numpy as np

FEWEST_FRAMES = 3
MOST_HELD_PIXELS = 80_000_000  # an exposure's frames wait for its last one

Timed = tuple[float, np.ndarray]


class Turn(NamedTuple):
    """Consecutive frames. Those of `own` are passed on; one more on either side may reach into the exposure."""

    exposure: int | None  # the one that they make up, if any
    times: list[float]
    frames: list[np.ndarray]
    shares: list[float]  # of the exposure
    own: slice


def turns(frames: Iterable[Timed], step: float, exposures: np.ndarray, spans: np.ndarray) -> Iterator[Turn]:
    """`frames` come with their times, `step` apart. Each exposure, as [start, end], claims those in its span."""

    def claimant(pair: tuple[Timed | None, Timed | None]) -> int | None:
        assert pair[0] is not None
        time, (height, width, _) = pair[0][0], pair[0][1].shape
        index = max(int(np.searchsorted(spans[:, 0], time + 1e-3 * step, "right")) - 1, 0)
        (first, last), (start, end) = spans[index], exposures[index]
        worthwhile = end - start > (FEWEST_FRAMES - 0.1) * step
        fits = (last - first) / step * height * width <= MOST_HELD_PIXELS
        return index if worthwhile and fits and first - 1e-3 * step <= time < last - 1e-3 * step else None

    before: list[Timed] = []
    for index, pairs in groupby(pairwise(chain(frames, [None])), claimant):
        if index is None:
            for frame, _ in pairs:
                assert frame is not None
                before = [frame]
                yield Turn(None, [frame[0]], [frame[1]], [], slice(None))
        else:
            own, following = zip(*pairs, strict=True)
            yield _turn(index, before, list(own), [following[-1]] if following[-1] else [], step, exposures[index])
            before = [own[-1]]


def _turn(
    index: int, before: list[Timed], own: list[Timed], after: list[Timed], step: float, exposure: np.ndarray
) -> Turn:
    def overlap(frame: Timed) -> float:
        start, end = np.clip((frame[0] - step / 2, frame[0] + step / 2), *exposure)
        return float(end - start) if end - start > 0.02 * step else 0

    before, after = list(filter(overlap, before)), list(filter(overlap, after))
    times, frames = map(list, zip(*before, *own, *after, strict=True))
    overlaps = list(map(overlap, before + own + after))
    covered = sum(overlaps) > 0.98 * (exposure[1] - exposure[0])
    shares = [each / sum(overlaps) for each in overlaps] if covered else []
    return Turn(index if covered else None, times, frames, shares, slice(len(before), len(before) + len(own)))
