"""Runs the motion stages at a few times of a pair, its knots, and carries their result to the times between.

The knots depend on the pair alone, so an instant looks the same whichever others are drawn.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES
from evinterp.models.interpolator.motion import Motion, carried
from evinterp.models.interpolator.pair import Pair
from evinterp.ops.imaging import enlarge, halve, smooth_widely, warp

ONE, FEW, MANY = [0.5], TIMES[2:-1:2], TIMES[1:-1]
_LEAST_ERROR = 0.005**2

Find = Callable[[Sequence[float]], list[Motion]]  # runs the motion stages at some times


class _Tolerance(NamedTuple):
    """For the error that carrying adds. The lock and the synthesis make up for this much."""

    overall: float  # as a share of the squared error that a direct picture seems to have
    local: float  # in luma over about 24 pixels, so that a small subject counts

    def allows(self, drift: Tensor, error: Tensor) -> bool:
        overall = drift.mean() < self.overall * (error.mean() + _LEAST_ERROR)
        return bool(overall & (smooth_widely(drift, 4).max() < self.local**2))


# A lone knot lies where errors are largest, which flatters the other times, so it is held to less.
_ONE_BY_EVENTS, _FEW_BY_EVENTS = _Tolerance(0.1, 0.01), _Tolerance(0.15, 0.06)
_ONE_BY_SOURCES, _ONE_IF_BLURRED = _Tolerance(0.1, 0.03), _Tolerance(0.35, 0.06)
_FEW_BY_WARPS = _Tolerance(0.15, 0.15)  # this test spans two knots, and overstates the drift


class Knots:
    """The fewest that serve `times`, which lie inside the pair. `integrated` are its `integrated_frames`, if any."""

    def __init__(
        self, pair: Pair, integrated: Tensor | None, blurred: bool, times: Sequence[float], find: Find
    ) -> None:
        self._pair, self._found = pair, dict[float, Motion]()
        self._carried: dict[float, Motion] = {}
        for knots in ONE, FEW, MANY:
            self._times = knots
            if knots == MANY or set(times) <= set(knots):
                break
            self._add(knots, find)
            checked = {time: self.at(time) for time in (FEW if integrated is None else MANY)}
            if self._sources_agree(checked, blurred) if integrated is None else self._events_agree(checked, integrated):
                self._carried = {time: checked[time] for time in checked.keys() & times}
                break
        self._add(sorted({knot for time in times for knot in self._around(time)}), find)

    def at(self, time: float) -> Motion:
        return self._found.get(time) or self._carried.get(time) or self._between(self._around(time), time)

    def _add(self, knots: Sequence[float], find: Find) -> None:
        missing = [knot for knot in knots if knot not in self._found]
        self._found |= zip(missing, find(missing), strict=True)

    def _around(self, time: float) -> list[float]:
        after = bisect(self._times, time)
        return [time] if time in self._times else self._times[max(after - 1, 0) : after + 1]

    def _between(self, knots: Sequence[float], time: float) -> Motion:
        return carried([(knot, self._found[knot]) for knot in knots], time)

    def _sources_agree(self, motions: dict[float, Motion], blurred: bool) -> bool:
        """Whether the frames meet as well at the quarters as at a lone knot, or two knots foretell the third."""
        if self._times == FEW:
            direct, doubt = self._sketch(motions[FEW[1]], FEW[1])
            drift = (self._sketch(self._between(FEW[::2], FEW[1]), FEW[1])[0] - direct).square_()
            return _FEW_BY_WARPS.allows(drift, doubt.square_())
        early, direct, late = (
            halve(self._sketch(motion, time)[1]).square_() / (4 * time * (1 - time)) for time, motion in motions.items()
        )
        return (_ONE_IF_BLURRED if blurred else _ONE_BY_SOURCES).allows((early + late) / 2 - direct, direct)

    def _events_agree(self, motions: dict[float, Motion], integrated: Tensor) -> bool:
        """Whether the other times fit the events as well as the knots do."""
        errors: dict[bool, list[Tensor]] = {False: [], True: []}
        for (time, motion), estimate in zip(motions.items(), integrated[:, 1:-1].split(1, 1), strict=True):
            sketch = self._sketch(motion, time)[0] * self._pair.gain ** (time - 0.5)
            errors[time in self._times].append(halve((sketch - estimate) * (estimate > 0)).square_())
        between, direct = (torch.cat(each).mean(0, keepdim=True) for each in errors.values())
        return (_FEW_BY_EVENTS if self._times == FEW else _ONE_BY_EVENTS).allows(between - direct, direct)

    def _sketch(self, motion: Motion, time: float) -> tuple[Tensor, Tensor]:
        """The moment's luma at half size, and by how much its two sources differ."""
        flows = enlarge(motion.flows / 2, 2).split(2, 1)
        first, second = (warp(lumas[2], flow) for lumas, flow in zip(self._pair.balanced_lumas, flows, strict=True))
        share = enlarge((2 * motion.memory[:, :1] + math.log(time / (1 - time))).sigmoid(), 2)
        return torch.lerp(first, second, share), (second - first) * (share * (1 - share)).sqrt()
