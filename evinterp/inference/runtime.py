"""How a stage runs its work on the device."""

from collections.abc import Callable, Iterable, Iterator
from typing import ParamSpec, TypeVar

import torch

from evinterp.inference.devices import is_out_of_memory, precision, reporting_memory
from evinterp.inference.tiles import Budget
from evinterp.inference.workers import cpu_pool, ordered_map

Arguments = ParamSpec("Arguments")
Input = TypeVar("Input")
Output = TypeVar("Output")

MOST_WORKERS = 4
_PIXELS_AT_ONCE = 4_500_000  # more frames at once than fit in this would cost too much memory


class Runtime:
    """A GPU is touched only by the thread that reads the stream, since MPS aborts otherwise."""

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
        workers = min(torch.get_num_threads(), MOST_WORKERS, _PIXELS_AT_ONCE // pixels)

        def run(item: Input) -> Output:
            return self.run(work, item)

        if self.device.type != "cpu" or workers <= 1:
            return map(run, items)
        return ordered_map(
            cpu_pool(workers, torch.get_num_threads()), run, items, (workers - 1) // 2 if heavy else workers
        )
