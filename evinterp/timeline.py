"""Which moment each output frame shows. A position is a time in input frames: 2.5 is between 2 and 3."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import overload

import numpy as np

from evinterp.errors import EvinterpError

Number = float | str | Fraction

LARGEST_FACTOR = 1000
HIGHEST_RATE = 1000
LONGEST_GAP = 1000  # in frame periods
JITTER = 0.25  # stamps this close to an even spacing, in periods, count as even
DEFAULT_RATE = Fraction(30)
LATEST_TIME_S = 1e7


def parse_number(option: str, value: Number, low: float, high: float) -> Fraction:
    """An exact number from 8, 2.5 or 30000/1001."""
    try:
        number = Fraction(value) if "/" in str(value) else Fraction(repr(float(value)))
    except (ValueError, TypeError, ZeroDivisionError):
        number = None
    if number is None or not Fraction(str(low)) <= number <= high:
        raise EvinterpError(f"{option} {value}: give a number from {low:g} to {high:g}, such as 8, 2.5 or 30000/1001")
    return number.limit_denominator(100_000)


def parse_rate(option: str, value: Number, highest: float = HIGHEST_RATE) -> Fraction:
    """As `parse_number`, but 23.976, 29.97 and their like stand for the NTSC rates that they abbreviate."""
    rate = parse_number(option, value, 0.01, highest)
    ntsc = Fraction(round(rate * Fraction(1001, 1000)) * 1000, 1001)
    return ntsc if rate.denominator > 1 and abs(ntsc - rate) < rate / 100_000 else rate


def parse_time(option: str, value: Number, signed: bool = False) -> float:
    """Seconds, from 62.5, 1:02.5 or 0:01:02.5."""
    if match := re.fullmatch(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:\.\d*)?)", str(value).strip()):
        seconds = 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
    else:
        try:
            seconds = float(value)
        except (ValueError, TypeError, OverflowError):
            seconds = math.nan
    if not -LATEST_TIME_S * signed <= seconds <= LATEST_TIME_S:
        raise EvinterpError(f"{option} {value}: give seconds from 0 to {LATEST_TIME_S:g}, such as 62.5 or 1:02.5")
    return seconds


class Timeline:
    def __init__(self, times_us: np.ndarray, stated_rate: Fraction | None = None) -> None:
        self.times_us = times_us
        self._elapsed = (times_us - times_us[0]).astype(np.float64)
        steps, count = np.diff(self._elapsed), len(times_us)
        mean = self._elapsed[-1] / (count - 1) if count > 1 else 1e6 / float(stated_rate or DEFAULT_RATE)
        self.even = bool(np.abs(self._elapsed - mean * np.arange(count)).max() <= JITTER * mean)
        self.period_us = mean if self.even else float(np.sort(steps)[(len(steps) - 1) // 2])
        # Containers round their stamps, often to a millisecond; the rate that they state is exact.
        rounding = 1000 / (count - 1) if self.even and count > 1 else 1000
        if stated_rate and abs(1e6 / stated_rate - self.period_us) <= max(rounding, self.period_us / 500):
            self.rate, self.period_us = stated_rate, float(1e6 / stated_rate)
        else:
            self.rate = Fraction(1e6 / self.period_us).limit_denominator(1001) or Fraction(1, 1001)
        self.last = Fraction(
            count - 1 if self.even else round(self._elapsed[-1] / self.period_us * 20) / 20
        ).limit_denominator(20)

    def count(self, factor: Fraction, through_last_period: bool) -> int:
        """Output frames up to the last input frame, or to the end of its period."""
        whole = math.ceil((self.last + 1) * factor)
        return whole if through_last_period else min(math.ceil(self.last * factor) + 1, whole)

    def positions(self, factor: Fraction, count: int, lead: int = 0) -> "Positions":
        """The position of each output frame, `lead` of which come before the first input frame."""
        return Positions(partial(self.position, factor=factor), range(-lead, count - lead), len(self.times_us))

    def position(self, step: int, factor: Fraction) -> float:
        """The position after so many steps of a period over `factor`."""
        return self.position_after(float(step / factor), min(0.04, 0.25 / factor))

    def position_after(self, periods: float, snap: float) -> float:
        """Among uneven frames, one that is within `snap` periods is taken as it is."""
        return periods if self.even else self.position_at(periods * self.period_us, snap * self.period_us)

    def position_at(self, elapsed_us: float, snap_us: float) -> float:
        """The inverse of `elapsed_us`."""
        if len(self._elapsed) == 1:
            return elapsed_us / self.period_us
        within = min(max(elapsed_us, 0), self._elapsed[-1])
        index = min(int(np.searchsorted(self._elapsed, within, "right")) - 1, len(self._elapsed) - 2)
        start, end = self._elapsed[index : index + 2]
        position = float(index + (within - start) / (end - start) + (elapsed_us - within) / self.period_us)
        nearest = min(max(round(position), 0), len(self._elapsed) - 1)
        return float(nearest) if abs(self._elapsed[nearest] - elapsed_us) < snap_us else position

    def elapsed_us(self, position: float) -> float:
        """The time from the first frame to a position, which may lie outside the frames."""
        within = min(max(position, 0), len(self._elapsed) - 1)
        start, end = self._elapsed[math.floor(within)], self._elapsed[math.ceil(within)]
        return float(start + (end - start) * (within % 1) + (position - within) * self.period_us)


@dataclass(frozen=True)
class Positions(Sequence[float]):
    """Increasing positions, worked out when asked for, since a job may have billions."""

    position: Callable[[int], float]
    steps: range
    input_count: int

    def __len__(self) -> int:
        return len(self.steps)

    @overload
    def __getitem__(self, index: int) -> float: ...
    @overload
    def __getitem__(self, index: slice) -> "Positions": ...
    def __getitem__(self, index: int | slice) -> "float | Positions":
        if isinstance(index, slice):
            return replace(self, steps=self.steps[index])
        return self.position(self.steps[index])

    def belonging_to(self, frames: range) -> range:
        """Which of these a range of input frames accounts for. Neighbouring ranges share none and skip none."""
        unled = replace(self, steps=range(len(self)))
        stop = len(self) if frames.stop == self.input_count else bisect_left(unled, frames.stop)
        part = range(bisect_left(unled, frames.start) if frames.start else 0, stop)
        if not part:
            raise EvinterpError("no output frame falls between --start and --end; widen the range")
        return part

    def runs(self, part: range, longest_step: float) -> Iterator[range]:
        """`part`, split wherever the next position is further on than `longest_step`."""
        first = index = part.start
        while index < part.stop:
            beyond = bisect_right(self, self[index] + longest_step, index, part.stop)
            if beyond == part.stop or beyond == index + 1:
                yield range(first, beyond)
                first = index = beyond
            else:
                index = beyond - 1
