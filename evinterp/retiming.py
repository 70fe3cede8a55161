"""What the user asks of time: a factor, a speed, a ramp of speeds or a list of moments."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, is_path
from evinterp.moments import read_moments
from evinterp.timeline import LARGEST_FACTOR, Number, parse_number, parse_rate, parse_time

SLOWEST, FASTEST = 0.001, 1000

Speed = Number | Sequence[tuple[Number, Number]]
Times = PathLike | Sequence[Number] | np.ndarray


@dataclass(frozen=True)
class Ramp:
    """Speeds at input times, linear between them and held outside. Both clocks are in seconds, and meet at 0."""

    times: tuple[float, ...]  # increasing from 0
    speeds: tuple[float, ...]

    @cached_property
    def _output_times(self) -> list[float]:
        lengths = (self._played(knot, end - start) for knot, (start, end) in enumerate(pairwise(self.times)))
        return list(accumulate(lengths, initial=0.0))

    def _slope(self, knot: int, elapsed: float) -> float:
        if elapsed < 0 or knot == len(self.times) - 1:
            return 0
        return (self.speeds[knot + 1] - self.speeds[knot]) / (self.times[knot + 1] - self.times[knot])

    def _played(self, knot: int, elapsed: float) -> float:
        """The integral of 1 / speed from a knot on."""
        speed, slope = self.speeds[knot], self._slope(knot, elapsed)
        return math.log1p(slope * elapsed / speed) / slope if slope else elapsed / speed

    def output_time(self, input_time: float) -> float:
        knot = max(bisect_right(self.times, input_time) - 1, 0)
        return self._output_times[knot] + self._played(knot, input_time - self.times[knot])

    def input_time(self, output_time: float) -> float:
        knot = max(bisect_right(self._output_times, output_time) - 1, 0)
        played = output_time - self._output_times[knot]
        speed, slope = self.speeds[knot], self._slope(knot, played)
        return self.times[knot] + speed * (math.expm1(slope * played) / slope if slope else played)


def parse_speed(value: Speed) -> Fraction | Ramp:
    """From 0.25, from `0:1,1:02.5:0.1`, or from pairs of a time and a speed."""
    knots: Sequence[tuple[Number, Number]]
    if isinstance(value, str) and ":" in value:
        knots = [(time, speed) for time, _, speed in (knot.rpartition(":") for knot in value.split(","))]
    elif isinstance(value, list | tuple | np.ndarray):
        knots = list(value)
    else:
        return parse_number("--speed", str(value), SLOWEST, FASTEST)
    if np.asarray(knots, object).shape[1:] != (2,) or any(time == "" for time, _ in knots):
        raise EvinterpError("--speed: a ramp needs a time and a speed for each point; write it as 0:1,1.2:1,1.4:0.1")
    times = [parse_time("--speed", time) for time, _ in knots]
    speeds = [parse_number("--speed", speed, SLOWEST, FASTEST) for _, speed in knots]
    for earlier, later in pairwise(times):
        if later - earlier < 1e-6:
            raise EvinterpError(f"--speed: the time {later:g} is not later than {earlier:g}; list the points in order")
    if len(set(speeds)) == 1:
        return speeds[0]
    if times[0] > 0:
        times, speeds = [0, *times], [speeds[0], *speeds]
    return Ramp(tuple(times), tuple(map(float, speeds)))


def parse_moments(given: Times) -> tuple[float, ...]:
    if is_path(given):
        name, listed = str(given), read_moments(Path(given))
    else:
        name, listed = "at", np.atleast_1d(np.asarray(given, object)).tolist()
    times = tuple(parse_time(f"{name}: the time", time, signed=True) for time in listed)
    if not times:
        raise EvinterpError(f"{name}: no times; list at least one")
    for earlier, later in pairwise(times):
        if later <= earlier:
            raise EvinterpError(f"{name}: the time {later:g} is not later than {earlier:g}; list the times in order")
    return times


@dataclass(frozen=True)
class Timing:
    """One of `factor`, `speed` and `at`, and the rate to play at if it is not the input's."""

    factor: Fraction | None = None
    speed: Fraction | Ramp | None = None
    at: tuple[float, ...] | None = None
    fps: Fraction | None = None

    @classmethod
    def checked(
        cls, factor: Number | None, speed: Speed | None, at: Times | None, fps: Number | None, usual_factor: int
    ) -> "Timing":
        given = [name for name, value in (("--factor", factor), ("--speed", speed), ("--at", at)) if value is not None]
        if len(given) > 1:
            raise EvinterpError(f"{' and '.join(given)} each say which frames to draw; pass only one")
        factor = factor if given else usual_factor
        return cls(
            None if factor is None else parse_number("--factor", factor, 1, LARGEST_FACTOR),
            None if speed is None else parse_speed(speed),
            None if at is None else parse_moments(at),
            None if fps is None else parse_rate("--fps", fps),
        )
