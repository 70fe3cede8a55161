"""Runs whole frames side by side on a CPU, which uses its cores better than splitting each small operation."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Input = TypeVar("Input")
Output = TypeVar("Output")

MOST_WORKERS = 4
_PIXELS_AT_ONCE = 4_500_000  # more frames at once than fit in this would cost too much memory


def worker_count(device: torch.device, pixels: int) -> int:
    return max(min(torch.get_num_threads(), MOST_WORKERS, _PIXELS_AT_ONCE // pixels), 1) if device.type == "cpu" else 1


@cache
def _pool(workers: int, cores: int) -> ThreadPoolExecutor:
    pool, everyone = ThreadPoolExecutor(workers), threading.Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would otherwise undo the next line
        torch.set_num_threads(cores // workers)
        everyone.wait()

    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(cores)  # each worker keeps its share; this restores the default for other threads
    return pool


def in_parallel(work: Callable[[Input], Output], items: Iterable[Input], workers: int) -> Iterator[Output]:
    """Like `map`, with a bounded number of results under way."""
    if workers == 1:
        yield from map(work, items)
        return
    pool, pending = _pool(workers, torch.get_num_threads()), deque[Future[Output]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
