"""`eval`: rebuilds frames whose truth is known, and scores the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack, overload

import numpy as np

from evinterp.api.batches import Batch, Report, Takes, check_batch, output_folder, run_each, split_takes
from evinterp.api.metrics import Scorer
from evinterp.api.pictures import save_picture, side_by_side
from evinterp.api.trials import Trial, hiding_trial, truth_trial
from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike, check_input, is_path
from evinterp.inference.devices import reporting_memory
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks, Weights
from evinterp.media import Frames
from evinterp.models.checkpoints import check_network_name
from evinterp.recording.arrays import array_frames
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs, stem_of
from evinterp.recording.opening import open_file, open_take
from evinterp.recording.recording import Recording
from evinterp.recording.takes import takes_in

LARGEST_SKIP = 255
_USUAL_SKIP = {"slowmo": 1, "deblur": 6}

Scores = dict[str, dict[str, float]]  # by method: psnr, ssim, ie and flicker


@dataclass(frozen=True)
class Evaluation:
    model: str
    skip: int
    frames: int  # how many were scored
    scores: Scores
    picture: Path
    notes: list[str]
    per_frame: dict[str, list[dict[str, float]]]  # by method: the true frame's number, psnr, ssim and ie


@dataclass(frozen=True)
class Evaluations(Batch[Evaluation]):
    @property
    def scores(self) -> Scores:
        """Each method's mean over the takes that have it, which count alike whatever their length."""
        rows: dict[str, list[dict[str, float]]] = {}
        for result in self.results.values():
            for method, scores in result.scores.items():
                rows.setdefault(method, []).append(scores)
        return {
            method: {name: round(float(np.mean([row[name] for row in own])), 4) for name in own[0]}
            for method, own in rows.items()
        }


class EvaluationOptions(InputOptions, total=False):
    model: str | None
    skip: int | None
    truth: FrameInput | None
    shutter: float | None
    exposure: float | None
    overwrite: bool
    weights: Weights
    device: str
    progress: Callable[[int, int], None] | None
    report: Report[Evaluation] | None


@dataclass(frozen=True)
class _Scoring:
    """What all the takes of a call share."""

    model: str | None
    skip: int | None
    shutter: Shutter
    networks: Networks
    overwrite: bool
    progress: Callable[[int, int], None] | None

    @reporting_memory()
    def run(self, given: Inputs, truth: FrameInput | None, picture: Path) -> Evaluation:
        given.check()
        if picture.suffix.lower() != ".png":
            raise EvinterpError(f"{picture}: the comparison is a PNG picture; end the name with .png")
        comparison = Output(picture, [*given.paths, *self.networks.files], self.overwrite)
        true_frames = None if truth is None else _open_truth(truth)
        if true_frames:
            comparison.protect([true_frames.path], true_frames.files)
        whole = open_take(given).recording.without_alpha()
        whole.protect_from(comparison)
        trial = self._trial(whole, whole.indices_between(*given.span_s), true_frames)
        scorers, panels = self._score(trial)
        save_picture(comparison, side_by_side(panels, min(max(whole.frames.size[0], 240), 720)))
        notes = [*whole.notes, *self.networks.notes, *trial.notes]
        if whole.events and "with events" not in scorers:
            notes.append("the events do not cover these frames, so they were not used")
        scores = {name: scorer.means() for name, scorer in scorers.items()}
        per_frame = {name: scorer.rows(trial.scored.start) for name, scorer in scorers.items()}
        return Evaluation(
            trial.model, trial.step - 1, len(per_frame["without events"]), scores, picture, notes, per_frame
        )

    def _trial(self, whole: Recording, shown: range, truth: Frames | None) -> Trial:
        stored = whole.events.source.sharp_frames if whole.events else None
        if truth is None and stored and self.model == "deblur" and self.skip is None and (truth := stored()):
            whole.notes.append("scored against the sharp frames in the file")
        if truth:
            return truth_trial(whole, shown, truth.without_alpha(), self.networks, self.model, self.shutter)
        if self.shutter != Shutter():
            raise EvinterpError("--shutter and --exposure describe blurry frames with a --truth; leave them out")
        model = self.model or "slowmo"
        return hiding_trial(whole.select(shown), self.networks, model, (self.skip or _USUAL_SKIP[model]) + 1)

    def _score(self, trial: Trial) -> tuple[dict[str, Scorer], dict[str, np.ndarray]]:
        """Also gives the frame that the plain method gets most wrong, which shows the most."""
        scorers, worst, panels = {name: Scorer() for name in trial.methods}, -1.0, {}
        truths = trial.truth.read(trial.scored.start, trial.scored.stop)
        for index, (truth, *images) in enumerate(zip(truths, *trial.methods.values(), strict=True)):
            is_new = trial.model == "deblur" or index % trial.step > 0
            errors = [scorer.add(image, truth, is_new) for scorer, image in zip(scorers.values(), images, strict=True)]
            if errors[-1] > worst:
                title = f"truth, frame {trial.scored[index]}"
                worst, panels = errors[-1], {title: truth, **dict(zip(scorers, images, strict=True))}
            if self.progress:
                self.progress(index + 1, len(trial.scored))
        return scorers, panels


@overload
def evaluate(  # type: ignore[overload-overlap]  # a str is also a sequence of paths
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    **options: Unpack[EvaluationOptions],
) -> Evaluation: ...
@overload
def evaluate(
    frames: Takes,
    events: EventInput | None = None,
    output: PathLike | None = None,
    **options: Unpack[EvaluationOptions],
) -> Evaluations: ...
def evaluate(
    frames: FrameInput | Takes | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    model: str | None = None,
    skip: int | None = None,
    truth: FrameInput | None = None,
    shutter: float | None = None,
    exposure: float | None = None,
    overwrite: bool = False,
    weights: Weights = (),
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    report: Report[Evaluation] | None = None,
    **inputs: Unpack[InputOptions],
) -> Evaluation | Evaluations:
    """Without a `truth`, `slowmo` hides `skip` frames after each kept one, and `deblur` averages each `skip` + 1."""
    check_network_name(model or "slowmo")
    if skip is not None and not 1 <= skip <= LARGEST_SKIP:
        raise EvinterpError(f"--skip {skip}: give a number from 1 to {LARGEST_SKIP}")
    if skip is not None and truth is not None:
        raise EvinterpError("with --truth no frames are hidden; leave out --skip")
    single, takes = split_takes(frames)
    given = Inputs(single, events, **inputs)
    scoring = _Scoring(model, skip, Shutter(shutter, exposure), Networks(weights, device), overwrite, progress)
    if not takes:
        return scoring.run(given, truth, Path(output or f"{given.stem}-eval.png"))
    check_batch(takes, given)
    folder, truths = output_folder(output), _truths(truth)

    def work(take: Path) -> Evaluation:
        name = stem_of(take)
        if truth is not None and name not in truths:
            raise EvinterpError(f"{take}: {truth} holds nothing named {name}; give each truth its take's name")
        return scoring.run(replace(given, frames=take), truths.get(name), folder / f"{name}-eval.png")

    batch = run_each(takes, work, report)
    return Evaluations(batch.results, batch.failures)


def _open_truth(truth: FrameInput) -> Frames:
    frames = open_file(Path(truth), None)[0] if is_path(truth) else array_frames(truth)
    if frames is None:
        raise EvinterpError(f"{truth}: holds no frames; pass a video or a folder of images as --truth")
    return frames


def _truths(folder: FrameInput | None) -> dict[str, Path]:
    """By the name of their takes."""
    if folder is None:
        return {}
    if not is_path(folder):
        raise EvinterpError("several takes need a truth each; pass a folder of them as --truth")
    check_input(Path(folder))
    return {stem_of(each): each for each in takes_in(Path(folder))}
