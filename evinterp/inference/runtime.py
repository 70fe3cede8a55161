"""How a stage runs its work on the device."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from typing import ParamSpec, TypeVar

import torch

from evinterp.heap import release_freed_memory
from evinterp.inference.devices import is_out_of_memory, precision, reporting_memory
from evinterp.inference.tiles import Budget
from evinterp.threads import ordered_map, prefetch

Arguments = ParamSpec("Arguments")
Input = TypeVar("Input")
Output = TypeVar("Output")

MOST_WORKERS = 8  # more would mostly wait for the interpreter's lock
_PIXELS_AT_ONCE = 4_000_000  # more frames at once than fit in this would cost too much memory
_HEAVY_PIXELS_AHEAD = 2_000_000
# Regions of ever new sizes leave holes in the heap, which would add up over a clip.
_ITEMS_PER_RELEASE, _HEAVY_ITEMS_PER_RELEASE = 128, 16
_OUTPUT_PIXELS_AHEAD, _MOST_OUTPUTS_AHEAD = 50_000_000, 64  # about what an encoder holds when a segment ends


class Runtime:
    """A GPU is touched by one thread at a time. For MPS, which aborts otherwise, that is the stream's reader."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.budget = device, Budget.of(device)

    def run(self, work: Callable[Arguments, Output], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        """Without gradients and at the device's precision. Work that does not fit is repeated with half the budget."""
        with reporting_memory():
            while True:
                try:
                    with torch.inference_mode(), precision(self.device):
                        return work(*args, **kwargs)
                except RuntimeError as error:
                    if not is_out_of_memory(error) or self.budget.is_least:
                        raise
                self.budget = self.budget.halved()

    def map(
        self, work: Callable[[Input], Output], items: Iterable[Input], pixels: int, heavy: bool = False
    ) -> Iterator[Output]:
        """`run` on each item, in order, for work whose memory is that of drawing `pixels`.

        A CPU takes several side by side, which uses its cores better than splitting each small operation.
        `heavy` results take much memory, so fewer are made ahead.
        """
        cores = torch.get_num_threads()
        workers = _worker_count(cores, pixels) if self.device.type == "cpu" else 1
        ahead = min(workers, _HEAVY_PIXELS_AHEAD // pixels) if heavy else workers

        begun = count(1)

        def run(item: Input) -> Output:
            is_due = next(begun) % (_HEAVY_ITEMS_PER_RELEASE if heavy else _ITEMS_PER_RELEASE) == 0
            # What one large item freed is too scattered to serve the next.
            if is_due or not ahead or self.budget.is_large(pixels):
                release_freed_memory()
            return self.run(work, item)

        if workers == 1 or not ahead:
            return map(run, items)
        return ordered_map(cpu_pool(workers, cores), run, items, ahead)

    def ahead(self, outputs: Iterator[Output], pixels: int) -> Iterator[Output]:
        """For a stream's finished images. On CUDA they are drawn on another thread while the reader encodes."""
        if self.device.type != "cuda":
            return outputs
        return prefetch(outputs, min(max(_OUTPUT_PIXELS_AHEAD // pixels, 1), _MOST_OUTPUTS_AHEAD))


def _worker_count(cores: int, pixels: int) -> int:
    """Workers get equal shares of the cores, so that a result does not depend on which one made it."""
    most = max(min(cores, MOST_WORKERS, _PIXELS_AT_ONCE // pixels), 1)
    return max(range(most // 2 + 1, most + 1), key=lambda workers: (cores // workers * workers, workers))


@cache
def cpu_pool(workers: int, cores: int) -> ThreadPoolExecutor:
    """Threads that share out PyTorch's cores."""
    pool, everyone = ThreadPoolExecutor(workers), threading.Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would otherwise undo the next line
        torch.set_num_threads(cores // workers)
        everyone.wait()

    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(cores)  # each worker keeps its share; this restores the default for other threads
    return pool
