"""`deblur`: sharp frames from motion-blurred video, with or without events."""

from collections.abc import Iterator
from functools import partial
from typing import Unpack

import numpy as np

from evinterp.api.rendering import Progress, Summary, Writing, stream, write
from evinterp.files import PathLike
from evinterp.inference.jobs import Drawing, Shutter, deblur_job
from evinterp.inference.networks import Weights
from evinterp.recording.inputs import InputOptions, Inputs
from evinterp.timeline import Number

EXTRAPOLATION_FACTOR = 7


def _factor(factor: Number | None, extrapolate: bool) -> Number:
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
    grain: bool = True,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    weights: Weights = (),
    device: str = "auto",
    progress: Progress | None = None,
    **inputs: Unpack[InputOptions],
) -> Summary:
    """Writes sharp frames. `shutter` is in degrees and `exposure` in milliseconds; the rest is as for `slowmo`."""
    drawing = Drawing.checked(_factor(factor, extrapolate), extrapolate, cuts, grain)
    job = partial(deblur_job, drawing=drawing, shutter=Shutter(shutter, exposure))
    writing = Writing(output, "sharp", overwrite, fps, codec, crf, audio)
    return write(job, Inputs(frames, events, **inputs), weights, device, writing, progress)


def deblur_frames(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    *,
    factor: Number | None = None,
    extrapolate: bool = False,
    shutter: float | None = None,
    exposure: float | None = None,
    cuts: bool = True,
    grain: bool = True,
    weights: Weights = (),
    device: str = "auto",
    **inputs: Unpack[InputOptions],
) -> Iterator[np.ndarray]:
    """The frames that `deblur` would write, as `slowmo_frames` gives them."""
    drawing = Drawing.checked(_factor(factor, extrapolate), extrapolate, cuts, grain)
    job = partial(deblur_job, drawing=drawing, shutter=Shutter(shutter, exposure))
    return stream(job, Inputs(frames, events, **inputs), weights, device)
