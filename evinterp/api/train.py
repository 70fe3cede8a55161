"""`train`: fine-tunes the shipped weights on users' recordings."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Unpack

import numpy as np
import torch
from torch import Tensor

from evinterp.api.pictures import save_picture, side_by_side
from evinterp.errors import EvinterpError
from evinterp.files import PathLike, as_paths
from evinterp.inference.devices import reporting_memory
from evinterp.inference.networks import Networks, Weights
from evinterp.models.checkpoints import SomeNetwork, check_network_name, read_header
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.interpolator.network import Interpolator
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.recording import Recording
from evinterp.recording.takes import takes_in
from evinterp.recording.tensors import to_images
from evinterp.simulation.rng import Rng
from evinterp.training.finetune.deblur import CLIP_FRAMES, ReblurTuning, SharpVideoTuning
from evinterp.training.finetune.perceptual import Perceptual
from evinterp.training.finetune.real_pairs import Part, split
from evinterp.training.finetune.slowmo import OBJECTIVES, SlowmoTuning, with_adapter
from evinterp.training.loop import Plan, RunFiles, Task, Trained, Trainer, TrainState, rank, run_file

RATE = 8e-4
RATE_BESIDE_ADAPTER = 2e-4  # the adapter learns the network's errors, which must not change faster than it follows
LEAST_GAIN = 0.05  # dB; less may be chance, on so few held-out frames
LEAST_GAIN_WITHOUT_EVENTS = 0.3  # held-out frames span two periods, and slight gains there are softness within one
BLURRY_SHARE = 0.25  # of the period, from which an exposure counts as long


@dataclass(frozen=True)
class Tuning:
    output: Path
    standing: TrainState  # held-out scores before and after, steps and seconds
    picture: Path
    log: Path
    notes: list[str]


class _TuningTask(Task[Trained], Protocol):
    def comparison(self, network: Trained) -> tuple[Tensor, Tensor]:
        """Some held-out crops as the network draws them, and what to compare them with."""


@reporting_memory()
def train(
    recordings: PathLike | Sequence[PathLike] = (),
    output: PathLike | None = None,
    *,
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    model: str = "slowmo",
    minutes: float | None = None,
    steps: int | None = None,
    objectives: str = ",".join(OBJECTIVES),
    perceptual: bool = False,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    weights: Weights = (),
    device: str = "auto",
    progress: Callable[[float, TrainState], None] | None = None,
    **inputs: Unpack[InputOptions],
) -> Tuning:
    """Writes the weights that score best on held-out frames, which may be those it began with."""
    check_network_name(model)
    chosen, plan = objectives.lower().replace(" ", "").split(","), Plan.checked(RATE, minutes, steps)
    if not set(chosen) <= set(OBJECTIVES):
        raise EvinterpError(f"--objectives {objectives}: use some of {','.join(OBJECTIVES)}")
    if model != "slowmo" and (perceptual or set(chosen) != set(OBJECTIVES)):
        raise EvinterpError("--objectives and --perceptual apply to --model slowmo only; leave them out")
    takes, networks = _takes(as_paths(recordings), Inputs(frames, events, **inputs)), Networks(weights, device)
    path = Path(output or f"{takes[0].stem}-{model}.safetensors")
    read = [*networks.files, *(each for take in takes for each in take.paths)]
    files, picture = RunFiles.checked(path, read, overwrite, resume), run_file(path, ".png", read, overwrite, resume)
    distance = Perceptual.download(networks.device) if perceptual else None
    opened = [open_recording(take) for take in takes]
    for recording in opened:
        recording.protect_from(*files, picture)
    notes = [note for recording in opened for note in recording.notes] + networks.notes
    has_events = any(recording.events for recording in opened)
    plan = replace(plan, least_gain=LEAST_GAIN if has_events or model == "deblur" else LEAST_GAIN_WITHOUT_EVENTS)
    if not has_events:
        chosen = [objective for objective in chosen if objective != "adapter"]
        if not chosen:
            raise EvinterpError(f"{opened[0].frames.path}: the adapter learns from events; pass --events too")
    if model == "slowmo" and "adapter" in chosen:
        plan = replace(plan, rate=RATE_BESIDE_ADAPTER)
    from_sharp = model == "deblur" and not _all_blurry(opened)
    training, held_out = _split_all(opened, networks.device, CLIP_FRAMES if from_sharp else 3)
    history = read_header(networks.paths[model]).history

    def tune(
        original: SomeNetwork, start: SomeNetwork, make_task: Callable[[SomeNetwork, Rng], _TuningTask[SomeNetwork]]
    ) -> TrainState:
        trainer = Trainer(model, copy.deepcopy(start), files, history, resume)
        with torch.no_grad():
            task = make_task(trainer.network, trainer.rng(seed))
        state = trainer.run(task, plan, progress)
        if rank() == 0:
            save_picture(picture, _comparison(task, original, trainer.best))
        return state

    if model == "slowmo":
        given = networks.as_stored(Interpolator)
        start = with_adapter(given, opened) if "adapter" in chosen else given
        state = tune(
            given, start, lambda network, rng: SlowmoTuning(network, training, held_out, rng, chosen, distance)
        )
        notes += [] if perceptual else ["trained without the perceptual loss, which --perceptual downloads"]
    else:
        deblurrer, kind = networks.as_stored(Deblurrer), SharpVideoTuning if from_sharp else ReblurTuning
        state = tune(deblurrer, deblurrer, lambda _, rng: kind(training, held_out, rng))
        notes.append(
            "trained on blur made from these frames, taken as sharp"
            if from_sharp
            else "trained by re-blurring consistency"
        )
    return Tuning(path, state, picture.path, files.log.path, notes)


def _takes(paths: list[Path], given: Inputs) -> list[Inputs]:
    files = [file for path in paths for file in takes_in(path)]
    if files and given.frames is not None:
        raise EvinterpError("both recordings and --frames give frames; pass one or the other")
    if len(files) > 1 and (given.events is not None or given.timestamps is not None):
        raise EvinterpError("--events and --timestamps belong to one video; pass that video alone")
    takes = [replace(given, frames=file) for file in files] or [given]
    for take in takes:
        take.check()
    return takes


def _all_blurry(recordings: list[Recording]) -> bool:
    def blurry(recording: Recording) -> bool:
        exposures = recording.frames.exposures_us
        return bool(
            recording.events
            and exposures is not None
            and np.median(exposures) > BLURRY_SHARE * recording.timeline.period_us
        )

    kinds = {blurry(recording): recording.frames.path for recording in recordings}
    if len(kinds) > 1:
        raise EvinterpError(
            f"{kinds[True]} has long exposures and {kinds[False]} does not; tune the deblurrer on one kind at a time"
        )
    return True in kinds


def _split_all(recordings: list[Recording], device: torch.device, span: int) -> tuple[list[Part], list[Part]]:
    training, held_out = [], []
    for recording in recordings:
        if len(recording.frames) < 2 * span:
            raise EvinterpError(
                f"{recording.frames.path}: {len(recording.frames)} frames are too few to train on and hold some "
                f"out; {2 * span} are needed"
            )
        parts, held = split(recording, device, span)
        training += parts
        held_out.append(held)
    return training, held_out


@torch.no_grad()
def _comparison(task: _TuningTask[SomeNetwork], before: SomeNetwork, after: SomeNetwork) -> np.ndarray:
    (old, reference), (new, _) = task.comparison(before), task.comparison(after)
    like = np.empty((*reference.shape[2:], 3), np.uint8)
    columns = {"before": old, "after": new, "blurry input" if isinstance(task, ReblurTuning) else "truth": reference}
    return side_by_side({title: np.vstack(to_images(crops, like)) for title, crops in columns.items()})
