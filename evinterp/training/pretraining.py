"""Training from generated scenes: the recipe behind the shipped weights."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from evinterp.checkpoints import check_network_name, find_weights, load_network, new_network, read_header
from evinterp.devices import pick_device
from evinterp.errors import EvinterpError
from evinterp.models.layers import inherit
from evinterp.simulation.dice import Dice
from evinterp.training import deblur_scenes, reconciler_scenes, shutter_scenes, slowmo_scenes
from evinterp.training.loop import Plan, Scores, Standing, Trainer, check_run_outputs
from evinterp.training.material import Material, load_material
from evinterp.training.pool import Pool

RECIPES: dict[str, ModuleType] = {
    "slowmo": slowmo_scenes,
    "deblur": deblur_scenes,
    "reconciler": reconciler_scenes,
    "shutter": shutter_scenes,
}
VALIDATION_SEED = 2**31
VALIDATION_SIZE = 128
POOL_PIXELS = 300 * 128**2


class SimulatedTask:
    """Draws batches from a pool of recent scenes, each of which serves about `reuse` times."""

    def __init__(self, name: str, material: Material, dice: Dice, size: int, batch: int, reuse: float) -> None:
        self.recipe, self.dice = RECIPES[name], dice
        self.batch = batch
        self._pool = Pool(
            partial(self.recipe.make_examples, dice, material, size),
            dice,
            reuse,
            max(4 * batch, POOL_PIXELS // size**2),
        )
        self._held_out: list[Any] = []

    def loss(self, network: Any) -> Tensor:
        examples = self._pool.draw(self.batch)
        return self.recipe.supervised_loss(network, self.recipe.make_batch(self.dice, examples))

    def hold_out(self, material: Material, scenes: int, size: int) -> None:
        dice = Dice(VALIDATION_SEED, self.dice.device)
        self._held_out = [
            dice.choice(self.recipe.make_examples(dice, material, min(size, VALIDATION_SIZE))) for _ in range(scenes)
        ]

    def validate(self, network: Any) -> Scores:
        found = defaultdict[str, list[float]](list)
        for first in range(0, len(self._held_out), 8):
            for name, values in self.recipe.score(network, self._held_out[first : first + 8]).items():
                found[name] += values.tolist()
        return {name: sum(values) / len(values) for name, values in found.items()}


def pretrain(
    photos: Path,
    footage: Path | None = None,
    output: Path | None = None,
    *,
    model: str = "slowmo",
    minutes: float | None = None,
    steps: int | None = None,
    scratch: bool = False,
    sizes: str | None = None,
    rate: float = 0.005,
    size: int = 128,
    batch: int = 6,
    reuse: float = 10,
    validation_scenes: int = 128,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    weights: Sequence[Path] = (),
    device: str = "auto",
    progress: Callable[[float, Standing], None] | None = None,
) -> tuple[Path, Standing]:
    """Trains a network further or, with `scratch`, from nothing."""
    check_network_name(model, RECIPES)
    if size % 32 or not 64 <= size <= 1024:
        raise EvinterpError(f"--size {size}: use a multiple of 32 from 64 to 1024")
    if weights and scratch:
        raise EvinterpError("--scratch starts from nothing and --weights from a file; pass only one")
    plan, output, where = (
        Plan.checked(rate, minutes, steps),
        output or Path(f"{model}-pretrained.safetensors"),
        pick_device(device),
    )
    check_run_outputs(output, weights, overwrite, resume)
    torch.manual_seed(seed)
    start = None if scratch else find_weights(model, weights)
    network = _sized_network(model, sizes, start).to(where, memory_format=torch.channels_last)
    history = read_header(start)["history"] if start else []
    trainer = Trainer(model, network, output, history, resume)
    training, held_out = load_material(photos, footage).split()
    task = SimulatedTask(model, training, trainer.dice(seed), size, batch, reuse)
    task.hold_out(held_out, validation_scenes, size)
    return output, trainer.run(task, plan, progress)


def _sized_network(model: str, sizes: str | None, start: Path | None) -> Any:
    """The network in `start`, or a new one, resized. Weights that no longer fit are dropped."""
    base = load_network(start, torch.device("cpu")) if start else new_network(model)
    if not sizes:
        return base
    usual = asdict(base.config)
    try:
        changes = {key.strip(): int(value) for key, value in (each.split("=") for each in sizes.split(","))}
        network = new_network(model, **usual | changes)
        if start:
            own, old = network.state_dict(), base.state_dict()
            inherit(network, {key: old[key][tuple(map(slice, own[key].shape))] for key in old.keys() & own.keys()})
    except (ValueError, TypeError) as error:
        known = ",".join(f"{key}={value}" for key, value in usual.items())
        raise EvinterpError(f"--sizes {sizes}: not understood; the present sizes are {known}") from error
    return network
