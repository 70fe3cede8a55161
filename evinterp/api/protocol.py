"""The options that decide what `eval` scores, and the way from them and a recording to a trial."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

from evinterp.api.blurring import USUAL_SKIP, Blur
from evinterp.api.datasets import Dataset
from evinterp.api.sharpness import measure_motion
from evinterp.api.simulate import watch
from evinterp.api.trials import Trial, blurring_trial, hiding_trial, truth_trial
from evinterp.errors import EvinterpError
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.events.writers import Shot
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks
from evinterp.media import Events, Frames
from evinterp.models.checkpoints import check_network_name
from evinterp.recording.recording import Recording
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings

LARGEST_SKIP = 255
VISIBLE_BLUR_PX, VISIBLE_BLUR_SHARE = 4, 1 / 200  # whichever is more; the share is of the longer side
SMOOTH_STEP_PX = 4  # frames further apart than this add up to a row of copies, not a streak
_SENSOR = SensorSettings(noise_rate=0.1)  # as `simulate` makes by default


@dataclass(frozen=True)
class Protocol:
    model: str | None
    skip: int | None
    blur: str | None
    shutter: Shutter
    simulate_events: bool
    check_truth: bool
    dataset: Dataset | None

    def __post_init__(self) -> None:
        check_network_name(self.model or "slowmo")
        if self.skip is not None and not 1 <= self.skip <= LARGEST_SKIP:
            raise EvinterpError(f"--skip {self.skip}: give a number from 1 to {LARGEST_SKIP}")
        if self.blur not in (None, *USUAL_SKIP):
            raise EvinterpError(f"--blur {self.blur}: unknown; use {' or '.join(USUAL_SKIP)}")
        if self.blur and self.model != "deblur":
            raise EvinterpError("--blur makes the input for the deblurrer; add --model deblur")
        if self._has_pairs:
            self.check_for_stored_truth("this --dataset has blurry and sharp pairs, so")
            if self.model == "slowmo":
                raise EvinterpError("this --dataset has no frames between its blurry ones; leave out --model")

    @property
    def _has_pairs(self) -> bool:
        return self.dataset is not None and self.dataset.skip is None

    @property
    def _making_options(self) -> list[str]:
        """Those given that make an input from the truth."""
        given = {"--skip": self.skip, "--blur": self.blur, "--simulate-events": self.simulate_events}
        return [option for option, value in given.items() if value]

    def check_for_stored_truth(self, cause: str) -> None:
        if options := self._making_options:
            raise EvinterpError(f"{cause} the input is used as it is; leave out {' and '.join(options)}")

    def trial(
        self,
        whole: Recording,
        span_s: tuple[float | None, float | None],
        truth: Frames | None,
        networks: Networks,
        scratch: Path,
    ) -> Trial:
        if self.dataset and self.dataset.rate:
            whole = _at_rate(whole, self.dataset.rate)
        shown = whole.indices_between(*span_s)
        if truth:
            trial = self._truth_trial(whole, shown, truth, networks)
            if trial.model == "deblur":
                self._check_sharp(Recording(trial.truth, trial.truth).select(trial.scored), networks)
            return trial
        if stored := self._stored_truth(whole):
            return self._truth_trial(whole, shown, stored, networks)
        if self.model == "deblur":
            return self._blurring_trial(whole.select(shown), networks, scratch)
        if self.shutter != Shutter():
            raise EvinterpError("--shutter and --exposure describe blurry frames; add --model deblur or --truth")
        step = (self.skip or (self.dataset and self.dataset.skip) or 1) + 1
        _check_length(whole.select(shown), step, needed=step + 1)
        return hiding_trial(self._with_events(whole.select(shown), networks), networks, step)

    def _stored_truth(self, whole: Recording) -> Frames | None:
        wanted = self._has_pairs or (self.model == "deblur" and not self._making_options)
        stored = whole.events.source.sharp_frames if whole.events else None
        if wanted and stored and (truth := stored()):
            whole.notes.append("scored against the sharp frames in the file")
            return truth
        if self._has_pairs:
            raise EvinterpError(f"{whole.frames.path}: holds no sharp frames to score against; pass the test split")
        return None

    def _truth_trial(self, whole: Recording, shown: range, truth: Frames, networks: Networks) -> Trial:
        shutter = self.shutter
        if shutter == Shutter() and self.dataset:
            shutter = Shutter(self.dataset.shutter)
        model = "deblur" if self._has_pairs else self.model
        return truth_trial(whole, shown, truth.without_alpha(), networks, model, shutter)

    def _blurring_trial(self, sharp: Recording, networks: Networks, scratch: Path) -> Trial:
        kind = self.blur or (self.dataset.blur if self.dataset else "camera")
        if kind == "mean" and self.shutter != Shutter():
            raise EvinterpError("an exact mean has a 360° shutter; pass --blur camera with --shutter or --exposure")
        step = (self.skip or USUAL_SKIP[kind]) + 1
        blur = Blur.of(kind, step, self._open_share(sharp.timeline.period_us * step))
        _check_length(sharp, step, needed=step + blur.exposed)
        notes = self._check_sharp(sharp, networks)
        # Like `deblur`, it is told the shutter only if the user or the camera's files would state it.
        known = kind == "mean" or self.shutter != Shutter() or sharp.frames.exposures_us is not None
        shutter = Shutter(blur.degrees) if known else Shutter()
        trial = blurring_trial(self._with_events(sharp, networks), networks, blur, shutter, scratch)
        return trial._replace(notes=[*trial.notes, *notes])

    def _open_share(self, period_us: float) -> float | None:
        if self.shutter.milliseconds is not None:
            return self.shutter.milliseconds * 1e3 / period_us
        return None if self.shutter.degrees is None else self.shutter.degrees / 360

    def _check_sharp(self, truth: Recording, networks: Networks) -> list[str]:
        """Against blurred truth, leaving blur in would score best. A public set's truth is what it is."""
        if self.dataset or not self.check_truth:
            return []
        motion = measure_motion(truth.without_events(), networks)
        if motion.blur_px > max(VISIBLE_BLUR_PX, VISIBLE_BLUR_SHARE * max(truth.frames.size)):
            raise EvinterpError(
                f"{truth.frames.path}: has about {motion.blur_px:.0f} pixels of motion blur, so it cannot be the sharp "
                "truth; use sharp high-speed footage, or pass --no-check-truth"
            )
        if motion.speed_px > SMOOTH_STEP_PX:
            return [f"the frames are {motion.speed_px:.0f} pixels apart, so the blur is a row of copies, not a streak"]
        return []

    def _with_events(self, recording: Recording, networks: Networks) -> Recording:
        if not self.simulate_events:
            return recording
        frames = recording.frames
        if recording.events:
            raise EvinterpError(f"{frames.path}: already has events; leave out --simulate-events")
        images = zip(frames.times_us.tolist(), frames.read(0, len(frames)), strict=True)
        seen = watch((Shot(time, 0, image) for time, image in images), _SENSOR, Rng(0, networks.device))
        with torch.inference_mode():
            stream = EventStream(
                Source(frames.path, "simulated", (x for x in seen if isinstance(x, Events)), frames.size)
            )
        recording.notes.append("events simulated from all the frames")
        return replace(recording, events=stream if stream.facts.count else None)


def _check_length(recording: Recording, step: int, needed: int) -> None:
    if len(recording.frames) < needed:
        raise EvinterpError(
            f"{recording.frames.path}: {len(recording.frames)} frames, and --skip {step - 1} needs {needed}; "
            "lower it or use a longer recording"
        )


def _at_rate(recording: Recording, rate: int) -> Recording:
    times_us = np.rint(np.arange(len(recording.frames)) * 1e6 / rate).astype(np.int64)
    frames = replace(recording.frames, times_us=times_us, rate=Fraction(rate), timed=True)
    return replace(recording, frames=frames, playback=frames)
