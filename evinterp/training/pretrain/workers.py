"""Makes scenes on the host, in other processes, while the device trains."""

import io
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any, Generic, TypeVar, cast

import cv2
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from evinterp.simulation.rng import Rng
from evinterp.training.graphs import has_graphs

Made = TypeVar("Made")
HOST = torch.device("cpu")
_MOST_WORKERS = 16


def usual_workers(device: torch.device) -> int:
    """A CPU's cores are all busy with the step itself. Under torchrun, a machine's processes share its cores."""
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(max(cores - 1, 1), _MOST_WORKERS)


class _Scenes(Dataset[Made], Generic[Made]):
    def __init__(self, make: Callable[[Rng], Made], seed: int) -> None:
        self._make, self._seed = make, seed

    def __getitem__(self, index: int) -> Made:
        """Each scene has a seed of its own, so that the number of workers changes none."""
        with torch.no_grad():
            return self._make(Rng(hash((self._seed, index)) % 2**63, HOST))


def _pack(made: object) -> tuple[Tensor, bytes]:
    """A scene's many tensors as one, which crosses to the trainer and to its device at once, and their layout."""
    tensors: dict[int, Tensor] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, each: object) -> object:
            if not isinstance(each, Tensor):
                return None
            return id(tensors.setdefault(id(each), each)), tuple(each.shape), each.dtype

    Packer(layout := io.BytesIO()).dump(made)
    sizes = pickle.dumps({key: tensor.numel() for key, tensor in tensors.items()})
    return torch.cat([tensor.float().flatten() for tensor in tensors.values()]), sizes + layout.getvalue()


def _unpack(values: Tensor, layout: bytes) -> Any:
    sizes = pickle.load(stream := io.BytesIO(layout))
    parts = dict(zip(sizes, values.split(list(sizes.values())), strict=True))

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Tensor:
            key, shape, dtype = name
            return parts[key].view(shape).to(dtype)

    return Unpacker(stream).load()


class MadeAhead(Iterator[Made]):
    """An endless series of what `make` gives, on `device`. With no workers, each is made when it is asked for."""

    def __init__(self, make: Callable[[Rng], Made], seed: int, workers: int, device: torch.device) -> None:
        scenes, self._device = _Scenes(make, seed), device
        self._here, self._coming = map(scenes.__getitem__, count()), deque[Future[Any]]()
        if workers:
            pinned = has_graphs(device)  # so that the copy need not wait for the step that is running
            loader = DataLoader(
                scenes,
                None,
                sampler=count(),
                num_workers=workers,
                collate_fn=_pack,
                pin_memory=pinned,
                prefetch_factor=3,
            )
            threads = cv2.getNumThreads()
            cv2.setNumThreads(0)  # a forked process would wait for ever on OpenCV's threads
            self._reader, self._packed = ThreadPoolExecutor(1), iter(loader)
            cv2.setNumThreads(threads)
            self._coming.extend(self._request() for _ in range(workers))

    def _request(self) -> Future[Any]:
        return self._reader.submit(next, self._packed)

    def ready(self) -> bool:
        return not self._coming or self._coming[0].done()

    def __next__(self) -> Made:
        if not self._coming:
            made: Made = tree_map_only(Tensor, lambda tensor: tensor.to(self._device), next(self._here))
            return made
        self._coming.append(self._request())
        values, layout = self._coming.popleft().result()
        return cast(Made, _unpack(values.to(self._device, non_blocking=values.is_pinned()), layout))
