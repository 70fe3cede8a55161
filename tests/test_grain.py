from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from evinterp.inference import jobs
from evinterp.simulation.patterns import dead_leaves
from tests.rigs import write_video
from tests.test_deblur import blurry_video

WALL = cv2.GaussianBlur(dead_leaves(2, 128, 256), (0, 0), 2) * 0.15 + 60
BAR = 20


def clean(time):
    return WALL[:, round(4 * time) :][:, :192]


def grainy(blur=0.0, channels=3):
    random, images = np.random.default_rng(0), []
    for time in range(4):
        noise = random.normal(size=(128, 192, channels))
        noise = np.atleast_3d(cv2.GaussianBlur(noise, (0, 0), blur)) if blur else noise
        images.append(np.rint(clean(time) + noise * 6 / noise.std()).astype(np.uint8))
        images[-1][:BAR] = 16
    return write_video(Path("in.mkv"), images, codec="ffv1")


def both(make, path, **options):
    return [np.array(list(make(path, factor=4, grain=grain, **options)), float) for grain in (True, False)]


def grain_levels(frames):
    return np.array([(frame - clean(index / 4))[BAR + 8 :, 8:-8].std() for index, frame in enumerate(frames[:13])])


@pytest.mark.parametrize("blur", [0, 0.8])
def test_grain_is_even(blur):
    with_grain, without = map(grain_levels, both(evinterp.slowmo_frames, grainy(blur)))
    assert np.abs(with_grain - 6).max() < 0.7 and without.min() < 4.8


def test_grain_is_even_between_restored_frames():
    with_grain, without = map(grain_levels, both(evinterp.deblur_frames, grainy(), shutter=90))
    assert np.ptp(with_grain) < np.ptp(without) / 2


def clean_pan(step):
    wall = dead_leaves(2, 128, 256)
    images = [cv2.warpAffine(wall, np.array([[1, 0, -step * time], [0, 1, 0.0]]), (192, 128)) for time in range(3)]
    return write_video(Path("in.mkv"), images, codec="ffv1")


@pytest.mark.parametrize("command", ["slowmo", "deblur"])
def test_sharpness_is_even_between_key_frames(command):
    if command == "slowmo":
        results = both(evinterp.slowmo_frames, clean_pan(5))
    else:
        results = both(evinterp.deblur_frames, blurry_video(range(3), 0.5), shutter=180)
    greys = [frames[:9].mean(3) for frames in results]
    even, plain = (
        np.array([(grey - cv2.GaussianBlur(grey, (3, 3), 0))[16:-16, 16:-16].std() for grey in each]) for each in greys
    )
    dips = [(each / np.interp(range(9), (0, 4, 8), each[::4])).min() for each in (even, plain)]
    assert dips[0] > 0.96 > dips[1]


def test_grain_keeps_its_colour_and_stays_out_of_bars():
    added = np.subtract(*both(evinterp.slowmo_frames, grainy(channels=1)))[2]
    assert not added[:BAR].any() and added.std() > 2 and np.ptp(added, axis=2).mean() < 1.5


@pytest.mark.parametrize("step", [0, 2.5, 7.3])
def test_clean_footage_gains_none(step, monkeypatch):
    monkeypatch.setattr(jobs, "EVEN_SHARPNESS", replace(jobs.EVEN_SHARPNESS, applies=lambda _: False))
    np.testing.assert_array_equal(*both(evinterp.slowmo_frames, clean_pan(step)))


def test_grainy_ranges_join():
    path = grainy()
    whole, part = (list(evinterp.slowmo_frames(path, factor=3, start=start)) for start in (None, 0.05))
    np.testing.assert_array_equal(whole[6:], part)
