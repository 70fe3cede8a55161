from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from tests.conftest import psnr


def disc(time):
    return cv2.circle(np.zeros((96, 128), np.uint8), (round(16 * (30 + 10 * time)), 768), 320, 255, -1, cv2.LINE_AA, 4)


def blurred_disc(time):
    return np.mean([disc(time + phase) for phase in np.linspace(-0.5, 0.5, 11)], 0).round().astype(np.uint8)


def write_shapes(alphas, colour):
    """The hidden colour is green, which must not show."""
    Path("in").mkdir()
    for index, alpha in enumerate(alphas):
        image = np.where(alpha[..., None] > 0, colour[::-1], (0, 255, 0)).astype(np.uint8)
        cv2.imwrite(f"in/{index}.png", np.dstack([image, alpha]))
    return "in"


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 40, 40)])
def test_a_shape_moves_and_keeps_its_colour(colour):
    path = write_shapes(map(disc, range(3)), colour)
    frames = list(evinterp.slowmo_frames(path, factor=2))
    alpha = frames[1][..., 3]
    assert psnr([alpha], [disc(0.5)]) > 28 and not alpha[:, 70:].any() and (alpha[40:56, 28:42] == 255).all()
    assert np.abs(frames[1][alpha > 128][:, :3] - np.array(colour)).mean() < 6
    np.testing.assert_array_equal(frames[0], cv2.imread("in/0.png", cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]])


@pytest.mark.parametrize("colour", [(0, 0, 0), (200, 40, 40)])
@pytest.mark.parametrize("options", [{}, {"factor": 5, "extrapolate": True}])
def test_alpha_is_deblurred(colour, options):
    path = write_shapes(map(blurred_disc, range(3)), colour)
    frames = list(evinterp.deblur_frames(path, shutter=360, **options))
    alpha = frames[len(frames) // 2][..., 3]
    assert psnr([alpha], [disc(1)]) > psnr([blurred_disc(1)], [disc(1)]) + 2 and not alpha[:, 80:].any()


def test_a_shape_may_fill_one_frame():
    frames = list(evinterp.slowmo_frames(write_shapes([disc(0), disc(0) | 255], (9, 9, 9)), factor=2, cuts=False))
    assert frames[1][48, 30, 3] == 255 and (frames[2][..., 3] == 255).all()


def test_the_other_commands_see_it_over_black():
    path = write_shapes((disc(time / 2) for time in range(7)), (200, 40, 40))
    assert evinterp.info(path)["frames"]["alpha"]
    assert evinterp.evaluate(path).scores["without events"]["psnr"] > 30
    assert evinterp.train(path, steps=1).standing.step == 1
    recording = evinterp.simulate(path, "rec.h5").output
    assert not next(evinterp.slowmo_frames(recording))[0, 0].any()
    assert evinterp.align(path, recording).picture.exists()
    assert next(evinterp.slowmo_frames(path, recording)).shape == (96, 128, 4)
