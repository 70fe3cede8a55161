"""What `slowmo` and `deblur` share: from files to a file, or to a stream of arrays."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from evinterp.files import PathLike
from evinterp.inference.devices import reporting_memory
from evinterp.inference.jobs import Job
from evinterp.inference.networks import Networks, Weights
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_with_range
from evinterp.recording.recording import Recording
from evinterp.timeline import HIGHEST_RATE, Number, Timeline, parse_rate
from evinterp.video.sound import Sound
from evinterp.video.writer import Destination

Progress = Callable[[int, int], None]  # frames done, and in all
MakeJob = Callable[[Recording, range, Networks], Job]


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


@dataclass(frozen=True)
class Writing:
    """The user's word on the output."""

    output: PathLike | None
    label: str  # ends the default name
    overwrite: bool
    fps: Number | None
    codec: str | None
    crf: int | None
    audio: bool


@reporting_memory()
def stream(make_job: MakeJob, inputs: Inputs, weights: Weights, device: str) -> Iterator[np.ndarray]:
    inputs.check()
    networks = Networks(weights, device)
    # Unchanged frames are still in use by later ones, and the caller may write to them.
    return map(np.copy, make_job(*open_with_range(inputs), networks).images())


@reporting_memory()
def write(
    make_job: MakeJob, inputs: Inputs, weights: Weights, device: str, writing: Writing, progress: Progress | None
) -> Summary:
    started = time.monotonic()
    inputs.check()
    networks, stem = Networks(weights, device), f"{inputs.stem}-{writing.label}"
    read = [*inputs.paths, *networks.files]
    destination = Destination.plan(writing.output, stem, read, writing.overwrite, writing.codec, writing.crf)
    rate = None if writing.fps is None else parse_rate("--fps", writing.fps)
    recording, shown = open_with_range(inputs)
    recording.protect_from(destination.output)
    job, playback, timeline = make_job(recording, shown, networks), recording.playback, recording.timeline
    own_rate = Timeline(playback.times_us, playback.rate).rate if playback.timed else timeline.rate
    rate = rate or min(own_rate / playback.fields, Fraction(HIGHEST_RATE))
    sound = None
    if writing.audio and playback.sound:
        delay = (job.start - timeline.elapsed_us(shown.start) / timeline.period_us) / own_rate
        sound = Sound(playback.sound, playback.times_us[shown.start] / 1e6 + delay, float(rate / own_rate / job.factor))
    count, encoding, notes = destination.write(
        _reported(job.images(), job.count, progress), rate, playback.display, sound
    )
    seconds, notes = time.monotonic() - started, job.all_notes() + notes
    return Summary(destination.path, count, rate, encoding, job.mode(), str(networks.device), seconds, notes)


def _reported(frames: Iterator[np.ndarray], count: int, progress: Progress | None) -> Iterator[np.ndarray]:
    for done, frame in enumerate(frames, 1):
        yield frame
        if progress:
            progress(done, count)
