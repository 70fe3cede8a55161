"""What a CUDA graph needs of a training step, checked on the CPU."""

import traceback

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evinterp.models.checkpoints import new_network
from evinterp.ops import native
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.training.pool import Pool
from evinterp.training.pretrain.material import Material
from evinterp.training.pretrain.task import SimulatedTask
from tests.conftest import CPU

HOST_BOUND = "_local_scalar", "is_nonzero", "nonzero", "lift_fresh", "_unique", "masked_select", "equal", "linalg_inv"
HOST_BOUND += "linalg_solve", "_linalg", "linalg_lstsq", "repeat_interleave.Tensor", "bincount"


class HostWatch(TorchDispatchMode):
    """Notes the operations that would read from a GPU or copy to it."""

    def __init__(self):
        super().__init__()
        self.found, self.count = set(), 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name, self.count = str(operation).removeprefix("aten."), self.count + 1
        indices = tree_leaves(arguments[1]) if name.startswith(("index.", "index_put")) else []
        if name.startswith(HOST_BOUND) or any(each is not None and each.dtype == torch.bool for each in indices):
            place = [frame for frame in traceback.extract_stack() if "site-packages" not in frame.filename][-2]
            self.found.add(f"{name} at {place.filename}:{place.lineno}")
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("model", ["slowmo", "deblur"])
def test_a_replayed_loss_never_waits_for_the_host(model, monkeypatch):
    material = Material([torch.from_numpy(dead_leaves(0, 128, 128)).permute(2, 0, 1)], [])
    task, network = SimulatedTask(model, material, Rng(0, CPU), 64, 2, 10), new_network(model).train()
    batch = task.draw()
    monkeypatch.setattr(native, "suits", lambda *tensors, **options: False)
    task.loss_on(network, batch)  # fills the caches
    with HostWatch() as watch:
        task.loss_on(network, batch).backward()
    assert task.replayable and watch.count > 100 and not watch.found


def test_a_pool_reuses_its_scenes_while_no_new_one_is_ready():
    made, ready = iter(range(100)), [False]
    pool = Pool(lambda: [next(made)], Rng(0, CPU), 1, 2, lambda: ready[0])
    assert [sorted(pool.draw(2)) for _ in range(3)] == [[0, 1]] * 3
    ready[0] = True
    assert min(pool.draw(2)) > 1
