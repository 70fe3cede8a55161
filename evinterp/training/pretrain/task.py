"""Batches of generated scenes for any of the networks, and held-out ones to score it on."""

from collections import defaultdict
from functools import partial
from itertools import islice
from random import Random
from types import ModuleType
from typing import Any

from torch import Tensor

from evinterp.models.checkpoints import Network
from evinterp.simulation.rng import Rng
from evinterp.training.loop import Scores
from evinterp.training.pool import Pool
from evinterp.training.pretrain import deblur_scenes, mixer_scenes, shutter_scenes, slowmo_scenes
from evinterp.training.pretrain.material import Material
from evinterp.training.pretrain.workers import MadeAhead

RECIPES: dict[str, ModuleType] = {
    "slowmo": slowmo_scenes,
    "deblur": deblur_scenes,
    "mixer": mixer_scenes,
    "shutter": shutter_scenes,
}
_REPLAYABLE = ("slowmo", "deblur")  # their losses read nothing back from the device
VALIDATION_SEED = 2**31
VALIDATION_SIZE = 128
POOL_PIXELS = 300 * 128**2


class SimulatedTask:
    """Draws batches from a pool of recent scenes, each of which serves about `reuse` times."""

    def __init__(
        self, name: str, material: Material, rng: Rng, size: int, batch: int, reuse: float, workers: int = 0
    ) -> None:
        self.recipe, self.rng = RECIPES[name], rng
        self.batch, self._workers = batch, workers
        make = partial(self.recipe.make_examples, material=material, size=size)
        self.replayable = name in _REPLAYABLE
        scenes = MadeAhead(make, rng.randrange(2**31), workers, rng.device)
        capacity = max((16 if workers else 4) * batch, POOL_PIXELS // size**2)
        self._pool = Pool(scenes.__next__, rng, reuse, capacity, scenes.ready if self.replayable else lambda: True)
        self._held_out: list[Any] = []

    def draw(self) -> Any:
        return self.recipe.make_batch(self.rng, self._pool.draw(self.batch))

    def loss_on(self, network: Network, batch: Any) -> Tensor:
        return self.recipe.supervised_loss(network, batch)

    def loss(self, network: Network) -> Tensor:
        return self.loss_on(network, self.draw())

    def hold_out(self, material: Material, scenes: int, size: int) -> None:
        make = partial(self.recipe.make_examples, material=material, size=min(size, VALIDATION_SIZE))
        groups = islice(MadeAhead(make, VALIDATION_SEED, self._workers, self.rng.device), scenes)
        self._held_out = list(map(Random(VALIDATION_SEED).choice, groups))

    def validate(self, network: Network) -> Scores:
        found, batch = defaultdict[str, list[float]](list), max(self.batch, 8)
        for first in range(0, len(self._held_out), batch):
            for name, values in self.recipe.score(network, self._held_out[first : first + batch]).items():
                found[name] += values.tolist()
        return {name: sum(values) / len(values) for name, values in found.items()}
