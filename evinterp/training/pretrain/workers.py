"""Makes scenes on the host, in other processes, while the device trains."""

import os
import pickle
from collections.abc import Callable, Iterator
from itertools import count
from typing import Generic, TypeVar

import cv2
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from evinterp.simulation.rng import Rng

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


def made_ahead(make: Callable[[Rng], Made], seed: int, workers: int, device: torch.device) -> Iterator[Made]:
    """An endless series of what `make` gives, on `device`. With no workers, each is made when it is asked for."""
    scenes = _Scenes(make, seed)
    made: Iterator[Made] = map(scenes.__getitem__, count())
    if workers:
        # As bytes, a scene's many small tensors need no shared memory, of which containers have little.
        loader = DataLoader(scenes, None, sampler=count(), num_workers=workers, collate_fn=pickle.dumps)
        threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # a forked process would wait for ever on OpenCV's threads
        made = map(pickle.loads, loader)
        cv2.setNumThreads(threads)
    return (tree_map_only(Tensor, lambda tensor: tensor.to(device), each) for each in made)
