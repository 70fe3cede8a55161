"""Slow-motion and deblurring jobs: which frames to draw, and what to say about them."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import starmap

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.inference.devices import reporting_memory
from evinterp.inference.exposures import Lengths
from evinterp.inference.finishing import finished
from evinterp.inference.frame import Frame
from evinterp.inference.grain import ADD_GRAIN
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import blurred_exposures, restored, sharp_motion, slow_motion
from evinterp.inference.runtime import Runtime
from evinterp.inference.schedule import Schedule
from evinterp.inference.sharpness import EVEN_SHARPNESS
from evinterp.inference.shutter import EstimatedLengths
from evinterp.recording.recording import Recording
from evinterp.retiming import Timing
from evinterp.timeline import parse_number

LONGEST_STEP = 8  # in input frames; over more, starting the stages anew is quicker than passing the frames through
LONG_EXPOSURE = 0.4  # of the period
LONG_EXPOSURE_US = 8000  # below this, blur is slight however much of the period it is
STEADY_EXPOSURE = 1.15  # exposures within this ratio are reported as one


@dataclass(frozen=True)
class Drawing:
    """The options that `slowmo` and `deblur` share."""

    timing: Timing
    extrapolate: bool = False
    cuts: bool = True
    grain: bool = True


@dataclass(frozen=True)
class Shutter:
    """The user's word on the exposure, if any."""

    degrees: float | None = None
    milliseconds: float | None = None

    def __post_init__(self) -> None:
        if self.degrees is not None and self.milliseconds is not None:
            raise EvinterpError("--shutter and --exposure say the same thing; pass only one")
        for option, value, highest in ("--shutter", self.degrees, 360), ("--exposure", self.milliseconds, 60_000):
            if value is not None:
                parse_number(option, value, 0, highest)

    def lengths(self, recording: Recording, networks: Networks, cuts: bool = True) -> Lengths:
        frames, period = recording.frames, recording.timeline.period_us
        if self.milliseconds is not None:
            if len(frames) > 1 and self.milliseconds * 1e3 > 1.02 * period:
                raise EvinterpError(
                    f"--exposure {self.milliseconds:g}: longer than the {period / 1e3:.1f} ms between frames; "
                    "check it, or pass --capture-fps"
                )
            return np.full(len(frames), self.milliseconds * 1e3)
        if self.degrees is not None:
            return np.full(len(frames), self.degrees / 360 * period)
        if frames.exposures_us is not None:
            return frames.exposures_us.astype(np.float64)
        return EstimatedLengths(recording, networks.shutter_reader, cuts and not recording.events)

    def note(self, recording: Recording, lengths_us: Collection[float]) -> str:
        """Says how long some exposures were taken to be, and where that came from."""
        if self != Shutter():
            origin = "as given"
        elif recording.frames.exposures_us is not None:
            origin = "from the file"
        else:
            origin = (
                "estimated from the blur"
                if any(lengths_us)
                else "as no motion blur was found; --shutter overrides this"
            )
        least, most = min(lengths_us), max(lengths_us)
        shown = [least, most] if most > STEADY_EXPOSURE * least else [(least + most) / 2]
        times = " to ".join(f"{each / 1e3:.1f}" for each in shown)
        angles = " to ".join(f"{each / recording.timeline.period_us * 360:.0f}°" for each in shown)
        return f"exposure {times} ms{f' ({angles} shutter)' * (len(recording.frames) > 1)}, {origin}"


@dataclass
class Tally:
    """What the frames that were read so far met. Pairs are known by their first frame."""

    drawn: set[int] = field(default_factory=set)
    with_events: set[int] = field(default_factory=set)
    cuts: set[int] = field(default_factory=set)  # the first frame of each new scene
    repeats: set[int] = field(default_factory=set)
    exposures_us: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, parts: list["Tally"]) -> "Tally":
        return cls(**{name: set[int]().union(*(vars(part)[name] for part in parts)) for name in vars(cls())})

    def update(self, other: "Tally") -> None:
        for name, numbers in vars(other).items():
            vars(self)[name] |= numbers

    def add(self, frame: Frame) -> None:
        nearest = min(frame.keys, key=lambda key: abs(key.index - frame.position), default=frame)
        if nearest.restoration:
            self.exposures_us.add(round(nearest.restoration.length_us))
        if len(frame.keys) == 2:
            start, end = frame.keys
            self.repeats.update(range(start.index + 1, end.index))
            if start.cut_after:
                self.cuts.add(end.index)
            elif start.index < frame.position < end.index:
                self.drawn.add(start.index)
                if frame.used_events:
                    self.with_events.add(start.index)


@dataclass
class Job:
    """`images` runs the networks as it is read; `mode` and `all_notes` are final after that."""

    schedule: Schedule
    draw: Callable[[range], Iterator[Frame]]  # a stretch of the schedule's positions
    runtime: Runtime
    grain: bool
    notes: list[str]
    exposures_with_events: tuple[int, int] | None = None  # and in all, where frames are restored
    shutter: Shutter = Shutter()
    present: Callable[[Frame, np.ndarray], np.ndarray] = lambda frame, image: image  # what to give for each frame
    tally: Tally = field(default_factory=Tally)

    @property
    def recording(self) -> Recording:
        return self.schedule.recording

    def images(self, wanted: slice = slice(None)) -> Iterator[np.ndarray]:
        """Any stretch of the output has the frames that the whole has there."""
        pixels, adjustments = math.prod(self.recording.frames.size), (EVEN_SHARPNESS, ADD_GRAIN) if self.grain else ()

        def shown() -> Iterator[tuple[np.ndarray, Tally]]:
            for run in self.schedule.positions.runs(self.schedule.part[wanted], LONGEST_STEP):
                with reporting_memory():
                    frames = self.draw(run)
                yield from starmap(show, finished(frames, adjustments, self.runtime, pixels))

        def show(frame: Frame, image: np.ndarray) -> tuple[np.ndarray, Tally]:
            tally = Tally()
            tally.add(frame)
            return self.present(frame, image), tally

        for image, tally in self.runtime.ahead(shown(), pixels):
            self.tally.update(tally)
            yield image

    def mode(self) -> str:
        used, total = self.exposures_with_events or (len(self.tally.with_events), len(self.tally.drawn))
        if not used:
            return "frames only"
        unit = "frames" if self.exposures_with_events else "frame pairs"
        return "frames and events" + (f" (events for {used} of {total} {unit})" if used < total else "")

    def all_notes(self) -> list[str]:
        cuts, notes = sorted(self.tally.cuts), [*self.recording.notes, *self.notes]
        if self.tally.exposures_us:
            notes.append(self.shutter.note(self.recording, self.tally.exposures_us))
        if cuts:
            notes.append(f"scene cuts before frames {', '.join(map(str, cuts[:20]))}{', ...' * (len(cuts) > 20)}")
        if self.tally.repeats:
            notes.append(f"{len(self.tally.repeats)} repeated frames replaced by the motion that they hid")
        return notes


def slowmo_job(recording: Recording, shown: range, networks: Networks, drawing: Drawing) -> Job:
    """The output frames that belong to the `shown` input frames."""
    schedule, notes = Schedule.of(recording, shown, drawing.timing, through_last_period=True), list(networks.notes)
    exposures = recording.frames.exposures_us
    usual = 0 if exposures is None else np.median(exposures)
    if usual > max(LONG_EXPOSURE * recording.timeline.period_us, LONG_EXPOSURE_US):
        option = f" --factor {drawing.timing.factor}" if drawing.timing.factor else ""
        notes.append(
            f"exposures last {usual / 1e3:.0f} ms, so motion is blurred; "
            f"`evinterp deblur{option}` gives sharp slow motion"
        )

    def draw(run: range) -> Iterator[Frame]:
        positions = schedule.positions[run.start : run.stop]
        return slow_motion(recording, networks, positions, drawing.extrapolate, drawing.cuts)

    return Job(schedule, draw, networks.runtime, drawing.grain, notes)


def deblur_job(recording: Recording, shown: range, networks: Networks, drawing: Drawing, shutter: Shutter) -> Job:
    if len(recording.frames) == 1 and not recording.events:
        raise EvinterpError(
            f"{recording.frames.path}: a single picture cannot be deblurred, as its motion is found from the frames "
            "around it or from events; pass a video, or add --events"
        )
    schedule = Schedule.of(recording, shown, drawing.timing, drawing.extrapolate, centred=drawing.extrapolate)
    timeline, positions, factor = recording.timeline, schedule.positions, schedule.factor
    exposures = blurred_exposures(recording, shutter.lengths(recording, networks, drawing.cuts), networks)

    def draw(run: range) -> Iterator[Frame]:
        if factor == 1 and timeline.even:
            return restored(exposures, networks, run, drawing.cuts)
        return sharp_motion(exposures, networks, positions[run.start : run.stop], drawing.cuts)

    with_events = exposures.count_with_events(shown), len(shown)
    return Job(schedule, draw, networks.runtime, drawing.grain, list(networks.notes), with_events, shutter)
