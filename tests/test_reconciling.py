import numpy as np
import pytest
import torch

from evinterp.inference import reconciling
from evinterp.inference.reconciling import Witness, reconcile, reconciled

SIZE = 64


def grey(values):
    return np.broadcast_to(np.round(values), (SIZE, SIZE))[..., None].astype(np.uint8)


def witness(blurry, length=4.0, beside_cut=False):
    return Witness(grey(blurry), torch.full((1, 1, SIZE // 4, SIZE // 4), length), beside_cut)


def blemished(level):
    frame = grey(level)
    frame[16:32, 16:32] += 20
    return frame


def run(times, step, exposures, beside_cut=False):
    """How much of a blemish that all the frames share is left in each."""
    witnesses = {index: witness(100, beside_cut=beside_cut) for index in range(len(exposures))}
    frames = reconciled(((time, blemished(100)) for time in times), step, np.array(exposures), witnesses)
    return np.array([int(frame[24, 24, 0]) - 100 for frame in frames])


@pytest.mark.parametrize("seed", range(20))
def test_only_frames_within_a_covered_exposure_change(seed):
    random = np.random.default_rng(seed)
    step, half = 1 / random.choice([1, 2, 2.5, 4, 7, 8, 13]), random.choice([0, 0.15, 0.3, 0.5])
    times = np.arange(0, 3 + step / 2, step)
    left, distance = run(times, step, [(time - half, time + half) for time in range(4)]), abs(times - times.round())
    assert len(left) == len(times) and (left[distance >= half + step / 2] == 20).all()
    inner = (distance <= half - step / 2) & (times > 0.5) & (times < 2.5)
    assert (abs(left[inner]) <= 5).all() if 2 * half >= 3 * step else (left == 20).all()
    assert (left[times < 0.5 - step / 2] == 20).all()  # only half of the first exposure is drawn


def test_a_frame_astride_a_cut_is_not_mixed_in():
    assert (run(np.arange(5) / 4 - 0.5, 1 / 4, [(-0.5, 0.5)], beside_cut=True) == 20).all()


def test_too_many_frames_are_not_held(monkeypatch):
    monkeypatch.setattr(reconciling, "MOST_HELD_BYTES", 5 * SIZE**2)
    source = iter([(time, blemished(100)) for time in np.arange(-3, 4) / 7])
    next(reconciled(source, 1 / 7, np.array([(-0.5, 0.5)]), {0: witness(100)}))
    assert len(list(source)) == 6


@pytest.mark.parametrize("flaw", ["noise", "linear light", "long steps"])
def test_right_frames_stay_right(flaw):
    frames = [grey(np.where(np.arange(SIZE) > 20 + (8 if flaw == "long steps" else 1) * k, 220, 30)) for k in range(5)]
    stack = np.array(frames, float)[..., 0]
    recorded = {
        "noise": witness(stack.mean(0) + np.random.default_rng(0).normal(0, 3, (SIZE, SIZE))),
        "linear light": witness((stack**2.2).mean(0) ** (1 / 2.2)),
        "long steps": witness(np.interp(np.arange(SIZE), (16, 56), (30, 220)), length=40.0),
    }[flaw]
    assert (np.array(reconcile(frames, [0.2] * 5, recorded)) - stack[..., None]).std() < 1
