"""Runs one take's job, into a file or as a stream of arrays."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evinterp.api.fingerprint import fingerprint
from evinterp.api.processes import Processes
from evinterp.api.request import Request
from evinterp.api.segmenting import Progress, SegmentedRun, needs_segments, reported
from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike
from evinterp.inference.devices import reporting_memory
from evinterp.inference.jobs import Job
from evinterp.inference.schedule import Schedule
from evinterp.moments import write_moments
from evinterp.video.sound import Sound
from evinterp.video.tracks import Kept
from evinterp.video.writer import Destination


@dataclass(frozen=True)
class Summary:
    output: Path
    frames: int
    fps: Fraction
    encoding: str
    mode: str
    device: str
    seconds: float
    notes: list[str]
    speed: float | None  # against the input's; a ramp's mean; None for listed times
    times: np.ndarray = field(repr=False, compare=False)  # of each frame, in seconds on the video's clock
    event_times_us: np.ndarray | None = field(repr=False, compare=False)  # on the events' clock


@dataclass(frozen=True)
class Writing:
    """The user's word on the output."""

    output: PathLike | None
    save_times: PathLike | None
    overwrite: bool
    resume: bool
    codec: str | None
    crf: int | None
    audio: bool


class FrameStream(Iterator[np.ndarray]):
    """Frames that are drawn as they are read. Their times are known beforehand."""

    def __init__(self, job: Job) -> None:
        self._schedule, self._images = job.schedule, job.images()

    def __next__(self) -> np.ndarray:
        return np.copy(next(self._images))  # unchanged frames are still in use by later ones

    @property
    def times(self) -> np.ndarray:
        return self._schedule.times

    @property
    def event_times_us(self) -> np.ndarray | None:
        return self._schedule.event_times_us


@reporting_memory()
def stream(request: Request) -> FrameStream:
    return FrameStream(request.job(*request.open()))


class _Prepared(NamedTuple):
    destination: Destination
    time_list: Output | None
    job: Job
    sound: Sound | Kept | None


@reporting_memory()
def _prepare(request: Request, writing: Writing) -> _Prepared:
    request.inputs.check()
    destination = Destination.plan(
        writing.output, request.stem, request.paths, writing.overwrite, writing.codec, writing.crf
    )
    time_list = _time_list(writing, request, destination)
    recording, shown = request.open()
    recording.protect_from(destination.output, *filter(None, [time_list]))
    job = request.job(recording, shown)
    return _Prepared(destination, time_list, job, _sound(job.schedule, shown, writing.audio))


def write_take(request: Request, writing: Writing, progress: Progress | None, processes: Processes) -> Summary:
    started, prepared = time.monotonic(), list[_Prepared]()
    processes.each(lambda: prepared.append(_prepare(request, writing)))  # a job cannot be sent to the others
    ((destination, time_list, job, sound),) = prepared
    schedule = job.schedule
    if needs_segments(job, destination, processes):
        run = SegmentedRun(job, destination, sound, processes)
        count, encoding, notes = run.write(fingerprint(request, job.recording, destination), writing.resume, progress)
    else:
        images = reported(job.images(), len(schedule), progress)
        count, encoding, notes = destination.write(images, schedule.rate, job.recording.playback.display, sound)
    if time_list:
        processes.first(partial(_save_times, time_list, schedule))
    return Summary(
        destination.path,
        count,
        schedule.rate,
        encoding,
        job.mode(),
        str(request.networks.device),
        time.monotonic() - started,
        job.all_notes() + notes,
        schedule.speed,
        schedule.times,
        schedule.event_times_us,
    )


def _save_times(output: Output, schedule: Schedule) -> None:
    with output.staged() as draft:
        write_moments(draft, schedule.times, schedule.event_times_us)


def _time_list(writing: Writing, request: Request, destination: Destination) -> Output | None:
    if writing.save_times is None:
        return None
    path = Path(writing.save_times)
    if os.path.realpath(path) == os.path.realpath(destination.path):
        raise EvinterpError(f"{path}: named by both --output and --save-times; give the times a name such as times.csv")
    return Output(path, request.paths, writing.overwrite, option="--save-times")


def _sound(schedule: Schedule, shown: range, wanted: bool) -> Sound | Kept | None:
    """What goes into the file beside the pictures."""
    recording, input_time, speed = schedule.recording, schedule.input_time, schedule.speed
    playback, timeline = recording.playback, recording.timeline
    if input_time is None or speed is None or playback.original is None:
        return None
    # Counted from the first frame shown, since the events' clock and the file's may part over a long take.
    shown_s = timeline.elapsed_us(shown.start) / timeline.period_us / recording.clock.rate
    first_s = input_time(0)
    start_s = float(playback.times_us[shown.start] / 1e6 + first_s - shown_s)
    if schedule.factor and speed == 1:
        return Kept(playback.original, start_s, float(len(schedule) / schedule.rate), wanted)
    if not wanted or playback.sound is None:
        return None
    return Sound(playback.sound, start_s, lambda seconds: input_time(seconds) - first_s)
