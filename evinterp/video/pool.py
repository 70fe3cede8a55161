"""Encodes several images at once. OpenCV releases the interpreter's lock for that, and for decoding."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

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
