"""`slowmo` and `deblur`, from files to a file or to a stream of arrays."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from evinterp.files import PathLike
from evinterp.inference.jobs import Job, Networks, Shutter, deblur_job, slowmo_job
from evinterp.inference.prefetch import prefetch
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.timeline import HIGHEST_RATE, LARGEST_FACTOR, Timeline, parse_number, parse_rate
from evinterp.video.sound import Sound
from evinterp.video.writer import Destination

Number = float | str | Fraction
Weights = PathLike | Sequence[PathLike]
Progress = Callable[[int, int], None]  # frames done, and in all
EXTRAPOLATION_FACTOR = 7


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


class _Plan:
    """A job's options, checked."""

    def __init__(
        self,
        inputs: Inputs,
        factor: Number,
        extrapolate: bool,
        cuts: bool,
        weights: Weights,
        device: str,
        shutter: Shutter | None,
    ) -> None:
        self.started = time.monotonic()
        inputs.check()
        self.inputs, self.extrapolate, self.cuts, self.shutter = inputs, extrapolate, cuts, shutter
        self.factor, self.networks = parse_number("--factor", factor, 1, LARGEST_FACTOR), Networks(weights, device)

    def job(self) -> Job:
        recording = open_recording(self.inputs)
        factor = self.factor / recording.frames.fields  # --factor counts stored frames
        if self.shutter is None:
            return slowmo_job(recording, self.networks, factor, self.extrapolate, self.cuts)
        return deblur_job(recording, self.networks, factor, self.shutter, self.extrapolate, self.cuts)

    def write(
        self,
        output: PathLike | None,
        fps: Number | None,
        overwrite: bool,
        codec: str | None,
        crf: int | None,
        audio: bool,
        progress: Progress | None,
    ) -> Summary:
        stem = f"{self.inputs.stem}-{'sharp' if self.shutter else 'slowmo'}"
        destination = Destination.plan(output, stem, [*self.inputs.paths, *self.networks.files], overwrite, codec, crf)
        rate = None if fps is None else parse_rate("--fps", fps)
        job = self.job()
        recording = job.engine.recording
        recording.protect_from(destination.output)
        playback = recording.playback
        own_rate = Timeline(playback.times_us, playback.rate).rate if playback.timed else recording.timeline.rate
        rate = rate or min(own_rate / playback.fields, Fraction(HIGHEST_RATE))
        lead = int(job.factor / 2) / job.factor / own_rate if self.shutter and self.extrapolate else 0
        start_s, tempo = playback.times_us[0] / 1e6 - lead, float(rate / own_rate / job.factor)
        with closing(prefetch(job.frames, 2)) as frames:
            count, encoding, notes = destination.write(
                _reported(frames, job.count, progress),
                rate,
                playback.display,
                Sound(playback.sound, start_s, tempo) if audio and playback.sound else None,
            )
        seconds = time.monotonic() - self.started
        return Summary(
            destination.path,
            count,
            rate,
            encoding,
            job.mode(),
            str(self.networks.device),
            seconds,
            job.all_notes() + notes,
        )


def _reported(frames: Iterator[np.ndarray], count: int, progress: Progress | None) -> Iterator[np.ndarray]:
    for done, frame in enumerate(frames, 1):
        yield frame
        if progress:
            progress(done, count)


def slowmo(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    output: PathLike | None = None,
    *,
    factor: Number = 8,
    fps: Number | None = None,
    extrapolate: bool = False,
    cuts: bool = True,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    weights: Weights = (),
    device: str = "auto",
    progress: Progress | None = None,
    **inputs: Any,
) -> Summary:
    """Writes slow motion. `inputs` are the further fields of `Inputs`: timestamps, calibration, start and so on."""
    plan = _Plan(Inputs(frames, events, **inputs), factor, extrapolate, cuts, weights, device, None)
    return plan.write(output, fps, overwrite, codec, crf, audio, progress)


def slowmo_frames(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    *,
    factor: Number = 8,
    extrapolate: bool = False,
    cuts: bool = True,
    weights: Weights = (),
    device: str = "auto",
    **inputs: Any,
) -> Iterator[np.ndarray]:
    """The frames that `slowmo` would write: [height, width, 3 (RGB) or 1], uint8 or uint16 as the input is."""
    return map(
        np.copy, _Plan(Inputs(frames, events, **inputs), factor, extrapolate, cuts, weights, device, None).job().frames
    )


def _deblur_factor(factor: Number | None, extrapolate: bool) -> Number:
    return factor if factor is not None else EXTRAPOLATION_FACTOR if extrapolate else 1


def deblur(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    output: PathLike | None = None,
    *,
    factor: Number | None = None,
    fps: Number | None = None,
    extrapolate: bool = False,
    shutter: float | None = None,
    exposure: float | None = None,
    cuts: bool = True,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    weights: Weights = (),
    device: str = "auto",
    progress: Progress | None = None,
    **inputs: Any,
) -> Summary:
    """Writes sharp frames. `shutter` is in degrees and `exposure` in milliseconds; the rest is as for `slowmo`."""
    plan = _Plan(
        Inputs(frames, events, **inputs),
        _deblur_factor(factor, extrapolate),
        extrapolate,
        cuts,
        weights,
        device,
        Shutter(shutter, exposure),
    )
    return plan.write(output, fps, overwrite, codec, crf, audio, progress)


def deblur_frames(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    *,
    factor: Number | None = None,
    extrapolate: bool = False,
    shutter: float | None = None,
    exposure: float | None = None,
    cuts: bool = True,
    weights: Weights = (),
    device: str = "auto",
    **inputs: Any,
) -> Iterator[np.ndarray]:
    """The frames that `deblur` would write, as `slowmo_frames` gives them."""
    plan = _Plan(
        Inputs(frames, events, **inputs),
        _deblur_factor(factor, extrapolate),
        extrapolate,
        cuts,
        weights,
        device,
        Shutter(shutter, exposure),
    )
    return map(np.copy, plan.job().frames)
