"""The processes that torchrun started on one command. They agree through messages, and share data through files."""

import atexit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from evinterp.errors import EvinterpError

Item = TypeVar("Item")

_LONGEST_WAIT = timedelta(days=20)  # for the slowest process to draw its share; one that dies is noticed at once


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @classmethod
    def joined(cls) -> "Processes":
        """Other launchers set WORLD_SIZE too, for processes that may not all run this command."""
        if not distributed.is_torchelastic_launched():
            return cls()
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's part. Neighbours stay together, since each new start repeats some work."""
        return items[len(items) * self.rank // self.count : len(items) * (self.rank + 1) // self.count]

    def each(self, work: Callable[[], Item]) -> list[Item]:
        """Every process's result, once all have one. A failure in any is raised in all, so that they stay in step."""
        if self.count == 1:
            return [work()]
        outcome: Item | Exception
        try:
            outcome = work()
        except (EvinterpError, MemoryError) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(outcomes, outcome)
        except RuntimeError as error:
            raise EvinterpError("another of torchrun's processes has stopped; see what it printed") from error
        if failure := next((each for each in outcomes if isinstance(each, Exception)), None):
            raise failure
        return outcomes

    def first(self, work: Callable[[], Item]) -> Item:
        """The result of work that only the first process does."""
        results: list[Any] = self.each(lambda: work() if self.rank == 0 else None)
        return results[0]
