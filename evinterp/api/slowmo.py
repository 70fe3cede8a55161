"""`slowmo`: slow motion from a video, with or without events."""

from collections.abc import Iterator
from functools import partial
from typing import Unpack

import numpy as np

from evinterp.api.rendering import Progress, Summary, Writing, stream, write
from evinterp.files import PathLike
from evinterp.inference.jobs import Drawing, slowmo_job
from evinterp.inference.networks import Weights
from evinterp.recording.inputs import InputOptions, Inputs
from evinterp.timeline import Number


def slowmo(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    output: PathLike | None = None,
    *,
    factor: Number = 8,
    fps: Number | None = None,
    extrapolate: bool = False,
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
    """Writes slow motion."""
    job = partial(slowmo_job, drawing=Drawing.checked(factor, extrapolate, cuts, grain))
    writing = Writing(output, "slowmo", overwrite, fps, codec, crf, audio)
    return write(job, Inputs(frames, events, **inputs), weights, device, writing, progress)


def slowmo_frames(
    frames: PathLike | None = None,
    events: PathLike | None = None,
    *,
    factor: Number = 8,
    extrapolate: bool = False,
    cuts: bool = True,
    grain: bool = True,
    weights: Weights = (),
    device: str = "auto",
    **inputs: Unpack[InputOptions],
) -> Iterator[np.ndarray]:
    """The frames that `slowmo` would write: [height, width, 1, 3 (RGB) or 4 (RGBA)], of the input's type."""
    job = partial(slowmo_job, drawing=Drawing.checked(factor, extrapolate, cuts, grain))
    return stream(job, Inputs(frames, events, **inputs), weights, device)
