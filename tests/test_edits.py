from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from evinterp.simulation.patterns import dead_leaves
from tests.conftest import psnr
from tests.rigs import write_video

RANDOM = np.random.default_rng(0)
LOOKS = {
    "plain": lambda image: image,
    "side bars": lambda image: np.pad(image[:, :96], ((0, 0), (112, 112), (0, 0))),
    "top bars": lambda image: np.pad(image, ((64, 64), (0, 0), (0, 0)), constant_values=16),
    "dark": lambda image: (image * 0.1 + 8 + RANDOM.normal(0, 1, image.shape)).clip(0).astype(np.uint8),
    "caption": lambda image: cv2.putText(image.copy(), "A caption", (20, 170), 0, 1.2, (255, 255, 255), 3),
}


def notes(images, **options):
    path = write_video(Path("in.mkv"), images, codec="ffv1")
    return evinterp.slowmo(path, None, "out/", factor=1, **options).notes


@pytest.mark.parametrize("look", LOOKS)
def test_cuts_are_found(look):
    assert notes(LOOKS[look](dead_leaves(seed, 192, 256)) for seed in range(4)) == ["scene cuts before frames 1, 2, 3"]


@pytest.mark.parametrize("look", ["plain", "top bars", "dark", "caption"])
def test_a_fast_pan_is_no_cut(look):
    wall = dead_leaves(0, 192, 600)
    assert notes(LOOKS[look](wall[:, left : left + 256].copy()) for left in (0, 50, 130, 230)) == []


def ball_at(heights):
    wall = dead_leaves(1, 96, 128) // 2
    return [cv2.circle(wall.copy(), (64, height), 12, (250, 240, 60), -1) for height in heights]


@pytest.mark.parametrize("heights", [[30, 50, 70, 70, 50, 30], [58, 62, 66, 66, 62, 58]])
def test_a_bounce_is_no_repeat(heights):
    images = ball_at(heights)
    frames = evinterp.slowmo_frames(write_video(Path("in.mkv"), images, codec="ffv1"), factor=1)
    np.testing.assert_array_equal(list(frames), images)


def test_a_copy_amid_a_small_subjects_motion_is_replaced():
    path = write_video(Path("in.mkv"), ball_at([30, 34, 38, 38, 46, 50]), codec="ffv1")
    frames = list(evinterp.slowmo_frames(path, factor=1))
    assert psnr([frames[3]], ball_at([42])) > psnr(ball_at([38]), ball_at([42])) + 3


def test_no_cuts_turns_off_both():
    wall = dead_leaves(0, 96, 200)
    images = [*(wall[:, left : left + 128].copy() for left in (0, 4, 4, 12)), dead_leaves(5, 96, 128)]
    assert len(notes(images)) == 2 and notes(images, cuts=False, overwrite=True) == []
