"""Runs the motion stages at a few times of a pair, its knots, and carries their result to the times between.

The knots depend on the pair alone, so an instant looks the same whichever others are drawn.
"""

import math
import threading
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.motion import Motion, carried
from evinterp.models.interpolator.pair import Pair
from evinterp.ops.imaging import enlarge, halve, smooth_widely, warp

ONE, FEW, MANY = [0.5], TIMES[2:-1:2], TIMES[1:-1]
_LEAST_ERROR = 0.005**2


class _Tolerance(NamedTuple):
    """For the error that carrying adds. The lock and the synthesis make up for this much."""

    overall: float  # as a share of the squared error that a direct picture seems to have
    local: float  # in luma over about 24 pixels, so that a small subject counts

    def allows(self, drift: Tensor, error: Tensor) -> bool:
        overall = drift.mean() < self.overall * (error.mean() + _LEAST_ERROR)
        return bool(overall & (smooth_widely(drift, 4).max() < self.local**2))


# A lone knot lies where errors are largest, which flatters the other times, so it is held to less.
_ONE_BY_SOURCES, _ONE_IF_BLURRED, _ONE_BY_EVENTS = _Tolerance(0.1, 0.03), _Tolerance(0.35, 0.06), _Tolerance(0.1, 0.02)
# The warps' test spans two knots, and overstates the drift.
_FEW_BY_WARPS, _FEW_BY_EVENTS = _Tolerance(0.15, 0.15), _Tolerance(0.15, 0.06)

Find = Callable[[Sequence[float]], list[Motion]]  # runs the motion stages at some times


class Knots:
    """`integrated` are the pair's `integrated_frames`, if it has any."""

    def __init__(self, pair: Pair, integrated: Tensor | None, blurred: bool) -> None:
        self._pair, self._integrated, self._blurred = pair, integrated, blurred
        self._found: dict[float, Motion] = {}
        self._carried: dict[float, Motion] = {}  # from the knots that proved to be enough
        self._enough: dict[int, bool] = {}  # by the number of knots
        self._locks = defaultdict[float | None, threading.Lock](threading.Lock)

    def at(self, times: Sequence[float], find: Find) -> Motion:
        """For times that are all inside the pair, or all outside it."""
        if not 0 < times[0] < 1:
            motions = find(times)
        else:
            knots = next((each for each in (ONE, FEW) if set(times) <= set(each) or self._suffice(each, find)), MANY)
            around = [_around(time, knots) for time in times]
            self._ensure(sorted({knot for each in around for knot in each}), find)
            motions = list(map(self._between, around, times))
        return Motion(*map(torch.cat, zip(*motions, strict=True)))

    def _ensure(self, knots: Sequence[float], find: Find) -> None:
        """Threads that want the same knot wait for the one that is finding it."""
        with ExitStack() as held:
            for knot in knots:
                if knot not in self._found:
                    held.enter_context(self._locks[knot])
            if missing := [knot for knot in knots if knot not in self._found]:
                self._found |= zip(missing, find(missing), strict=True)

    def _between(self, knots: Sequence[float], time: float) -> Motion:
        if time in knots:
            return self._found[time]
        return self._carried.get(time) or carried([(knot, self._found[knot]) for knot in knots], time)

    def _suffice(self, knots: list[float], find: Find) -> bool:
        if len(knots) not in self._enough:
            with self._locks[None]:
                if len(knots) not in self._enough:
                    self._ensure(knots, find)
                    self._enough[len(knots)] = self._check(knots)
        return self._enough[len(knots)]

    def _check(self, knots: list[float]) -> bool:
        times = FEW if self._integrated is None else MANY
        motions = {time: self._between(_around(time, knots), time) for time in times}
        if self._integrated is not None:
            agree = self._events_agree(self._integrated, motions, knots)
        else:
            agree = self._sources_agree(motions) if knots == ONE else self._warps_agree()
        if agree:
            self._carried = motions
        return agree

    def _sources_agree(self, motions: dict[float, Motion]) -> bool:
        """Whether the two frames meet as well at the quarters as in the middle, from which their motion came."""
        early, direct, late = (
            halve(self._sketch(motion, time)[1]).square_() / (4 * time * (1 - time)) for time, motion in motions.items()
        )
        return (_ONE_IF_BLURRED if self._blurred else _ONE_BY_SOURCES).allows((early + late) / 2 - direct, direct)

    def _warps_agree(self) -> bool:
        """Whether the outer two of the few knots foretell the middle one."""
        direct, doubt = self._sketch(self._found[FEW[1]], FEW[1])
        drift = (self._sketch(self._between(FEW[::2], FEW[1]), FEW[1])[0] - direct).square_()
        return _FEW_BY_WARPS.allows(drift, doubt.square_())

    def _events_agree(self, integrated: Tensor, motions: dict[float, Motion], knots: list[float]) -> bool:
        """Whether the other times fit the events as well as the knots do."""
        errors: dict[bool, list[Tensor]] = {False: [], True: []}
        for (time, motion), estimate in zip(motions.items(), integrated[:, 1:-1].split(1, 1), strict=True):
            sketch = self._sketch(motion, time)[0] * self._pair.gain ** (time - 0.5)
            errors[time in knots].append(halve((sketch - estimate) * (estimate > 0)).square_())
        between, direct = (torch.cat(each).mean(0, keepdim=True) for each in errors.values())
        return (_FEW_BY_EVENTS if knots == FEW else _ONE_BY_EVENTS).allows(between - direct, direct)

    def _sketch(self, motion: Motion, time: float) -> tuple[Tensor, Tensor]:
        """The moment's luma at half size, and by how much its two sources differ."""
        flows = enlarge(motion.flows / 2, 2).split(2, 1)
        first, second = (warp(lumas[2], flow) for lumas, flow in zip(self._pair.balanced_lumas, flows, strict=True))
        share = enlarge((2 * motion.memory[:, :1] + math.log(time / (1 - time))).sigmoid(), 2)
        return torch.lerp(first, second, share), (second - first) * (share * (1 - share)).sqrt()


def _around(time: float, knots: list[float]) -> list[float]:
    after = bisect(knots, time)
    return [time] if time in knots else knots[max(after - 1, 0) : after + 1]
