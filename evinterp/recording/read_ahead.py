"""Prepares the next frame pairs on other threads, while a GPU works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Generic, TypeVar

Result = TypeVar("Result")

_AHEAD = 4


class ReadAhead(Generic[Result]):
    """`read` takes an index below `count`, and must not touch the device. Recent results are kept."""

    def __init__(self, read: Callable[[int], Result], count: int) -> None:
        pool = ThreadPoolExecutor(_AHEAD)

        @lru_cache(_AHEAD + 2)
        def begin(index: int) -> Future[Result]:
            return pool.submit(read, index)

        self._begin, self._count = begin, count

    def at(self, index: int) -> Result:
        wanted, *_ = map(self._begin, range(index, min(index + _AHEAD + 1, self._count)))
        return wanted.result()
