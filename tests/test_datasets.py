"""`eval --dataset`, on small files in the layouts that the public sets unpack to."""

import json
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import torch

import evinterp
from evinterp.api.datasets import DATASETS
from evinterp.api.simulate import watch
from evinterp.events.writers import Shot
from evinterp.media import Events
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import psnr, write_stamped
from tests.pans import scene

SPURT = [0, 3, 6, 8, 9, 10, 11, 12, 13]  # a pan that slows, which the two ends alone do not show


def write_images(folder, images, first=0):
    Path(folder).mkdir(parents=True)
    for number, image in enumerate(images, first):
        cv2.imwrite(f"{folder}/{number:06d}.png", image[..., ::-1])


def events_between(images, times_us):
    """A block for each pair of images."""
    shots = (Shot(int(time), 0, image) for time, image in zip(times_us, images, strict=True))
    return [x for x in watch(shots, SensorSettings(), Rng(0, torch.device("cpu"))) if isinstance(x, Events)]


def gopro(folder, moments):
    write_images(folder, map(scene, moments), first=1)


def hs_ergb(folder, moments):
    """File n ends at image n, and the last image has no stamp."""
    images, times = [scene(moment) for moment in moments], 3_000_000 + 6250 * np.arange(len(moments))
    write_images(f"{folder}/images_corrected", [*images, images[0]])
    np.savetxt(f"{folder}/images_corrected/timestamp.txt", times, "%.1f")
    Path(folder, "events_aligned").mkdir()
    for number, seen in enumerate(events_between(images, times), 1):
        x, y = seen.x.astype("f4"), seen.y.astype("f4")
        np.savez(f"{folder}/events_aligned/{number:06d}.npz", x=x, y=y, t=seen.t, p=seen.p.astype("u1"))


def bs_ergb(folder, moments):
    """File n starts at image n, and coordinates are in 1/32 pixel."""
    images = [np.hstack([scene(moment), scene(moment + 64)]) for moment in moments]
    times = 2_810_536 + 35_714 * np.arange(len(moments))
    write_images(f"{folder}/images", images)
    np.savetxt(f"{folder}/images/timestamp.txt", times, "%.1f")
    Path(folder, "events").mkdir()
    for number, seen in enumerate(events_between(images, times)):
        x, y = seen.x.astype("u2") * 32, seen.y.astype("u2") * 32
        np.savez(f"{folder}/events/{number:06d}.npz", x=x, y=y, timestamp=seen.t, polarity=seen.p.astype("u1"))


def reblur(path, with_truth=True):
    """Grey frames in three channels, 262 rows high, with times as floats of microseconds."""
    sharp = [np.vstack([scene(moment)[:, :32, [1, 1, 1]]] * 6)[:262] for moment in range(15)]
    times = 21_964_189.0 + 7000 * np.arange(15)
    blurry = [np.mean(sharp[first : first + 7], 0).round().astype(np.uint8) for first in (0, 8)]
    truths, seen = [sharp[3], sharp[11]], Events.join(events_between(sharp, times))
    Path(path).parent.mkdir(parents=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(sensor_resolution=(262, 32), num_events=len(seen), num_imgs=2)
        file.update({"events/ts": seen.t.astype("f8"), "events/xs": seen.x, "events/ys": seen.y, "events/ps": seen.p})
        for index, (start, end) in enumerate(times[[[0, 6], [8, 14]]]):
            stored = file.create_dataset(f"images/image{index:09d}", data=blurry[index])
            stored.attrs.update(timestamp=end, exposure_start=start, exposure_end=end, exposure_time=end - start)
            if with_truth:
                file[f"sharp_images/image{index:09d}"] = np.vstack([truths[index][:260], 255 - truths[index][260:]])
    return [image[:260] for image in blurry], [image[:260] for image in truths]


def only(batch):
    assert not batch.failures
    (result,) = batch.results.values()
    return result


def psnrs(result):
    return [scores["psnr"] for scores in result.scores.values()]


def test_gopro_skips_seven_in_the_test_split(run):
    gopro("GOPRO_Large_all/test/GOPR0384_11_00", SPURT)
    gopro("GOPRO_Large_all/test/GOPR0384_11_05", [*range(17), 0])
    gopro("GOPRO_Large_all/train/GOPR0372_07_00", range(9))
    facts = json.loads(run("eval", "--dataset", "gopro", ".", "-o", "pictures/", "--json"))
    first, second = facts["results"].values()
    assert (first["frames"], second["frames"], second["centres"]) == (7, 14, [4, 12])
    assert facts["notes"] == ["the test split has 11 sequences, and these are 2"]
    own = [each["scores"]["plain blend"]["psnr"] for each in (first, second)]
    blends = [(scene(a) / 2 + scene(b) / 2).round() for a, b in ((0, 13), (0, 8), (8, 16))]
    expected = np.mean(own), np.average(own, weights=(7, 14)), psnr(blends, map(scene, (9, 4, 12)))
    means = [facts[name]["plain blend"]["psnr"] for name in ("scores", "frame_scores", "centre_scores")]
    assert means == pytest.approx(expected, abs=0.1) and Path("pictures/GOPR0384_11_05-eval.png").exists()


def test_gopro_with_simulated_events(run):
    gopro("test/GOPR0384_11_00", SPURT)
    lines = run("eval", "--dataset", "gopro", "test/GOPR0384_11_00", "--simulate-events").splitlines()
    with_events, *others = (float(line.split()[4]) for line in lines if "Centre frames" in line)
    assert with_events > max(others) + 3


def test_gopro_is_deblurred_from_means_of_seven():
    gopro("test/GOPR0384_11_00", range(14))
    result = only(evinterp.evaluate(".", dataset="gopro", model="deblur"))
    assert (result.frames, result.centres) == (14, [3, 10]) and "exact mean of every 7" in result.notes[0]
    assert result.scores["without events"]["psnr"] > result.scores["blurry input"]["psnr"] + 1


@pytest.mark.parametrize("name, power", [("gopro-blur", 1), ("gopro-blur-gamma", 2.2)])
def test_gopro_pairs(name, power):
    exposures, sharp = np.array([[scene(5 * k + step) for step in range(5)] for k in range(2)]), [scene(2), scene(7)]
    blurry = {each: np.uint8(np.mean(exposures**each, 1) ** (1 / each)) for each in (1.0, 2.2)}
    for folder, images in ("blur", blurry[1]), ("blur_gamma", blurry[2.2]), ("sharp", sharp):
        write_images(f"GOPRO_Large/test/GOPR0384_11_05/{folder}", images, first=4001)
    result = only(evinterp.evaluate("GOPRO_Large", dataset=name))
    assert result.scores["blurry input"]["psnr"] == pytest.approx(psnr(blurry[power], sharp), abs=0.02)
    assert (result.model, result.frames) == ("deblur", 2) and "360°" in result.notes[0]


def test_adobe_takes_the_test_videos_and_counts_their_frames():
    for folder in "original_high_fps_videos", "__MACOSX/original_high_fps_videos":
        Path(folder).mkdir(parents=True)
        Path(folder, "._IMG_0183.MOV").write_bytes(b"a resource fork")
    Path("original_high_fps_videos/IMG_0001.mov").write_bytes(b"for training")
    video = write_stamped(Path("a.mov"), [scene(k) for k in range(9)], [0, 4, 8, 12, 16, 49, 82, 115, 148])
    video.rename("original_high_fps_videos/IMG_0183.MOV")
    result = only(evinterp.evaluate(".", dataset="adobe240"))
    assert result.frames == 7 and result.scores["without events"]["psnr"] > 35


def test_hs_ergb_keeps_close_and_far_apart():
    hs_ergb("hsergb/close/test/candle", SPURT)
    hs_ergb("hsergb/far/test/bridge_lake_01", SPURT[:7])
    close = only(evinterp.evaluate("hsergb", dataset="hs-ergb-close"))
    far = only(evinterp.evaluate("hsergb", dataset="hs-ergb-far", skip=5))
    assert (close.picture.name, close.frames, far.picture.name, far.frames) == (
        "candle-eval.png",
        7,
        "bridge_lake_01-eval.png",
        5,
    )
    assert psnrs(close)[0] > max(psnrs(close)[1:]) + 3


def test_bs_ergb_is_scored_as_it_was_aligned(run, monkeypatch):
    bs_ergb("bs_ergb/1_TEST/horse_11", [0, 5, 7])
    shutil.copytree("bs_ergb/1_TEST/horse_11", "bs_ergb/2_VALIDATION/horse_01")
    monkeypatch.delattr("evinterp.recording.pairing.Solver")
    result = only(evinterp.evaluate("bs_ergb", dataset="bs-ergb"))
    assert result.frames == 1 and psnrs(result)[0] > max(psnrs(result)[1:]) + 3
    printed = run("eval", "--dataset", "bs-ergb", "bs_ergb/2_VALIDATION")
    assert "may not be the test split" in printed and "horse_01" in printed


def test_reblur_is_scored_on_the_published_rows():
    blurry, truths = reblur("REBlur_rawevents/test/1-3-circle-50-zju.h5")
    reblur("REBlur_rawevents/addition/walk.h5", with_truth=False)
    result = only(evinterp.evaluate("REBlur_rawevents", dataset="reblur"))
    assert result.scores["blurry input"]["psnr"] == pytest.approx(psnr(blurry, truths), abs=0.02)
    assert psnrs(result)[0] > psnrs(result)[2] + 1 and any("42.0 ms" in note for note in result.notes)
    (cause,) = evinterp.evaluate("REBlur_rawevents/addition", dataset="reblur").failures.values()
    assert "no sharp frames" in cause


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("vimeo a", "use one of gopro"),
        ("gopro", "no input"),
        ("gopro gone", "no such file"),
        ("gopro-blur a", "GOPRO_Large.zip"),
        ("gopro .", "both a/test and b/test"),
        ("gopro a --truth b", "leave out --truth"),
        ("gopro a --capture-fps 30", "leave out --capture-fps"),
        ("reblur a --skip 3", "leave out --skip"),
        ("gopro-blur a --model slowmo", "leave out --model"),
    ],
)
def test_refusals(arguments, cause, refusal):
    for root in "ab":
        gopro(f"{root}/test/GOPR0384_11_00", range(1))
    assert cause in refusal("eval", "--dataset", *arguments.split())


def test_real_events_are_not_replaced(ball, refusal):
    assert "already has events" in refusal("eval", ball, "--simulate-events")


def test_the_help_names_every_set(run):
    unwrapped = "".join(run("eval", "--help").split())
    assert all(name in unwrapped for name in DATASETS)
