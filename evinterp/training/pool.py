"""Examples cost more to make than to train on, so each group serves several steps."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from evinterp.simulation.rng import Rng

Item = TypeVar("Item")


class Pool(Generic[Item]):
    """Holds the latest `capacity` groups, and makes a new one for every `reuse` examples drawn.

    Where another process makes them, `ready` says whether it has one. While it has not, the old ones serve for longer.
    """

    def __init__(
        self,
        make: Callable[[], list[Item]],
        rng: Rng,
        reuse: float,
        capacity: int,
        ready: Callable[[], bool] = lambda: True,
    ) -> None:
        self._make, self._rng, self._reuse, self._capacity, self._ready = make, rng, reuse, capacity, ready
        self._groups: list[list[Item]] = []
        self._owed = 0.0

    def draw(self, count: int) -> list[Item]:
        self._owed += count / self._reuse
        with torch.no_grad(), torch.autocast(self._rng.device.type, enabled=False):
            while (self._owed >= 1 and self._ready()) or len(self._groups) < count:
                self._groups.append(self._make())
                self._owed = max(self._owed - 1, 0)
        self._owed = min(self._owed, count)
        del self._groups[: -max(self._capacity, count)]
        return [self._rng.choice(group) for group in self._rng.sample(self._groups, count)]
