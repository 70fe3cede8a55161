"""Slow-motion and deblurring jobs: which frames to draw, and what to say about them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.inference.exposures import Exposures
from evinterp.inference.frame import Frame
from evinterp.inference.grain import add_grain
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import event_tensors, restored, sharp_motion, slow_motion
from evinterp.inference.pixels import encode
from evinterp.inference.runtime import Runtime
from evinterp.inference.shutter import measure_shutter
from evinterp.models.deblurrer.shutter import ShutterReader
from evinterp.recording.recording import Recording
from evinterp.timeline import LARGEST_FACTOR, Number, parse_number

LONG_EXPOSURE = 0.4  # of the period
LONG_EXPOSURE_US = 8000  # below this, blur is slight however much of the period it is


@dataclass(frozen=True)
class Drawing:
    """The options that `slowmo` and `deblur` share."""

    factor: Fraction
    extrapolate: bool = False
    cuts: bool = True
    grain: bool = True

    @classmethod
    def checked(cls, factor: Number, extrapolate: bool, cuts: bool, grain: bool) -> "Drawing":
        return cls(parse_number("--factor", factor, 1, LARGEST_FACTOR), extrapolate, cuts, grain)

    def factor_for(self, recording: Recording) -> Fraction:
        """`factor` counts stored frames, each of which may be read as two fields."""
        return self.factor / recording.frames.fields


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

    def lengths(self, recording: Recording, networks: Networks, shown: range) -> tuple[np.ndarray, str]:
        """Each frame's exposure in microseconds, and a note that says where that came from.

        An estimate is made from the `shown` frames alone, since other shots may have other exposures.
        """
        frames, period = recording.frames, recording.timeline.period_us
        lengths: np.ndarray | float
        if self.milliseconds is not None:
            lengths, origin = self.milliseconds * 1e3, "as given"
            if len(frames) > 1 and lengths > 1.02 * period:
                raise EvinterpError(
                    f"--exposure {self.milliseconds:g}: longer than the {period / 1e3:.1f} ms between frames; "
                    "check it, or pass --capture-fps"
                )
        elif self.degrees is not None:
            lengths, origin = self.degrees / 360 * period, "as given"
        elif frames.exposures_us is not None:
            lengths, origin = frames.exposures_us, "from the file"
        else:
            lengths = measure_shutter(recording.select(shown), networks.load(ShutterReader)) * period
            origin = "estimated from the blur" if lengths else "as no motion blur was found; --shutter overrides this"
        lengths = np.broadcast_to(lengths, len(frames)).astype(np.float64)
        usual = float(np.median(lengths[shown.start : shown.stop]))
        angle = f" ({usual / period * 360:.0f}° shutter)" if len(frames) > 1 else ""
        return lengths, f"exposure {usual / 1e3:.1f} ms{angle}, {origin}"


@dataclass
class Tally:
    """What the frames that were read so far met. Pairs are known by their first frame."""

    drawn: set[int] = field(default_factory=set)
    with_events: set[int] = field(default_factory=set)
    cuts: set[int] = field(default_factory=set)  # the first frame of each new scene
    repeats: set[int] = field(default_factory=set)

    def add(self, frame: Frame) -> None:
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

    recording: Recording
    frames: Iterator[Frame]
    runtime: Runtime
    count: int
    factor: Fraction
    start: Fraction  # the first frame's time, in periods from the recording's first
    notes: list[str]
    exposures_with_events: tuple[int, int] | None = None  # and in all, where frames are restored
    tally: Tally = field(default_factory=Tally)

    def images(self) -> Iterator[np.ndarray]:
        def finish(frame: Frame) -> np.ndarray:
            self.tally.add(frame)
            return encode(frame, self.runtime)

        return map(finish, self.frames)

    def mode(self) -> str:
        used, total = self.exposures_with_events or (len(self.tally.with_events), len(self.tally.drawn))
        if not used:
            return "frames only"
        unit = "frames" if self.exposures_with_events else "frame pairs"
        return "frames and events" + (f" (events for {used} of {total} {unit})" if used < total else "")

    def all_notes(self) -> list[str]:
        cuts, notes = sorted(self.tally.cuts), [*self.recording.notes, *self.notes]
        if cuts:
            notes.append(f"scene cuts before frames {', '.join(map(str, cuts[:20]))}{', ...' * (len(cuts) > 20)}")
        if self.tally.repeats:
            notes.append(f"{len(self.tally.repeats)} repeated frames replaced by the motion that they hid")
        return notes


def slowmo_job(recording: Recording, shown: range, networks: Networks, drawing: Drawing) -> Job:
    """The output frames that belong to the `shown` input frames."""
    timeline, factor, exposures = recording.timeline, drawing.factor_for(recording), recording.frames.exposures_us
    positions = timeline.positions(factor, timeline.count(factor, through_last_period=True))
    part, notes = positions.belonging_to(shown), list(networks.notes)
    frames = slow_motion(recording, networks, positions[part.start : part.stop], drawing.extrapolate, drawing.cuts)
    frames = add_grain(frames, networks.runtime) if drawing.grain else frames
    usual = 0 if exposures is None else np.median(exposures)
    if usual > max(LONG_EXPOSURE * timeline.period_us, LONG_EXPOSURE_US):
        notes.append(
            f"exposures last {usual / 1e3:.0f} ms, so motion is blurred; "
            f"`evinterp deblur --factor {drawing.factor}` gives sharp slow motion"
        )
    return Job(recording, frames, networks.runtime, len(part), factor, part.start / factor, notes)


def deblur_job(recording: Recording, shown: range, networks: Networks, drawing: Drawing, shutter: Shutter) -> Job:
    timeline, factor, (lengths, note) = (
        recording.timeline,
        drawing.factor_for(recording),
        shutter.lengths(recording, networks, shown),
    )
    exposures = Exposures(recording, lengths, event_tensors(recording, networks))
    lead = int(factor / 2) * drawing.extrapolate
    positions = timeline.positions(factor, timeline.count(factor, through_last_period=drawing.extrapolate), lead)
    part = positions.belonging_to(shown)
    if factor == 1 and timeline.even:
        frames = restored(exposures, networks, shown, drawing.cuts)
    else:
        frames = sharp_motion(exposures, networks, positions, part, float(timeline.period_us / factor), drawing.cuts)
    frames = add_grain(frames, networks.runtime) if drawing.grain else frames
    start, with_events = (part.start - lead) / factor, (exposures.count_with_events(shown), len(shown))
    return Job(recording, frames, networks.runtime, len(part), factor, start, [*networks.notes, note], with_events)
