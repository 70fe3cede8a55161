"""`pretrain`: training from generated scenes, the recipe behind the shipped weights."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, as_paths
from evinterp.inference.devices import pick_device, reporting_memory
from evinterp.models.checkpoints import (
    Network,
    check_network_name,
    find_weights,
    load_network,
    new_network,
    placed,
    read_header,
)
from evinterp.models.layers import inherit
from evinterp.models.migrations import current_size_name
from evinterp.training.loop import Plan, RunFiles, Trainer, TrainState
from evinterp.training.pretrain.material import load_material
from evinterp.training.pretrain.task import RECIPES, SimulatedTask
from evinterp.training.pretrain.workers import usual_workers


@reporting_memory("lower --batch or --size")
def pretrain(
    photos: PathLike,
    footage: PathLike | None = None,
    output: PathLike | None = None,
    *,
    model: str = "slowmo",
    minutes: float | None = None,
    steps: int | None = None,
    scratch: bool = False,
    sizes: str | None = None,
    freeze: str | None = None,
    rate: float = 0.005,
    size: int = 128,
    batch: int = 6,
    reuse: float = 10,
    validation_scenes: int = 128,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    weights: PathLike | Sequence[PathLike] = (),
    device: str = "auto",
    progress: Callable[[float, TrainState], None] | None = None,
) -> tuple[Path, TrainState]:
    """Trains a network further or, with `scratch`, from nothing."""
    check_network_name(model, RECIPES)
    if size % 32 or not 64 <= size <= 1024:
        raise EvinterpError(f"--size {size}: use a multiple of 32 from 64 to 1024")
    photos, footage, weights = Path(photos), Path(footage) if footage else None, as_paths(weights)
    if weights and scratch:
        raise EvinterpError("--scratch starts from nothing and --weights from a file; pass only one")
    plan, output, where = (
        Plan.checked(rate, minutes, steps),
        Path(output or f"{model}-pretrained.safetensors"),
        pick_device(device),
    )
    material = [file for folder in (photos, footage) if folder for file in folder.glob("*")]
    files = RunFiles.checked(output, [*weights, *material], overwrite, resume)
    torch.manual_seed(seed)
    start = None if scratch else find_weights(model, weights)
    network = placed(_sized_network(model, sizes, start), where)
    _freeze(network, freeze)
    history = read_header(start).history if start else []
    trainer = Trainer(model, network, files, history, resume)
    training, held_out = load_material(photos, footage).split()
    task = SimulatedTask(model, training, trainer.rng(seed), size, batch, reuse, usual_workers(where))
    task.hold_out(held_out, validation_scenes, size)
    return output, trainer.run(task, plan, progress)


def _freeze(network: Network, names: str | None) -> None:
    stages, frozen = dict(network.named_children()), {name.strip() for name in names.split(",")} if names else set()
    if not frozen < stages.keys():
        raise EvinterpError(f"--freeze {names}: name some, but not all, of {','.join(stages)}")
    for name in frozen:
        stages[name].requires_grad_(False)


def _sized_network(model: str, sizes: str | None, start: Path | None) -> Network:
    """The network in `start`, or a new one, resized. Weights that no longer fit are dropped."""
    base = load_network(start, torch.device("cpu")) if start else new_network(model)
    if not sizes:
        return base
    usual = asdict(base.config)
    try:
        changes = {
            current_size_name(key.strip()): int(value) for key, value in (each.split("=") for each in sizes.split(","))
        }
        network = new_network(model, **usual | changes)
        if start:
            own, old = network.state_dict(), base.state_dict()
            inherit(network, {key: old[key][tuple(map(slice, own[key].shape))] for key in old.keys() & own.keys()})
    except (ValueError, TypeError) as error:
        known = ",".join(f"{key}={value}" for key, value in usual.items())
        raise EvinterpError(f"--sizes {sizes}: not understood; the present sizes are {known}") from error
    return network
