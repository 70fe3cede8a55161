"""Decodes or encodes several images at once. OpenCV releases the interpreter's lock for both."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 8)


class OrderedPool(Generic[Result]):
    """Gives results in the order that work was added, with at most one waiting for each thread."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS)
        self._pending: deque[Future[Result]] = deque()

    def add(self, work: Callable[[], Result]) -> list[Result]:
        """Returns the oldest result if the pool is full."""
        self._pending.append(self._threads.submit(work))
        return [self._pending.popleft().result()] if len(self._pending) > THREADS else []

    def rest(self) -> Iterator[Result]:
        while self._pending:
            yield self._pending.popleft().result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    pool = OrderedPool[Result]()
    try:
        for item in items:
            yield from pool.add(partial(work, item))
        yield from pool.rest()
    finally:
        pool.close()
