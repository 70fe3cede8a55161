"""Examples cost more to make than to train on, so each lot serves several steps."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from evinterp.simulation.dice import Dice

Item = TypeVar("Item")


class Pool(Generic[Item]):
    """Holds the latest `capacity` lots, and makes a new one for every `reuse` examples drawn."""

    def __init__(self, make: Callable[[], list[Item]], dice: Dice, reuse: float, capacity: int) -> None:
        self._make, self._dice, self._reuse, self._capacity = make, dice, reuse, capacity
        self._lots: list[list[Item]] = []
        self._owed = 0.0

    def draw(self, count: int) -> list[Item]:
        self._owed += count / self._reuse
        with torch.no_grad(), torch.autocast(self._dice.device.type, enabled=False):
            while self._owed >= 1 or len(self._lots) < count:
                self._lots.append(self._make())
                self._owed = max(self._owed - 1, 0)
        del self._lots[: -max(self._capacity, count)]
        return [self._dice.choice(lot) for lot in self._dice.sample(self._lots, count)]
