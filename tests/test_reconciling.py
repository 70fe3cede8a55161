import numpy as np
import pytest

import evinterp
from evinterp.inference import groups
from evinterp.inference.groups import exposure_groups
from evinterp.inference.tiles import Budget
from evinterp.models.deblurrer.reconciler import Reconciler
from tests.conftest import psnr
from tests.test_deblur import blurry_recording, blurry_video, view

FRAME = np.zeros((4, 4, 1), np.uint8)


@pytest.mark.parametrize("seed", range(40))
def test_each_frame_is_passed_on_once_and_shares_make_up_the_exposure(seed):
    random = np.random.default_rng(seed)
    step, half = 1 / random.choice([0.5, 1, 2, 2.5, 4, 7, 8, 13]), random.choice([0, 0.15, 0.3, 0.5])
    times, middles = np.arange(0, 4 + step / 2, step).tolist(), np.arange(5.0)[:, None]
    reach = random.choice([half, 0.5])
    found = list(
        exposure_groups(((time, FRAME) for time in times), step, middles + (-half, half), middles + (-reach, reach), 16)
    )
    assert [time for group in found for time in group.times[group.own]] == times
    whole = [group for group in found if group.exposure is not None]
    # Only half of the first and of the last exposure is drawn.
    assert [group.exposure for group in whole] == ([1, 2, 3] if 2 * half >= 3 * step else [])
    for group in whole:
        assert sum(group.shares) == pytest.approx(1)
        assert np.dot(group.shares, group.times) == pytest.approx(group.exposure, abs=step / 10)


def test_too_many_frames_are_not_held(monkeypatch):
    monkeypatch.setattr(groups, "MOST_HELD_PIXELS", 5 * FRAME.size)
    source, exposures = iter([(time, FRAME) for time in np.arange(-3, 4) / 7]), np.array([(-0.5, 0.5)])
    assert (
        next(exposure_groups(source, 1 / 7, exposures, exposures, FRAME.size)).exposure is None
        and len(list(source)) == 6
    )


@pytest.mark.parametrize("kind", ["frames only", "events", "events during exposures"])
def test_revised_frames_beat_the_first_drawing(kind, monkeypatch):
    path = blurry_video(range(3), 0.8) if kind == "frames only" else blurry_recording("in.h5", gaps=kind != "events")
    truth = [view((index - 3) / 7) for index in range(21)]
    revised = list(evinterp.deblur_frames(path, extrapolate=True, shutter=288))
    monkeypatch.setattr(Reconciler, "forward", lambda network, draft: draft.frames)
    assert psnr(revised, truth) > psnr(evinterp.deblur_frames(path, extrapolate=True, shutter=288), truth) + 0.1


def test_tiles_match_the_whole(monkeypatch):
    path = blurry_video(range(2), size=(64, 336))
    whole = list(evinterp.deblur_frames(path, factor=5, extrapolate=True, shutter=360))
    monkeypatch.setattr(Budget, "of", lambda device: Budget(128**2, 1, 1))
    assert psnr(evinterp.deblur_frames(path, factor=5, extrapolate=True, shutter=360), whole) > 48
