"""What a viewer looks at stays whole: small fast things, limbs, overlays and the picture beside a flash."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.inference import parts
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import CPU, psnr
from tests.rigs import write_video

WALL = cv2.GaussianBlur(dead_leaves(7, 260, 420), (0, 0), 0.8)
RED = 235, 40, 50


def wall(x=0, y=0):
    return WALL[20 + y : 164 + y, 20 + x : 276 + x].copy()


def with_ball(image, x, y, radius=7):
    return cv2.circle(image, (round(16 * x), round(16 * y)), 16 * radius, RED, -1, cv2.LINE_AA, 4)


def redness(image):
    return np.abs(image.astype(int) - RED).max(2) < 60


def overlap(image, truth):
    """Of the red parts, as intersection over union: both a lost object and a ghost lower it."""
    return (redness(image) & redness(truth)).sum() / (redness(image) | redness(truth)).sum()


def slowed(frames, factor=2):
    path = write_video(Path("in.mkv"), frames, codec="ffv1")
    return list(evinterp.slowmo_frames(path, factor=factor, grain=False))


@pytest.mark.parametrize("pan", [0, 8])
@pytest.mark.parametrize("speed", [28, 72])
def test_a_ball_that_outruns_its_own_size_is_drawn_once(pan, speed):
    def scene(time):
        return with_ball(wall(round(pan * time)), 60 + speed * time, 50 + 20 * time)

    frames = slowed([scene(0), scene(1)], 4)
    assert min(overlap(frames[step], scene(step / 4)) for step in (1, 2, 3)) > 0.65


def test_the_reach_grows_with_the_frame(monkeypatch):
    def scene(time):
        return cv2.resize(with_ball(wall(), 40 + 80 * time, 70), None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)

    monkeypatch.setattr(parts, "MOST_SEARCHED", wall()[..., 0].size)
    assert overlap(slowed([scene(0), scene(1)])[1], scene(0.5)) > 0.6


@pytest.mark.parametrize("turn", [0.2, 0.4])
def test_a_swinging_limb_stays_whole(turn):
    def scene(time):
        angle = turn * (time - 0.5)
        end = round(16 * (128 + 110 * np.sin(angle))), round(16 * (135 - 110 * np.cos(angle)))
        return cv2.line(wall(round(4 * time)), (16 * 128, 16 * 135), end, RED, 9, cv2.LINE_AA, 4)

    assert overlap(slowed([scene(0), scene(1)])[1], scene(0.5)) > 0.7


def test_the_events_place_a_ball_that_swerves_in_its_own_colour():
    def scene(time):
        return with_ball(wall() // 3 + 150, 50 + 50 * time, 60 + 28 * np.sin(np.pi * time), 10)

    shots = (Shot(START_US + step * 1000, 100, scene(step / 32)) for step in range(65))
    write_recording(Path("in.h5"), scene(0).shape[:2], watch(shots, SensorSettings(), Rng(0, CPU), keep_every=32))
    frames = list(evinterp.slowmo_frames(events="in.h5", factor=2, grain=False))
    assert min(overlap(frames[index], scene(index / 2)) for index in (1, 3)) > 0.6


def test_subtitles_stay_still_over_a_pan():
    ink = cv2.putText(np.zeros((144, 256), np.uint8), "Mind the closing doors", (12, 110), 0, 0.6, 255, 2) > 127
    text = cv2.dilate(np.uint8(ink), np.ones((3, 3))) > 0
    frames = [np.where(text[..., None], np.uint8(255) * ink[..., None], wall(14 * time)) for time in range(3)]
    wrong = np.abs(np.array(slowed(frames)[1:4:2], int) - frames[0]).max(-1)[:, text] > 64
    assert wrong.mean() < 0.02


@pytest.mark.parametrize("padding, step", [(((21, 19), (0, 0)), (3, 18)), (((0, 0), (30, 30)), (25, 0))])
def test_nothing_leaks_into_black_bars(padding, step):
    frames = [np.pad(wall(step[0] * time, step[1] * time), (*padding, (0, 0))) for time in range(3)]
    bars = np.pad(np.zeros((144, 256), bool), padding, constant_values=True)
    assert np.array(slowed(frames, 3))[:, bars].max() <= 4


def test_frames_beside_a_flash_keep_their_detail():
    def flashed(image):
        return (image * 1.9).clip(0, 255).astype(np.uint8)

    frames = slowed([wall(0), wall(10), flashed(wall(20)), wall(30)])
    for index in (3, 5):
        truth = wall(5 * index) / 2 + flashed(wall(5 * index)) / 2
        assert psnr([frames[index][:, 16:-16]], [truth[:, 16:-16]]) > 33


def test_a_hop_between_equal_frames_keeps_its_colour_and_leaves_little_behind():
    def scene(time):
        return with_ball(wall()[:96, :96] // 4 + 170, 48, 30 + 26 * np.sin(np.pi * (time % 1)), 9)

    shots = (Shot(START_US + step * 1000, 100, scene(step / 32)) for step in range(65))
    write_recording(Path("in.h5"), (96, 96), watch(shots, SensorSettings(), Rng(0, CPU), keep_every=32))
    frame = list(evinterp.slowmo_frames(events="in.h5", factor=2, grain=False))[1].astype(int)
    red, true_red = (image[..., 0] - image[..., 1] for image in (frame, scene(0.5).astype(int)))
    assert (
        np.abs(red - true_red)[22:38, 40:56].mean() < 0.25 * true_red.max()
        and red[50:62, 42:54].mean() > 0.92 * true_red.max()
    )
