"""What `eval` has each method draw, and the truth to score it against."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from evinterp.api.blurring import Blur
from evinterp.errors import EvinterpError
from evinterp.inference.exposures import Exposures
from evinterp.inference.frame import Frame
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import blurred_exposures, restored, sharp_motion, slow_motion
from evinterp.inference.pixels import encode
from evinterp.media import Frames
from evinterp.recording.recording import Recording
from evinterp.timeline import LARGEST_FACTOR

Methods = dict[str, Iterator[np.ndarray]]


class Trial(NamedTuple):
    model: str
    step: int  # true frames for each input frame
    truth: Frames
    scored: range  # of `truth`; each method gives one frame for each
    centres: range  # of those, the ones midway between two input frames, or at mid-exposure
    methods: Methods  # the last is the plain one
    notes: list[str]


def hiding_trial(recording: Recording, networks: Networks, step: int) -> Trial:
    """The recording is the truth, and the input is one of every `step` frames."""
    frames = recording.frames
    keys = range(0, len(frames), step)
    kept, scored = recording.select(keys), range(keys[-1] + 1)
    methods = _interpolations(kept, networks, _positions(frames.times_us[scored], kept), step)
    return Trial("slowmo", step, frames, scored, _every(scored, step / 2, step), methods, [])


def blurring_trial(recording: Recording, networks: Networks, blur: Blur, shutter: Shutter, scratch: Path) -> Trial:
    """The recording is the truth, and the input is made by blurring it."""
    frames, middle = recording.frames, (blur.exposed - 1) / 2
    blurred = replace(recording, frames=blur.apply(frames, scratch))
    count = len(blurred.frames)
    if blur.like_a_camera:  # from the first mid-exposure to the last, as `deblur --factor` writes
        scored = range(math.ceil(middle), math.floor(middle) + (count - 1) * blur.step + 1)
    else:
        scored = range(count * blur.step)
    lengths, note = _lengths(shutter, blurred, networks)
    methods = _restorations(blurred, networks, _positions(frames.times_us[scored], blurred), blur.step, lengths)
    centres = _every(scored, middle - scored.start, blur.step)
    return Trial("deblur", blur.step, frames, scored, centres, methods, [blur.note, note])


def truth_trial(
    whole: Recording, shown: range, truth: Frames, networks: Networks, model: str | None, shutter: Shutter
) -> Trial:
    """The recording is the input, as it is."""
    kinds = [(*each.size[::-1], next(each.read(0, 1)).shape[2]) for each in (truth, whole.frames)]
    if kinds[0] != kinds[1]:
        ours, theirs = (f"{width}x{height} {'grey' if depth == 1 else 'colour'}" for width, height, depth in kinds)
        raise EvinterpError(f"{truth.path}: {ours} frames, and {whole.frames.path} has {theirs}; make them alike")
    model = model or ("deblur" if len(truth) == len(whole.frames) else "slowmo")
    step, recording = _true_step(whole.playback, truth, model), whole.select(shown)
    centred = model == "deblur" and len(truth) == len(whole.frames) * step
    count = len(shown) * step if centred else (len(shown) - 1) * step + 1
    positions = ((np.arange(count) - centred * (step - 1) / 2) / step).tolist()
    scored = range(shown.start * step, shown.start * step + count)
    if model == "deblur":
        lengths, note = _lengths(shutter, recording, networks)
        methods = _restorations(recording, networks, positions, step, lengths)
        return Trial(model, step, truth, scored, _every(scored, centred * (step - 1) / 2, step), methods, [note])
    if count == len(shown):
        raise EvinterpError(f"{truth.path}: no frames between those of the input; pass --model deblur for sharp frames")
    methods = _interpolations(recording, networks, positions, step)
    return Trial(model, step, truth, scored, _every(scored, step / 2, step), methods, [])


def _lengths(shutter: Shutter, recording: Recording, networks: Networks) -> tuple[np.ndarray, str]:
    """Each frame's exposure, and a note on them."""
    found = shutter.lengths(recording, networks)
    lengths = np.array([found[index] for index in range(len(recording.frames))])
    return lengths, shutter.note(recording, lengths.tolist())


def _every(frames: range, first: float, step: int) -> range:
    """None, if the `first` lies between two frames."""
    return range(0) if first % 1 else frames[int(first) :: step]


def _true_step(given: Frames, truth: Frames, model: str) -> int:
    """A few counts fit in two ways. The files' rates decide then, or else the model's usual protocol."""
    ways = [(len(truth) - 1, len(given) - 1), (len(truth), len(given))][:: 1 if model == "slowmo" else -1]
    steps = [true // own for true, own in ways if own and true % own == 0 and 1 <= true // own <= LARGEST_FACTOR]
    if not steps:
        raise EvinterpError(
            f"{truth.path}: {len(truth)} frames for the {len(given)} of {given.path}; "
            "give F for each input frame, or F for each pair and the last frame"
        )
    stated = truth.rate / given.rate if truth.timed and given.timed and truth.rate and given.rate else None
    return next((step for step in steps if step == stated), steps[0])


def _variants(recording: Recording, uses_events: bool) -> dict[str, Recording]:
    return ({"with events": recording} if uses_events else {}) | {"without events": recording.without_events()}


def _images(frames: Iterator[Frame], networks: Networks) -> Iterator[np.ndarray]:
    return (encode(frame, networks.runtime) for frame in frames)


def _positions(all_times_us: np.ndarray, kept: Recording) -> list[float]:
    """Where among the kept frames each time lies."""
    elapsed, own = all_times_us - kept.frames.times_us[0], kept.frames.times_us - kept.frames.times_us[0]
    within = elapsed.clip(0, own[-1])
    return list((np.interp(within, own, np.arange(len(own))) + (elapsed - within) / kept.timeline.period_us).tolist())


def _interpolations(kept: Recording, networks: Networks, positions: list[float], step: int) -> Methods:
    count = len(kept.frames)

    def blends() -> Iterator[np.ndarray]:
        images = kept.frames.read(0, count)
        start = next(images)
        for key, end in enumerate(images):
            for share in np.array(positions[key * step : (key + 1) * step]) % 1:
                yield cv2.addWeighted(start, 1 - share, end, share, 0).reshape(start.shape)
            start = end
        yield start

    covered = any(kept.has_events_between(index, index + 1) for index in range(count - 1))
    methods = {
        name: _images(slow_motion(each, networks, positions), networks)
        for name, each in _variants(kept, covered).items()
    }
    return methods | {"plain blend": blends()}


def _restorations(
    blurred: Recording, networks: Networks, positions: list[float], step: int, lengths_us: np.ndarray
) -> Methods:
    every = range(len(blurred.frames))

    def exposures(each: Recording) -> Exposures:
        return blurred_exposures(each, lengths_us, networks)

    def sharp(each: Recording) -> Iterator[Frame]:
        if step == 1:
            return restored(exposures(each), networks, every)
        return sharp_motion(exposures(each), networks, positions)

    variants = _variants(blurred, exposures(blurred).count_with_events(every) > 0)
    methods = {name: _images(sharp(each), networks) for name, each in variants.items()}
    uses = np.bincount(np.floor(np.add(positions, 0.5)).clip(0, every[-1]).astype(int), minlength=len(every))
    nearest = ([image] * count for image, count in zip(blurred.frames.read(0, len(every)), uses, strict=True))
    return methods | {"blurry input": chain.from_iterable(nearest)}
