"""`eval`: rebuilds frames whose truth is known, and scores the result."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack, overload

import numpy as np

from evinterp.api.batches import Batch, Report, Takes, check_batch, output_folder, run_each, split_takes
from evinterp.api.datasets import Dataset, dataset_named
from evinterp.api.metrics import Scorer, mean_scores
from evinterp.api.pictures import save_picture, side_by_side
from evinterp.api.protocol import Protocol
from evinterp.api.trials import Trial
from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike, check_input, is_path
from evinterp.inference.devices import reporting_memory
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks, Weights
from evinterp.media import Frames
from evinterp.recording.arrays import array_frames
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs, stem_of
from evinterp.recording.opening import open_file, open_take
from evinterp.recording.takes import takes_in

Scores = dict[str, dict[str, float]]  # by method: psnr, ssim, ie and flicker
Rows = dict[str, list[dict[str, float]]]  # by method


@dataclass(frozen=True)
class Evaluation:
    model: str
    skip: int
    frames: int  # how many were scored
    scores: Scores
    picture: Path
    notes: list[str]
    per_frame: Rows  # the true frame's number, psnr, ssim and ie
    centres: list[int]  # the numbers of the frames midway between two input frames, or at mid-exposure

    def centre_rows(self) -> Rows:
        centres = set(self.centres)
        return {method: [row for row in rows if row["frame"] in centres] for method, rows in self.per_frame.items()}


@dataclass(frozen=True)
class Evaluations(Batch[Evaluation]):
    """Each method's means are over the takes that have it."""

    notes: list[str] = field(default_factory=list)  # on the takes as a whole

    @property
    def scores(self) -> Scores:
        """Takes count alike, whatever their length."""
        return _pooled({method: [row] for method, row in each.scores.items()} for each in self.results.values())

    @property
    def frame_scores(self) -> Scores:
        """Frames count alike."""
        return _pooled(each.per_frame for each in self.results.values())

    @property
    def centre_scores(self) -> Scores:
        """Centre frames count alike, and the others not at all."""
        return _pooled(each.centre_rows() for each in self.results.values())


def _pooled(takes: Iterable[Rows]) -> Scores:
    pool: Rows = {}
    for take in takes:
        for method, rows in take.items():
            pool.setdefault(method, []).extend(rows)
    return {method: mean_scores(rows) for method, rows in pool.items() if rows}


class EvaluationOptions(InputOptions, total=False):
    model: str | None
    skip: int | None
    blur: str | None
    simulate_events: bool
    truth: FrameInput | None
    check_truth: bool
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

    protocol: Protocol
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
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            trial = self.protocol.trial(whole, given.span_s, true_frames, self.networks, Path(scratch))
            scorers, panels = self._score(trial)
        save_picture(comparison, side_by_side(panels, min(max(whole.frames.size[0], 240), 720)))
        notes = [*whole.notes, *self.networks.notes, *trial.notes]
        if whole.events and "with events" not in scorers:
            notes.append("the events do not cover these frames, so they were not used")
        scores = {name: scorer.means() for name, scorer in scorers.items()}
        per_frame = {name: scorer.rows(trial.scored.start) for name, scorer in scorers.items()}
        count = len(per_frame["without events"])
        return Evaluation(trial.model, trial.step - 1, count, scores, picture, notes, per_frame, list(trial.centres))

    def _score(self, trial: Trial) -> tuple[dict[str, Scorer], dict[str, np.ndarray]]:
        """Also gives the frame that the plain method gets most wrong, which shows the most."""
        scorers, worst, panels = {name: Scorer() for name in trial.methods}, -1.0, {}
        truths = trial.truth.read(trial.scored.start, trial.scored.stop)
        rows = self.protocol.dataset.rows if self.protocol.dataset else None
        for index, frames in enumerate(zip(truths, *trial.methods.values(), strict=True)):
            truth, *images = (frame[:rows] for frame in frames)
            is_new = trial.model == "deblur" or index % trial.step > 0
            errors = [scorer.add(image, truth, is_new) for scorer, image in zip(scorers.values(), images, strict=True)]
            if errors[-1] > worst:
                title = f"truth, frame {trial.scored[index]}"
                worst, panels = errors[-1], {title: truth, **dict(zip(scorers, images, strict=True))}
            if self.progress:
                self.progress(index + 1, len(trial.scored))
        return scorers, panels


@overload
def evaluate(
    frames: PathLike | Takes | None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    dataset: str | None,
    **options: Unpack[EvaluationOptions],
) -> Evaluation | Evaluations: ...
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
    dataset: str | None = None,
    model: str | None = None,
    skip: int | None = None,
    blur: str | None = None,
    simulate_events: bool = False,
    truth: FrameInput | None = None,
    check_truth: bool = True,
    shutter: float | None = None,
    exposure: float | None = None,
    overwrite: bool = False,
    weights: Weights = (),
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    report: Report[Evaluation] | None = None,
    **inputs: Unpack[InputOptions],
) -> Evaluation | Evaluations:
    """Without a `truth`, `slowmo` hides `skip` frames after each kept one, and `deblur` blurs each `skip` + 1 into one.

    With a `dataset`, `frames` is the folder that it was unpacked to.
    """
    known = None if dataset is None else dataset_named(dataset)
    protocol = Protocol(model, skip, blur, Shutter(shutter, exposure), simulate_events, check_truth, known)
    if truth is not None:
        protocol.check_for_stored_truth("with --truth")
    scoring = _Scoring(protocol, Networks(weights, device), overwrite, progress)
    if known:
        inputs.setdefault("align", False)  # aligning would look at the hidden frames
        _check_alone(Inputs(None, events, **inputs), truth)
        return _run_dataset(known, frames, Inputs(**inputs), scoring, output_folder(output), report)
    single, takes = split_takes(frames)
    given = Inputs(single, events, **inputs)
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


def _check_alone(given: Inputs, truth: FrameInput | None) -> None:
    others = {"--events": given.events, "--truth": truth, "--timestamps": given.timestamps}
    for option, value in (others | {"--capture-fps": given.capture_fps}).items():
        if value is not None:
            raise EvinterpError(f"--dataset finds a set's own files and times; leave out {option}")


def _run_dataset(
    dataset: Dataset,
    folders: FrameInput | Takes | None,
    given: Inputs,
    scoring: _Scoring,
    output: Path,
    report: Report[Evaluation] | None,
) -> Evaluations:
    paths = [each for each in (folders if isinstance(folders, list | tuple) else [folders]) if is_path(each)]
    if not paths:
        raise EvinterpError(f"no input; pass the folder that {dataset.download} unpacks to")
    sequences, notes = dataset.sequences(list(map(Path, paths)))
    check_batch(sequences, given)

    def work(sequence: Path) -> Evaluation:
        frames, truth = (sequence / name for name in dataset.pair) if dataset.pair else (sequence, None)
        return scoring.run(replace(given, frames=frames), truth, output / f"{stem_of(sequence)}-eval.png")

    batch = run_each(sequences, work, report)
    return Evaluations(batch.results, batch.failures, notes=notes)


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
