"""Which moment of a recording each output frame shows, and how fast the result plays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.recording.recording import Recording
from evinterp.retiming import Ramp, Timing
from evinterp.timeline import HIGHEST_RATE, LARGEST_FACTOR, Positions

_STAMP_ROUNDING_US = 1  # a time this close to an input frame's is that frame


@dataclass(frozen=True)
class Schedule:
    """`positions` are those of the whole recording, so that ranges join. The output is a `part` of them."""

    recording: Recording
    positions: Positions
    part: range
    rate: Fraction
    factor: Fraction | None = None  # output frames in a period, where they are evenly spaced
    # Seconds into the input at a time of the output; None for listed times, which do not play in any tempo.
    input_time: Callable[[float], float] | None = None

    @classmethod
    def of(
        cls, recording: Recording, shown: range, timing: Timing, through_last_period: bool, centred: bool = False
    ) -> "Schedule":
        """The last two apply to a factor. With `centred`, each input frame is in the middle of its output frames."""
        own_rate, fields, timeline = recording.clock.rate, recording.frames.fields, recording.timeline
        rate = timing.fps or min(own_rate / fields, Fraction(HIGHEST_RATE))
        if timing.at is not None:
            positions = _listed(recording, timing.at)
            return cls(recording, positions, positions.belonging_to(shown), rate)
        if timing.speed is not None:
            slowest = min(timing.speed.speeds) if isinstance(timing.speed, Ramp) else timing.speed
            if rate / slowest > LARGEST_FACTOR * own_rate / fields * 1.000001:
                raise EvinterpError(
                    f"--speed {float(slowest):g} at {float(rate):g} fps needs over {LARGEST_FACTOR} frames for each "
                    "input frame; raise the speed or lower --fps"
                )
        if isinstance(timing.speed, Ramp):
            return cls._ramped(recording, shown, timing.speed, rate)
        if timing.speed is not None:
            factor, lead, through_last_period = rate / timing.speed / own_rate, 0, True
        else:
            assert timing.factor
            factor = timing.factor / fields  # it counts stored frames, each of which may be read as two fields
            lead = int(factor / 2) * centred
        positions = timeline.positions(factor, timeline.count(factor, through_last_period), lead)
        part = positions.belonging_to(shown)
        start, speed = float((part.start - lead) / factor / own_rate), float(rate / own_rate / factor)
        return cls(recording, positions, part, rate, factor, lambda seconds: start + seconds * speed)

    @classmethod
    def _ramped(cls, recording: Recording, shown: range, ramp: Ramp, rate: Fraction) -> "Schedule":
        timeline, own_rate, origin = recording.timeline, recording.clock.rate, recording.start_s
        first, end = (ramp.output_time(origin + float(periods / own_rate)) for periods in (0, timeline.last + 1))

        def input_time(seconds: float) -> float:
            return ramp.input_time(first + seconds) - origin

        def position(step: int) -> float:
            # Rounding lets a stretch at a whole factor land on the input frames themselves.
            return timeline.position_after(round(input_time(float(step / rate)) * own_rate, 7), 0.25 / LARGEST_FACTOR)

        positions = Positions(position, range(max(math.ceil((end - first) * rate - 1e-6), 1)), len(recording.frames))
        part = positions.belonging_to(shown)
        return cls(recording, positions, part, rate, None, lambda seconds: input_time(part.start / rate + seconds))

    def __len__(self) -> int:
        return len(self.part)

    @property
    def speed(self) -> float | None:
        """Against the input's; a ramp's mean."""
        seconds = float(len(self) / self.rate)
        return round((self.input_time(seconds) - self.input_time(0)) / seconds, 9) if self.input_time else None

    @property
    def shown(self) -> Positions:
        return self.positions[self.part.start : self.part.stop]

    @cached_property
    def times(self) -> np.ndarray:
        """Seconds on the video's clock."""
        return self.recording.start_s + np.fromiter(map(self.recording.clock.elapsed_us, self.shown), float) / 1e6

    @cached_property
    def event_times_us(self) -> np.ndarray | None:
        if self.recording.events is None:
            return None
        elapsed = np.fromiter(map(self.recording.timeline.elapsed_us, self.shown), float)
        return self.recording.frames.times_us[0] + np.rint(elapsed).astype(np.int64)


def _listed(recording: Recording, times: tuple[float, ...]) -> Positions:
    clock, count = recording.clock, len(recording.frames)
    earliest, latest = (recording.start_s + clock.elapsed_us(position) / 1e6 for position in (-0.5, count))
    for time in times[0], times[-1]:
        if not earliest - 1e-6 <= time <= latest + 1e-6:
            raise EvinterpError(
                f"--at: {time:g} s is outside {recording.frames.path}, which runs from {recording.start_s:g} to "
                f"{latest:g} s; give seconds from its first frame"
            )

    def position(step: int) -> float:
        return clock.position_at((times[step] - recording.start_s) * 1e6, _STAMP_ROUNDING_US)

    return Positions(position, range(len(times)), count)
