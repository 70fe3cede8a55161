"""What the stream of frames promises, whichever command runs it."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import evinterp
from evinterp.inference import devices
from evinterp.inference.tiles import Budget
from evinterp.models.deblurrer.mixer import Mixer
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.interpolator.network import Interpolator
from evinterp.recording.tensors import EventTensors
from evinterp.simulation.patterns import dead_leaves
from tests.conftest import psnr, write_stamped
from tests.rigs import write_video
from tests.test_deblur import blurry_recording, blurry_video

WALL = dead_leaves(0, 192, 700)
MPS_IS_FULL = "MPS backend out of memory (MPS allocated: 9.05 GiB, other allocations: 1.2 MiB, max allowed: 9.07 GiB)"


def pan(shifts, height=64, width=96):
    return [WALL[:height, 4 * shift :][:, :width].copy() for shift in shifts]


def count_calls(monkeypatch, calls, owner, name):
    work = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.update([name]) or work(*arguments))


def assert_ranges_join(make, edges, **options):
    whole, limits = list(make(**options)), [None, *edges, None]
    parts = [
        frame for start, end in zip(limits, limits[1:], strict=False) for frame in make(start=start, end=end, **options)
    ]
    # A CPU's convolutions round differently in batches of other sizes, which rarely tips one value.
    differences = np.abs(np.subtract(parts, whole, dtype=int))
    assert len(parts) == len(whole) and differences.sum() <= 2 and differences.max() <= 1


@pytest.mark.parametrize("factor", [2, 2.5])
@pytest.mark.parametrize(
    "shifts, stamps",
    [
        (range(6), range(0, 240, 40)),
        ([0, 1, 2, 4, 5, 6], [0, 40, 80, 160, 200, 240]),
        ([0, 1, 1, 1, 4, 5, 5, 7], range(0, 320, 40)),
    ],
)
def test_slowmo_ranges_join(shifts, stamps, factor):
    path = write_stamped("in.mp4", pan(shifts), stamps)
    assert_ranges_join(evinterp.slowmo_frames, [0.04, 0.08, 0.16, 0.2], frames=path, factor=factor, extrapolate=True)


@pytest.mark.parametrize("events", [False, True])
@pytest.mark.parametrize("options", [{}, {"factor": 4, "extrapolate": True}, {"factor": 4.5}])
def test_deblur_ranges_join(events, options):
    path = blurry_recording("in.h5", 7) if events else blurry_video(range(7), 0.8, (48, 64))
    assert_ranges_join(evinterp.deblur_frames, [0.04, 0.2], frames=path, shutter=288, **options)


def test_a_range_may_lie_on_either_side_of_a_long_pause():
    path = write_stamped("in.mp4", pan(range(6)), [0, 40, 80, 90_000, 90_040, 90_080])
    with pytest.raises(evinterp.EvinterpError, match="pause"):
        evinterp.slowmo_frames(path)
    assert [len(list(evinterp.slowmo_frames(path, factor=2, **side))) for side in ({"end": 1}, {"start": 1})] == [6, 6]


def test_a_pair_is_prepared_and_binned_once_at_any_factor(ball, monkeypatch):
    calls = Counter()
    count_calls(monkeypatch, calls, Interpolator, "prepare")
    count_calls(monkeypatch, calls, EventTensors, "maps")
    assert len(list(evinterp.slowmo_frames(ball, factor=20, end=0.08))) == 40
    assert calls == {"prepare": 2, "maps": 2}


def test_an_exposure_is_restored_once_at_any_factor(monkeypatch):
    calls = Counter()
    for name in "forward", "knot_corrections":
        count_calls(monkeypatch, calls, Deblurrer, name)
    list(evinterp.deblur_frames(blurry_video(range(3), size=(48, 64)), factor=12, shutter=360))
    assert calls == {"forward": 3, "knot_corrections": 2}  # without events, only the end frames need their knots


def test_cpu_workers_draw_what_one_thread_does():
    path, threads, results = blurry_recording("in.h5"), torch.get_num_threads(), []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            results.append(list(evinterp.deblur_frames(path, factor=5, extrapolate=True, device="cpu")))
    finally:
        torch.set_num_threads(threads)
    assert psnr(*results) > 60


def test_with_one_worker_only_the_readers_thread_makes_tensors(monkeypatch):
    """As on a GPU."""
    path, threads = blurry_video(range(3), size=(48, 64)), set()
    monkeypatch.setattr("evinterp.inference.runtime.MOST_WORKERS", 1)
    for name in "tensor", "from_numpy":
        work = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *a, work=work, **k: threads.add(threading.get_ident()) or work(*a, **k))
    evinterp.deblur(path, factor=4, shutter=360)
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError(MPS_IS_FULL)])
@pytest.mark.parametrize(
    "owner, name",
    [
        (Interpolator, "prepare"),
        (Interpolator, "find_motion"),
        (Interpolator, "draw"),
        (Deblurrer, "forward"),
        (Deblurrer, "knot_corrections"),
        (Mixer, "forward"),
        (EventTensors, "maps"),
    ],
)
def test_every_stage_retries_when_memory_runs_out_and_then_says_so(owner, name, error, monkeypatch, refusal):
    path, work, failures = blurry_recording("in.h5"), getattr(owner, name), [error]

    def cramped(*arguments):
        if failures:
            raise failures.pop()
        return work(*arguments)

    monkeypatch.setattr(owner, name, cramped)
    assert len(list(evinterp.deblur_frames(path, factor=4))) == 9 and not failures
    failures += [error] * 100
    assert "out of memory" in refusal("deblur", path, "--factor", 4)


def test_training_says_when_memory_runs_out(monkeypatch, refusal):
    def full(*_, **options):
        raise RuntimeError(MPS_IS_FULL)

    monkeypatch.setattr(Interpolator, "draw", full)
    assert "out of memory" in refusal("train", write_video(Path("in.mkv"), pan(range(6)), codec="ffv1"), "--steps", 1)


def test_other_errors_are_not_taken_for_a_full_device(clip, monkeypatch):
    monkeypatch.setattr(Interpolator, "draw", lambda *_: torch.ones(2) + torch.ones(3))
    monkeypatch.delattr(Budget, "halved")
    with pytest.raises(RuntimeError, match="size of tensor"):
        list(evinterp.slowmo_frames(clip))


def test_a_gpu_that_cannot_compute_is_passed_over(clip, run, refusal, monkeypatch):
    ones = torch.ones

    def no_kernels(*shape, device=None, **options):
        if device is not None and device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nadvice")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    printed = run("slowmo", "--frames", clip, "--factor", 2)
    assert "note: running on the CPU" in printed and "no kernel image" in printed and "s on cpu" in printed
    assert "no kernel image" in refusal("slowmo", "--frames", clip, "--device", "cuda", "-o", "other.mp4")


@pytest.mark.parametrize("training, has_bfloat16", [(False, True), (True, False), (True, True)])
def test_a_cpu_draws_in_float32_and_trains_in_bfloat16_if_it_has_that(training, has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    with devices.precision(torch.device("cpu"), training):
        assert ((torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32) != (training and has_bfloat16)


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)


def test_python_exits_cleanly_after_a_half_read_stream():
    code = "import sys, evinterp\n"
    code += "a, b = evinterp.slowmo_frames(sys.argv[1]), evinterp.deblur_frames(sys.argv[1]); next(a), next(b)"
    done = python(code, blurry_recording("in.h5", 8))
    assert (done.returncode, done.stderr) == (0, "")


PEAKS = """
import re, sys, evinterp
from pathlib import Path
for name in sys.argv[2:]:
    if sys.argv[1] == "slowmo":
        evinterp.slowmo(name, factor=2, codec="ffv1", device="cpu")
    else:
        evinterp.deblur(name, factor=3, shutter=360, codec="ffv1", device="cpu")
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("command, count", [("slowmo", 130), ("deblur", 130)])
def test_memory_does_not_grow_with_length(command, count):
    names = [write_video(Path(f"{each}.mkv"), pan(range(each), 160, 176), codec="ffv1") for each in (14, count)]
    done = python(PEAKS, command, *names)
    assert done.returncode == 0, done.stderr
    short_kb, long_kb = map(int, done.stdout.split())
    floats_kb = (count - 14) * 160 * 176 * 3 * 4 / 1024  # what keeping one tensor for each input frame would add
    assert long_kb - short_kb < 0.6 * floats_kb


def test_eval_does_not_claim_events_that_it_did_not_use():
    path = blurry_recording("in.h5", 3, shutter=0.3, gaps=True)
    result = evinterp.evaluate(path)
    assert list(result.scores) == ["without events", "plain blend"] and "not used" in result.notes[-1]
