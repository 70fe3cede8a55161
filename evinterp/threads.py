"""Bounded, ordered work on threads. Executors finish their tasks before Python exits, even if a stream is dropped."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from typing import TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


def ordered_map(
    pool: Executor, work: Callable[[Input], Output], items: Iterable[Input], ahead: int
) -> Generator[Output, None, None]:
    """Like `map`, with `ahead` results under way. `items` is read on the caller's thread."""
    pending = deque[Future[Output]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def on_host(work: Callable[[Input], Output], items: Iterable[Input], workers: int) -> Iterator[Output]:
    """For work on host arrays, which goes on while the caller's thread does other things, such as using a device."""
    with ThreadPoolExecutor(workers) as pool:
        yield from ordered_map(pool, work, items, workers)


def prefetch(items: Iterator[Output], ahead: int = 1) -> Generator[Output, None, None]:
    """Reads ahead, on a thread of its own. No item may be None."""
    with (
        ThreadPoolExecutor(1) as pool,
        closing(ordered_map(pool, lambda source: next(source, None), repeat(items), ahead)) as results,
    ):
        for item in results:
            if item is None:
                return
            yield item
