"""Training from generated scenes: the recipe behind the shipped weights."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from evinterp.checkpoints import find_weights, load_network, new_network, read_header
from evinterp.devices import pick_device
from evinterp.errors import EvinterpError
from evinterp.files import check_output
from evinterp.simulation.dice import Dice
from evinterp.training import slowmo_scenes
from evinterp.training.loop import Plan, Scores, Standing, Trainer, rank
from evinterp.training.material import Material, load_material

RECIPES: dict[str, ModuleType] = {"slowmo": slowmo_scenes}
VALIDATION_SEED = 2**31
VALIDATION_SIZE = 128
POOL_PIXELS = 300 * 128**2
CPU = torch.device("cpu")


class SimulatedTask:
    """Draws batches from a pool of recent scenes, each of which serves about `reuse` times."""

    def __init__(self, name: str, material: Material, dice: Dice, size: int, batch: int, reuse: float) -> None:
        self.recipe, self.material, self.dice = RECIPES[name], material, dice
        self.size, self.batch, self.reuse = size, batch, reuse
        self._pool: list[list[Any]] = []
        self._owed = 2.0 * batch

    def loss(self, network: Any) -> Tensor:
        self._owed += self.batch / self.reuse
        with torch.autocast(self.dice.device.type, enabled=False):
            while self._owed >= 1:
                self._pool.append(self.recipe.make_examples(self.dice, self.material, self.size))
                self._owed -= 1
        del self._pool[: -max(4 * self.batch, POOL_PIXELS // self.size**2)]
        examples = [self.dice.choice(scene) for scene in self.dice.sample(self._pool, self.batch)]
        return self.recipe.supervised_loss(network, self.recipe.make_batch(self.dice, examples))


class Pretraining(SimulatedTask):
    def hold_out(self, material: Material, scenes: int) -> None:
        dice = Dice(VALIDATION_SEED, self.dice.device)
        self._held_out = [dice.choice(self.recipe.make_examples(dice, material, VALIDATION_SIZE)) for _ in range(scenes)]

    def validate(self, network: Any) -> Scores:
        found = defaultdict(list)
        for first in range(0, len(self._held_out), 8):
            for name, values in self.recipe.score(network, self._held_out[first : first + 8]).items():
                found[name] += values.tolist()
        return {name: sum(values) / len(values) for name, values in found.items()}


def pretrain(
    name: str,
    photos: Path,
    footage: Path | None,
    output: Path,
    plan: Plan,
    *,
    start: list[Path] | None = None,
    size: int = 128,
    batch: int = 6,
    reuse: float = 10,
    validation_scenes: int = 128,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[float, Standing], None] | None = None,
) -> Standing:
    """Trains a network from nothing or, if `start` is a list, from its weights or the shipped ones."""
    if size % 16 or not 64 <= size <= 1024:
        raise EvinterpError(f"--size {size}: use a multiple of 16 from 64 to 1024")
    check_output(output, start or [], overwrite or resume or rank() > 0)
    where = pick_device(device)
    torch.manual_seed(seed)
    if start is None:
        network, history = new_network(name).to(where, memory_format=torch.channels_last), []
    else:
        path = find_weights(name, start)
        network, history = load_network(path, where), read_header(path)["history"]
    training, held_out = load_material(photos, footage).split()
    trainer = Trainer(name, network, output, history, resume)
    # Steps already taken enter the seed, so that a run that goes on does not meet the same scenes again.
    taken = trainer.standing.step + sum(run["steps"] for run in history)
    task = Pretraining(name, training, Dice(hash((seed, rank(), taken)) % VALIDATION_SEED, where), size, batch, reuse)
    task.hold_out(held_out, validation_scenes)
    return trainer.run(task, plan, progress)
