"""Replays a training step as a CUDA graph. Launching its thousands of small kernels takes longer than running them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and torch.backends.cuda.is_built()


class _Recorded(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Tensor


class Replayed:
    """Stands for `step`, with a graph for each shape of its input, which is a nest of tensors.

    The step must neither read from the device nor copy to it. It returns before the device has finished.
    """

    def __init__(self, step: Callable[[Any], Tensor]) -> None:
        self._step, self._stream = step, torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()  # only one graph runs at a time, so they share their memory
        self._recorded: dict[tuple[torch.Size, ...], _Recorded] = {}

    def __call__(self, inputs: Any) -> Tensor:
        tensors = tree_leaves(inputs)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._recorded:
            return self._run_and_record(shapes, tree_map(Tensor.clone, inputs))
        recorded = self._recorded[shapes]
        for own, given in zip(recorded.inputs, tensors, strict=True):
            own.copy_(given)
        recorded.graph.replay()
        return recorded.result

    def _run_and_record(self, shapes: tuple[torch.Size, ...], inputs: Any) -> Tensor:
        """Recording runs nothing, and needs the caches and the optimiser's state that a plain run leaves."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = self._step(inputs)
        graph = torch.cuda.CUDAGraph()
        # The loader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(graph, self._pool, stream=self._stream, capture_error_mode="thread_local"):
            self._recorded[shapes] = _Recorded(graph, tree_leaves(inputs), self._step(inputs))
        return result
