"""`eval`: hides or blurs a recording's frames, rebuilds them, and scores the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Unpack

import cv2
import numpy as np

from evinterp.api.metrics import Scorer
from evinterp.api.pictures import save_picture, side_by_side
from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike
from evinterp.inference.devices import reporting_memory
from evinterp.inference.exposures import Exposures
from evinterp.inference.frame import Frame
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks, Weights
from evinterp.inference.pipelines import event_tensors, sharp_motion, slow_motion
from evinterp.inference.pixels import encode
from evinterp.models.checkpoints import check_network_name
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.recording import Recording

LARGEST_SKIP = 255
_USUAL_SKIP = {"slowmo": 1, "deblur": 6}

Methods = dict[str, Iterator[np.ndarray]]


@dataclass(frozen=True)
class Evaluation:
    model: str
    skip: int
    frames: int  # how many were scored
    scores: dict[str, dict[str, float]]  # by method: psnr, ssim, ie and flicker
    picture: Path
    notes: list[str]


@reporting_memory()
def evaluate(
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    model: str = "slowmo",
    skip: int | None = None,
    overwrite: bool = False,
    weights: Weights = (),
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    **inputs: Unpack[InputOptions],
) -> Evaluation:
    """For `slowmo`, hides `skip` frames after each kept one. For `deblur`, averages each `skip` + 1 into one."""
    check_network_name(model)
    skip = _USUAL_SKIP[model] if skip is None else skip
    if not 1 <= skip <= LARGEST_SKIP:
        raise EvinterpError(f"--skip {skip}: give a number from 1 to {LARGEST_SKIP}")
    given = Inputs(frames, events, **inputs)
    given.check()
    networks, picture = Networks(weights, device), Path(output or f"{given.stem}-eval.png")
    if picture.suffix.lower() != ".png":
        raise EvinterpError(f"{picture}: the comparison is a PNG picture; end the name with .png")
    comparison = Output(picture, [*given.paths, *networks.files], overwrite)
    recording, step = open_recording(given), skip + 1
    recording.protect_from(comparison)
    if len(recording.frames) < (needed := step + 1 if model == "slowmo" else 2 * step):
        raise EvinterpError(
            f"{recording.frames.path}: {len(recording.frames)} frames, and --skip {skip} needs {needed}; "
            "lower it or use a longer recording"
        )
    count, methods = (_interpolations if model == "slowmo" else _restorations)(recording, networks, step)
    scorers, worst, panels, scored = {name: Scorer() for name in methods}, -1.0, {}, 0
    for index, (truth, *images) in enumerate(zip(recording.frames.read(0, count), *methods.values(), strict=True)):
        is_new = model == "deblur" or index % step > 0
        errors = [scorer.add(image, truth, is_new) for scorer, image in zip(scorers.values(), images, strict=True)]
        scored += is_new
        if errors[-1] > worst:  # the frame that the plain method gets most wrong shows the most
            worst, panels = errors[-1], {f"truth, frame {index}": truth, **dict(zip(methods, images, strict=True))}
        if progress:
            progress(index + 1, count)
    save_picture(comparison, side_by_side(panels, min(max(recording.frames.size[0], 240), 720)))
    notes = [*recording.notes, *networks.notes]
    if recording.events and "with events" not in methods:
        notes.append("the events do not cover these frames, so they were not used")
    return Evaluation(model, skip, scored, {name: scorer.means() for name, scorer in scorers.items()}, picture, notes)


def _variants(recording: Recording, uses_events: bool) -> dict[str, Recording]:
    return ({"with events": recording} if uses_events else {}) | {"without events": recording.without_events()}


def _images(frames: Iterator[Frame], networks: Networks) -> Iterator[np.ndarray]:
    return (encode(frame, networks.runtime) for frame in frames)


def _positions(all_times_us: np.ndarray, kept: Recording) -> list[float]:
    """Where among the kept frames each time lies."""
    elapsed, own = all_times_us - kept.frames.times_us[0], kept.frames.times_us - kept.frames.times_us[0]
    within = elapsed.clip(0, own[-1])
    return list((np.interp(within, own, np.arange(len(own))) + (elapsed - within) / kept.timeline.period_us).tolist())


def _interpolations(recording: Recording, networks: Networks, step: int) -> tuple[int, Methods]:
    keys = range(0, len(recording.frames), step)
    kept, count = recording.select(keys), keys[-1] + 1
    positions = _positions(recording.frames.times_us[:count], kept)

    def blends() -> Iterator[np.ndarray]:
        images = kept.frames.read(0, len(keys))
        start = next(images)
        for key, end in zip(keys, images, strict=False):
            for share in np.array(positions[key : key + step]) % 1:
                yield cv2.addWeighted(start, 1 - share, end, share, 0).reshape(start.shape)
            start = end
        yield start

    covered = any(kept.has_events_between(index, index + 1) for index in range(len(keys) - 1))
    methods = {
        name: _images(slow_motion(each, networks, positions), networks)
        for name, each in _variants(kept, covered).items()
    }
    return count, methods | {"plain blend": blends()}


def _restorations(recording: Recording, networks: Networks, step: int) -> tuple[int, Methods]:
    sharp, groups = recording.frames, len(recording.frames) // step
    times = sharp.times_us[: groups * step].reshape(groups, step)

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        images = sharp.read(start * step, stop * step)
        for first in images:
            total = sum((next(images) for _ in range(step - 1)), first.astype(np.float32))
            yield np.rint(total / step).astype(first.dtype)

    blurry = replace(
        sharp, times_us=times[:, 0] + (times[:, -1] - times[:, 0]) // 2, read=read, exposures_us=None, rate=None
    )
    blurred = replace(recording, frames=blurry)
    lengths, _ = Shutter(degrees=360).lengths(blurred, networks, range(groups))
    positions, step_us = _positions(times.ravel(), blurred), blurred.timeline.period_us / step

    def exposures(each: Recording) -> Exposures:
        return Exposures(each, lengths, event_tensors(each, networks))

    methods = {
        name: _images(sharp_motion(exposures(each), networks, positions, range(len(positions)), step_us), networks)
        for name, each in _variants(blurred, exposures(blurred).count_with_events(range(groups)) > 0).items()
    }
    return groups * step, methods | {"blurry input": chain.from_iterable([image] * step for image in read(0, groups))}
