"""Examples cost more to make than to train on, so each group serves several steps."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from evinterp.simulation.rng import Rng

Item = TypeVar("Item")


class Pool(Generic[Item]):
    """Holds the latest `capacity` groups, and makes a new one for every `reuse` examples drawn."""

    def __init__(self, make: Callable[[], list[Item]], rng: Rng, reuse: float, capacity: int) -> None:
        self._make, self._rng, self._reuse, self._capacity = make, rng, reuse, capacity
        self._groups: list[list[Item]] = []
        self._owed = 0.0

    def draw(self, count: int) -> list[Item]:
        self._owed += count / self._reuse
        with torch.no_grad(), torch.autocast(self._rng.device.type, enabled=False):
            while self._owed >= 1 or len(self._groups) < count:
                self._groups.append(self._make())
                self._owed = max(self._owed - 1, 0)
        del self._groups[: -max(self._capacity, count)]
        return [self._rng.choice(group) for group in self._rng.sample(self._groups, count)]
