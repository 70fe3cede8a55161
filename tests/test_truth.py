"""`eval` against frames that are stored apart."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import evinterp
from tests import formats
from tests.conftest import psnr
from tests.pans import scene
from tests.rigs import write_video


def video(name, moments):
    return write_video(name, map(scene, moments), 25, "ffv1")


@pytest.mark.parametrize("count", [7, 8])
def test_high_rate_truth_scores_as_hidden_frames_do(count, run):
    given, truth = video("in.mkv", range(0, 16, 4)), video("truth.mkv", range(0, 2 * count, 2))
    result = json.loads(run("eval", given, "--truth", truth, "--json", "--start", 0.04))
    assert result["scores"] == evinterp.evaluate(truth, start=0.08).scores
    rows = result["per_frame"]["plain blend"]
    assert [row["frame"] for row in rows] == [3, 5]
    assert rows[0]["psnr"] == pytest.approx(psnr([scene(4) / 2 + scene(8) / 2], [scene(6)]), abs=0.05)


@pytest.mark.parametrize("truths, nearest", [([4, 7], [0, 1]), (range(3, 9), [0, 0, 0, 1, 1, 1])])
def test_sharp_truth_is_centred_on_each_exposure(truths, nearest):
    blurry = np.uint8([np.mean([scene(middle + step) for step in (-1, 0, 1)], 0).round() for middle in (4, 7)])
    truth = [scene(moment) for moment in truths]
    result = evinterp.evaluate(blurry, truth=truth, shutter=360, model="deblur" if len(truth) > 2 else None)
    assert (result.model, result.frames) == ("deblur", len(truth))
    assert result.scores["blurry input"]["psnr"] == pytest.approx(psnr(blurry[nearest], truth), abs=0.1)
    assert result.scores["without events"]["psnr"] > result.scores["blurry input"]["psnr"] - 1


def test_reblur_holds_its_own_truth(tmp_path):
    path = formats.hqf(tmp_path, exposures=True)
    with h5py.File(path, "a") as file:
        for index, image in enumerate(formats.IMAGES):
            file[f"sharp_images/image{index:09d}"] = image ^ (index + 1)
    result = evinterp.evaluate(path, model="deblur", align=False)
    expected = [psnr([image], [image ^ (index + 1)]) for index, image in enumerate(formats.IMAGES)]
    assert [row["psnr"] for row in result.per_frame["blurry input"]] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--truth five.mkv", "5 frames for the 4"),
        ("--truth small.mkv", "32x48 colour"),
        ("--truth in.mkv --model slowmo", "--model deblur"),
        ("--truth in.mkv --skip 2", "leave out --skip"),
        ("--truth gone.mkv", "no such file"),
        ("--shutter 90", "--truth"),
    ],
)
def test_refusals(options, cause, refusal):
    video("five.mkv", range(5))
    write_video(Path("small.mkv"), [scene(0)[:, :32]] * 4, 25, "ffv1")
    assert cause in refusal("eval", video("in.mkv", range(4)), *options.split())
