"""Runs the motion stages at a few times of a pair, its knots, and carries their result to the times between.

The knots depend on the pair alone, so an instant looks the same whichever others are drawn.
"""

import math
import threading
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.motion import Motion, carried
from evinterp.models.interpolator.pair import Pair
from evinterp.ops.imaging import enlarge, halve, smooth_widely, warp

FEW, MANY = TIMES[2:-1:2], TIMES[1:-1]
# The squared error that carrying may add, as a share of what a direct picture seems to have. The lock and the
# synthesis make up for this much.
_MOST_DRIFT, _LEAST_ERROR = 0.15, 0.005**2
# The same over about 24 pixels, so that a small subject counts. The warps' test spans two knots, and overstates it.
_MOST_LOCAL_DRIFT, _MOST_LOCAL_EVENT_DRIFT = 0.15**2, 0.06**2

Find = Callable[[Sequence[float]], list[Motion]]  # runs the motion stages at some times


class Knots:
    """`integrated` are the pair's `integrated_frames`, if it has any."""

    def __init__(self, pair: Pair, integrated: Tensor | None) -> None:
        self._pair, self._integrated = pair, integrated
        self._found: dict[float, Motion] = {}
        self._times: list[float] | None = None
        self._locks = defaultdict[float | None, threading.Lock](threading.Lock)

    def at(self, times: Sequence[float], find: Find) -> Motion:
        """For times that are all inside the pair, or all outside it."""
        if not 0 < times[0] < 1:
            motions = find(times)
        else:
            knots = FEW if set(times) <= set(FEW) else self._choose(find)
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
        return self._found[time] if time in knots else carried([(knot, self._found[knot]) for knot in knots], time)

    def _choose(self, find: Find) -> list[float]:
        with self._locks[None]:
            if self._times is None:
                self._ensure(FEW, find)
                agree = self._warps_agree() and (self._integrated is None or self._events_agree(self._integrated))
                self._times = FEW if agree else MANY
            return self._times

    def _warps_agree(self) -> bool:
        """Whether the outer two of the few knots foretell the middle one."""
        direct, doubt = self._sketch(self._found[FEW[1]], FEW[1])
        drift = (self._sketch(self._between(FEW[::2], FEW[1]), FEW[1])[0] - direct).square_()
        return _is_slight(drift, doubt.square_(), _MOST_LOCAL_DRIFT)

    def _events_agree(self, integrated: Tensor) -> bool:
        """Whether the times between the few knots fit the events as well as those knots do."""
        errors = []
        for time, estimate in zip(MANY, integrated[:, 1:-1].split(1, 1), strict=True):
            sketch = self._sketch(self._between(_around(time, FEW), time), time)[0] * self._pair.gain ** (time - 0.5)
            errors.append(halve((sketch - estimate) * (estimate > 0)).square_())
        between, direct = (torch.cat(errors[first::2]).mean(0, keepdim=True) for first in (0, 1))
        return _is_slight(between - direct, direct, _MOST_LOCAL_EVENT_DRIFT)

    def _sketch(self, motion: Motion, time: float) -> tuple[Tensor, Tensor]:
        """The moment's luma at half size, and by how much its two sources differ."""
        flows = enlarge(motion.flows / 2, 2).split(2, 1)
        first, second = (warp(lumas[2], flow) for lumas, flow in zip(self._pair.balanced_lumas, flows, strict=True))
        share = enlarge((2 * motion.memory[:, :1] + math.log(time / (1 - time))).sigmoid(), 2)
        return torch.lerp(first, second, share), (second - first) * (share * (1 - share)).sqrt()


def _around(time: float, knots: list[float]) -> list[float]:
    after = bisect(knots, time)
    return [time] if time in knots else knots[max(after - 1, 0) : after + 1]


def _is_slight(drift: Tensor, error: Tensor, most_locally: float) -> bool:
    overall = drift.mean() < _MOST_DRIFT * (error.mean() + _LEAST_ERROR)
    return bool(overall & (smooth_widely(drift, 4).max() < most_locally))
