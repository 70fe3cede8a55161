"""Each frame's exposure, as `deblur` estimates it."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import evinterp
from evinterp.inference import shutter
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks
from evinterp.models.deblurrer.shutter import ShutterFeatures
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests.conftest import psnr
from tests.rigs import write_video
from tests.test_deblur import WALL, blurred, blurry_video, view

OPENING = [0.02] * 4 + [0.3, 0.6] + [0.9] * 4  # as when a camera turns from a window to a dim room


def video(images):
    return write_video(Path("in.mkv"), images, 25, "ffv1")


def shares(path):
    recording = open_recording(Inputs(path))
    lengths = Shutter().lengths(recording, Networks(device="cpu"))
    return [lengths[index] / recording.timeline.period_us for index in range(len(recording.frames))]


@pytest.mark.parametrize("share", [0, 0.5, 0.75, 1])
def test_a_steady_shutter_is_estimated(share):
    assert shares(blurry_video(range(4), share)) == pytest.approx([share] * 4, abs=0.11)


def test_stripes_along_the_motion_do_not_hide_the_blur():
    stripes = cv2.resize(np.random.default_rng(0).normal(0, 25, (1, 80)), (400, 200))[..., None]
    wall = (WALL * 0.6 + 50 + stripes).clip(0, 255)

    def exposed(time):
        shifts = [np.array([[1, 0, -40], [0, 1, -10 - 10 * (time + phase)]]) for phase in np.arange(15) / 20]
        return np.mean([cv2.warpAffine(wall, shift, (160, 128)) for shift in shifts], 0).astype(np.uint8)

    assert shares(video(map(exposed, range(5)))) == pytest.approx([0.75] * 5, abs=0.11)


def test_automatic_exposure_harms_no_frame():
    images = [blurred(time, share) for time, share in enumerate(OPENING)]
    sharp = list(evinterp.deblur_frames(video(images)))
    gains = [psnr([sharp[time]], [view(time)]) - psnr([images[time]], [view(time)]) for time in range(len(images))]
    np.testing.assert_array_equal(sharp[:4], images[:4])
    assert min(gains) >= 0 and min(gains[5:]) > 2


def test_the_summary_gives_the_range_of_exposures(run):
    printed = run("deblur", video([blurred(time, share) for time, share in enumerate([0] * 3 + [0.9] * 4)]))
    assert "exposure 0.0 to 3" in printed and "estimated from the blur" in printed


def test_each_shot_has_its_own_exposure():
    images = [blurred(time, 0.9) for time in range(3)] + [255 - view(time)[::-1] for time in range(3)]
    assert shares(video(images)) == pytest.approx([0.9] * 3 + [0] * 3, abs=0.11)


def test_an_estimate_does_not_depend_on_the_range(monkeypatch):
    path = video([blurred(time, share, (64, 96)) for time, share in enumerate(OPENING)])
    whole = list(evinterp.deblur_frames(path))
    monkeypatch.setattr(shutter, "_BLOCK", 3)
    np.testing.assert_array_equal(list(evinterp.deblur_frames(path, start=0.19, end=0.3)), whole[5:8])


@pytest.mark.parametrize("dip, doubt, expected", [(0.3, 0.05, 0.6), (0, 0.05, 0), (0, 1e-3, 0), (0, 1e-5, 0.6)])
def test_a_doubtful_blur_needs_a_cepstral_dip(dip, doubt, expected):
    chances = torch.full((21,), 1e-9)
    chances[0], chances[12] = doubt, 1 - doubt
    reading = shutter.Reading(chances.log(), torch.ones(21), torch.full((21,), dip))
    assert shutter.frame_share([shutter.Evidence(reading, False)] * 5, 2, torch.zeros(21)) == pytest.approx(expected)


@pytest.mark.parametrize("softness", [1.5, 2.5, 4])
def test_soft_focus_is_left_alone(softness):
    noise = np.random.default_rng(0).normal(0, 1, (5, 128, 160, 3))
    soft = [cv2.GaussianBlur(view(time), (0, 0), softness) + grain for time, grain in enumerate(noise)]
    assert shares(video([image.round().clip(0, 255).astype(np.uint8) for image in soft])) == [0] * 5


def test_neither_a_lens_nor_noise_counts_as_a_dip():
    def dip(along, across):
        return float(ShutterFeatures(None, None, torch.tensor([True]), None, torch.tensor([[[along, across]]])).dip())

    assert max(dip(0.48, 0.47), dip(0.39, 0.26)) < shutter._CLEAR_DIP < min(dip(0.6, 0.3), dip(2.7, 2.7))


def test_a_doubtful_blur_must_fit_the_spectra():
    chances = torch.full((21,), 1e-9)
    chances[0], chances[12] = 0.03, 0.97
    reading = shutter.Reading(chances.log(), torch.full((21,), -0.8), torch.ones(21))
    assert shutter.frame_share([shutter.Evidence(reading, False)] * 5, 2, torch.zeros(21)) == 0
