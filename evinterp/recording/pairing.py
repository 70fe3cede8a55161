"""Puts frames and events on one clock and one grid, from what is stated and from the content."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from evinterp.alignment.calibration import Calibration
from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry
from evinterp.alignment.refinement import Fit
from evinterp.alignment.signals import VideoSignal, scaling, shrunk
from evinterp.alignment.solver import Solver, Unaligned
from evinterp.errors import EvinterpError
from evinterp.events.stream import EventStream
from evinterp.media import Frames
from evinterp.recording.inputs import HIGHEST_CAPTURE_RATE, Inputs
from evinterp.recording.recording import Recording
from evinterp.timeline import Timeline, parse_rate
from evinterp.timestamps import describe_span


@dataclass(frozen=True)
class Take:
    """A whole recording, with how it was aligned if it has events."""

    recording: Recording
    calibration: Calibration | None = None
    fit: Fit | None = None


def video_times(inputs: Inputs, frames: Frames) -> np.ndarray:
    """Real time since the first frame. Even stamps are made exact, as containers round them."""
    timeline = Timeline(frames.times_us, frames.rate)
    exact = timeline.even and frames.rate
    times = np.arange(len(frames)) * timeline.period_us if exact else frames.times_us - frames.times_us[0]
    if inputs.capture_fps is not None:
        times = times * float(
            timeline.rate / frames.fields / parse_rate("--capture-fps", inputs.capture_fps, HIGHEST_CAPTURE_RATE)
        )
    return np.rint(times).astype(np.int64)


def _is_export(video: Frames, own: Frames) -> bool:
    """Whether a video holds the same pictures as the event file's own frames."""
    if len(video) != len(own) or video.size != own.size:
        return False
    first, second = (shrunk(next(frames.read(0, 1)).mean(2, dtype=np.float32), 64).ravel() for frames in (video, own))
    return bool(min(first.std(), second.std()) < 1 or np.corrcoef(first, second)[0, 1] > 0.9)


class Pairing:
    """Decides what is known about frames and events, and has the rest found."""

    def __init__(
        self, inputs: Inputs, frames: Frames, stream: EventStream, saved: Calibration | None, notes: list[str]
    ) -> None:
        self.inputs, self.frames, self.stream, self.saved, self.notes = inputs, frames, stream, saved, notes
        own = stream.source.frames
        self.own = own if own and (own is frames or _is_export(frames, own)) else None
        self.position = stream.source.frame_position if self.own else None
        checksum = zlib.crc32(next(frames.read(0, 1)).tobytes())
        self.identity = f"{len(frames)}-{checksum:08x}-{stream.facts.count}-{stream.facts.span_us[0]}"
        if saved and (saved.frame_size != frames.size or any(np.subtract(stream.facts.size, saved.sensor_size) > 0)):
            sizes = "{}x{} frames and a {}x{} sensor".format(*saved.frame_size[::-1], *saved.sensor_size[::-1])
            raise EvinterpError(
                f"{inputs.calibration}: made for {sizes}, which these are not; run `evinterp align` on these files"
            )

    def take(self, listed: np.ndarray | None, exposures: np.ndarray | None) -> Take:
        times, clock = self._known_times(listed)
        fit = self._fit(times, clock)
        geometry = fit.geometry if fit else self._assumed_geometry()
        clock = fit.clock if fit else clock or Clock(self.stream.facts.span_us[0])
        self._check_overlap(clock.to_events(times))
        exposures = (self.own or self.frames).exposures_us if exposures is None else exposures
        recording = Recording(
            replace(self.frames, times_us=clock.to_events(times), exposures_us=exposures),
            self.frames,
            self.stream,
            geometry,
            self.notes,
            follow_parallax=self.inputs.align and not self._one_sensor(),
        )
        confidence = round(fit.agreement.correlation, 3) if fit else None
        return Take(
            recording,
            Calibration(self.frames.size, self.stream.facts.size, geometry, clock, self.identity, confidence),
            fit,
        )

    def _check_overlap(self, times_us: np.ndarray) -> None:
        exposures = (self.own or self.frames).exposures_us
        # An exposure reaches past its frame's time; where it is unknown, by up to half a period.
        reach = Timeline(times_us, self.frames.rate).period_us if exposures is None else exposures.max()
        first, last = int(times_us[0]), int(times_us[-1])
        if next(self.stream.between(round(first - reach / 2), round(last + reach / 2) + 1), None) is None:
            raise EvinterpError(
                f"{self.stream.path}: no events during the frames of {self.frames.path.name}, which run "
                f"{describe_span(first, last)} while the events run {describe_span(*self.stream.facts.span_us)}; "
                "check that they are one take, and any --offset or --timestamps"
            )

    def _known_times(self, listed: np.ndarray | None) -> tuple[np.ndarray, Clock | None]:
        """Frame times from the first frame, and their place on the events' clock if anything says it."""
        inputs, times = self.inputs, video_times(self.inputs, self.frames)
        if inputs.offset is not None:
            return times, Clock(self.stream.facts.span_us[0] + inputs.offset * 1e6)
        if listed is None and self.own:
            listed = self.own.times_us
            if self.own is not self.frames:
                self.notes.append(f"frame times taken from {self.stream.path.name}")
        if listed is None and inputs.align and (listed := self._trigger_times(times)) is not None:
            self.notes.append(f"frame times taken from {len(listed)} trigger events")
        same_take = self.saved.clock if self.saved and self.saved.take == self.identity else None
        return (times, same_take) if listed is None else (listed - listed[0], same_take or Clock(int(listed[0])))

    def _trigger_times(self, times: np.ndarray) -> np.ndarray | None:
        """The triggers of a channel that has one per frame, spaced as the frames are, at whatever rate."""
        for _, edges in sorted(self.stream.source.triggers.channels.items()):
            triggers = np.unique(np.array(edges, np.int64))
            if len(triggers) == len(times) >= 3:
                ratios = np.diff(triggers) / np.diff(times)
                if ratios.max() < 1.2 * ratios.min():
                    return triggers
        return None

    def _assumed_geometry(self) -> Geometry:
        if self.saved:
            return self.saved.geometry
        if self.position:
            return Geometry(np.array([[1, 0, self.position[0]], [0, 1, self.position[1]], [0, 0, 1]], np.float64))
        (height, width), sensor = self.frames.size, self.stream.facts.size
        unstated = (
            self.stream.source.size is None
            and sensor[0] <= height < 1.1 * sensor[0]
            and sensor[1] <= width < 1.1 * sensor[1]
        )
        return Geometry(
            None if sensor == (height, width) or unstated else scaling(sensor[1] / width, sensor[0] / height)
        )

    def _same_pixels(self) -> bool:
        return self._assumed_geometry().to_sensor is None or (self.position is not None and not self.saved)

    def _one_sensor(self) -> bool:
        return self.own is not None and self.stream.source.one_sensor and self._same_pixels()

    def _fit(self, times: np.ndarray, clock: Clock | None) -> Fit | None:
        """None where the inputs are to be trusted as they are."""
        inputs, assumed = self.inputs, self._assumed_geometry()
        same_pixels, one_sensor = self._same_pixels(), self._one_sensor()
        untouched = inputs.timestamps is None and inputs.offset is None
        stamped = one_sensor and untouched and self.own is not None and self.own.exposures_us is not None
        if (
            not inputs.align
            or stamped
            or (clock and (len(times) < 2 or (self.saved and self.saved.take == self.identity and untouched)))
        ):
            return None
        try:
            if len(times) < 2:
                raise Unaligned("one frame shows no motion")
            solver = Solver(VideoSignal(self.frames, times), self.stream)
            fit = None
            if clock and (self.saved or same_pixels) and clock.shared(solver.video, self.stream):
                remapped = self.stream.facts.pitch is not None  # from a second camera, by someone's calibration
                fit = solver.check(clock, assumed, may_move=not self.saved and (remapped or not one_sensor))
            if fit is None and one_sensor and untouched:
                return None
            fit = fit or self._search(solver, clock)
        except Unaligned as cause:
            if clock:
                self._check_overlap(clock.to_events(times))
            remedy = "check that they are one take, or pass --offset or --timestamps with --calibration or --no-align"
            if not (self.frames.timed or self.own) and inputs.capture_fps is None and inputs.timestamps is None:
                assumption = f"the images were assumed to be {self.frames.rate} fps"
                remedy = f"{assumption}, so give their true rate with --capture-fps, or {remedy}"
            raise EvinterpError(
                f"{self.frames.path} and {self.stream.path} cannot be aligned: {cause}; {remedy}"
            ) from None
        self._report(fit, clock)
        return fit

    def _search(self, solver: Solver, clock: Clock | None) -> Fit:
        geometry = self.saved.geometry if self.saved else None
        try:
            return solver.find(clock, geometry)
        except Unaligned:
            if clock is None:
                raise
            return solver.find(None, geometry)

    def _report(self, fit: Fit, given: Clock | None) -> None:
        if given is None:
            lead = (fit.clock.offset_us - self.stream.facts.span_us[0]) / 1e6
            self.notes.append(
                f"aligned from the content: the first frame is {lead:+.4f} s from the first event (match "
                f"{fit.agreement.correlation:.2f})"
            )
        elif fit.clock != given:
            self.notes.append(
                f"frame times moved by {(fit.clock.offset_us - given.offset_us) / 1e3:+.2f} ms, "
                "where the events fit clearly better"
            )
        if given and not self.saved and not self.position and fit.geometry.to_sensor is not None:
            self.notes.append("the events' place in the picture was found from the content")
