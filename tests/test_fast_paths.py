import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import evinterp
from evinterp.inference import runtime
from evinterp.models.layers import Trunk
from evinterp.ops import imaging, native
from tests.conftest import psnr
from tests.test_weights import randomised

OPERATIONS = {
    "halve": imaging.halve,
    "enlarge": lambda image: imaging.enlarge(image, 4),
    "repeat": lambda image: imaging.repeat_pixels(image, 2),
    "smooth": imaging.smooth,
    "pixel_shuffle": lambda image: imaging.pixel_shuffle(image.repeat(1, 4, 1, 1)[:, :8]),
    "warp": lambda image: imaging.warp(image[:1], image[:, :2] * 30 - 15),
    **{
        outside: lambda image, outside=outside: imaging.sample(image, imaging.targets(image[:, :2] * 30 - 15), outside)
        for outside in native.BORDERS
    },
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_native_operations_equal_torch(name):
    image = torch.rand(2, 3, 70, 90, generator=torch.Generator().manual_seed(0))[..., 3:, :-5]
    plain = OPERATIONS[name](image.clone().requires_grad_())
    torch.testing.assert_close(OPERATIONS[name](image), plain, atol=1e-4, rtol=0)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_trunk_equals_its_plain_convolutions(gradients):
    trunk = randomised(Trunk(3, 8, 0, 2, stride=2, context=2))
    image, context = torch.randn(2, 3, 70, 90)[..., 2:, :-6], torch.randn(1, 2, 34, 42)
    with torch.set_grad_enabled(gradients):
        plain = trunk.readout((trunk.entry(image) + trunk.context(context)).relu())
        torch.testing.assert_close(trunk([image[:, :1], image[:, 1:]], [context]), plain)


@pytest.mark.parametrize("make, options", [(evinterp.slowmo_frames, {}), (evinterp.deblur_frames, {"shutter": 90})])
def test_fast_output_equals_plain_output(make, options, ball, monkeypatch):
    fast = list(make(events=ball, factor=3, **options))
    monkeypatch.setattr(native, "suits", lambda *tensors, **options: False)
    monkeypatch.setattr(runtime, "MOST_WORKERS", 1)
    assert psnr(fast, make(events=ball, factor=3, **options)) > 55


def test_workers_keep_order_and_the_callers_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        results = list(
            runtime.Runtime(torch.device("cpu")).map(lambda item: (item, torch.get_num_threads()), range(9), 2_000_000)
        )
        assert results == [(item, 1) for item in range(9)] and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "cores, pixels, workers", [(1, 10, 1), (2, 10, 2), (6, 10, 6), (12, 10, 6), (64, 10, 8), (16, 2_000_000, 2)]
)
def test_workers_use_all_cores(cores, pixels, workers):
    assert runtime._worker_count(cores, pixels) == workers


def test_heavy_work_on_small_frames_runs_side_by_side(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(runtime, "cpu_pool", lambda workers, cores: ThreadPoolExecutor(workers))
    both = threading.Barrier(2, timeout=20)
    met = runtime.Runtime(torch.device("cpu")).map(lambda _: both.wait(), range(2), 640 * 480, heavy=True)
    assert sorted(met) == [0, 1]


def test_drawing_ahead_keeps_order_passes_errors_on_and_stops_when_dropped():
    def items():
        for item in range(200):
            made.append(item)
            yield item
        raise ValueError("late")

    gpu, made, taken = runtime.Runtime(torch.device("cuda")), [], []
    with pytest.raises(ValueError, match="late"):
        for item in gpu.ahead(items(), 10**7):
            taken.append(item)
    assert taken == list(range(200))
    made.clear()
    assert next(gpu.ahead(items(), 10**7)) == 0 and len(made) <= 6
