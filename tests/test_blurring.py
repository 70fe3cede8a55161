"""`eval --model deblur`: the blur that it makes, and the truth that it accepts."""

import errno
import json
from pathlib import Path

import numpy as np
import pytest

import evinterp
from evinterp.api.blurring import Blur
from evinterp.api.simulate import START_US
from evinterp.events.writers import Shot, write_recording
from evinterp.recording.arrays import array_frames
from tests.conftest import psnr
from tests.pans import scene
from tests.rigs import World, write_video


def blurred(images, blur):
    frames = blur.apply(array_frames(images), Path())
    return np.array(list(frames.read(0, len(frames))))


@pytest.mark.parametrize(
    "shape, top", [((32, 32, 3), 255), ((33, 35, 1), 255), ((32, 32, 3), 65535), ((9, 9, 1), 65535)]
)
def test_a_camera_adds_up_light_while_its_shutter_is_open(shape, top):
    levels = [0, 0, 1, 0, 0, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0]
    images = [np.full(shape, level * top, np.min_scalar_type(top)) for level in levels]
    result = blurred(images, Blur.of("camera", 8, None))
    assert (result.shape, result.dtype) == ((2, *shape), images[0].dtype)
    assert result.mean((1, 2, 3)) / top == pytest.approx([0.2 ** (1 / 2.2), 0.5], abs=0.01)


def test_a_camera_adds_the_same_slight_faults_each_time():
    first, second = (blurred([scene(0)] * 13, Blur.of("camera", 8, None)) for _ in range(2))
    assert np.array_equal(first, second) and 28 < psnr(first, [scene(0)] * 2) < 45


def test_camera_blur_is_the_default_and_is_restored(run):
    world = World(0, (96, 128), 10)
    write_video(Path("in.mkv"), (world.at(step / 8) for step in range(21)), 240, "ffv1")
    result = json.loads(run("eval", "in.mkv", "--model", "deblur", "--shutter", 225, "--json"))
    assert "5 of every 8 frames" in result["notes"][0] and result["centres"] == [2, 10, 18]
    assert [row["frame"] for row in result["per_frame"]["without events"]] == list(range(2, 19))
    assert result["scores"]["without events"]["psnr"] > result["scores"]["blurry input"]["psnr"] + 1


@pytest.mark.parametrize("options, exposed, last", [({}, 3, 6), ({"exposure": 20}, 2, 5)])
def test_the_shutter_is_estimated_unless_it_is_given(options, exposed, last):
    result = evinterp.evaluate([scene(k) for k in range(8)], model="deblur", skip=4, capture_fps=100, **options)
    assert f"{exposed} of every 5" in result.notes[0] and ("as given" in result.notes[1]) == bool(options)
    assert [row["frame"] for row in result.per_frame["blurry input"]] == list(range(1, last + 1))


def test_a_full_temporary_folder_is_named(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("evinterp.video.encoder.Encoder.write", fail)
    with pytest.raises(evinterp.EvinterpError, match="set TMPDIR"):
        blurred([scene(0)] * 13, Blur.of("camera", 8, None))


def test_exact_means_are_an_option():
    images = np.array([scene(moment) for moment in range(15)])
    result = evinterp.evaluate(images, model="deblur", blur="mean")
    means = images[:14].reshape(2, 7, *images.shape[1:]).mean(1).round().repeat(7, 0)
    assert result.scores["blurry input"]["psnr"] == pytest.approx(psnr(means, images[:14]), abs=0.01)
    assert (result.skip, result.frames, result.centres) == (6, 14, [3, 10])


def test_blurred_frames_are_not_taken_as_truth(run, refusal):
    world = World(0, (96, 128), 16)
    images = [np.mean([world.at(frame + step / 12) for step in range(11)], 0).astype(np.uint8) for frame in range(5)]
    write_video(Path("blurry.mkv"), images, 30, "ffv1")
    write_video(Path("sharp.mkv"), (world.at(frame + 5 / 12) for frame in range(5)), 30, "ffv1")
    options = "--model", "deblur", "--skip", 1
    assert "blurry.mkv: has about" in refusal("eval", "blurry.mkv", *options)
    assert "blurry.mkv: has about" in refusal("eval", "sharp.mkv", "--truth", "blurry.mkv")
    assert "blurry input" in run("eval", "blurry.mkv", *options, "--no-check-truth", "--end", 0.12)
    assert "a row of copies" in run("eval", "sharp.mkv", *options)


@pytest.mark.parametrize("exposure_us", [1000, 36_000])
def test_stored_exposures_tell_whether_the_truth_is_blurred(exposure_us, run, refusal):
    shots = [Shot(START_US + 40_000 * frame, exposure_us, scene(6 * frame)) for frame in range(4)]
    write_recording(Path("in.aedat4"), (48, 64), shots)
    command = "eval", "in.aedat4", "--model", "deblur", "--skip", 1
    assert "as given" in run(*command) if exposure_us == 1000 else "5 pixels of motion blur" in refusal(*command)


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--blur mean", "add --model deblur"),
        ("--model deblur --blur box", "camera or mean"),
        ("--model deblur --blur mean --shutter 90", "--blur camera"),
        ("--model deblur --shutter 20", "lasts 0 of every 8"),
        ("--model deblur --exposure 900", "from 2 to 8"),
        ("--model deblur", "--skip 7 needs 13"),
        ("--model deblur --blur mean --truth in.mkv", "leave out --blur"),
    ],
)
def test_refusals(options, cause, refusal):
    assert cause in refusal("eval", write_video(Path("in.mkv"), map(scene, range(4)), 25, "ffv1"), *options.split())
