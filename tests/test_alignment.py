import json
from dataclasses import replace
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import evinterp
from evinterp import EvinterpError
from evinterp.alignment.calibration import Calibration
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests.conftest import psnr
from tests.rigs import Rig, World, write_video

RIG = Rig(seed=3, roll=2, field_ratio=1.2, speed=3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return RIG.write(tmp_path_factory.mktemp("rig"))


def assert_aligned(rig, *files, **options):
    recording = open_recording(Inputs(*files, **options))
    pixels, periods = rig.errors(recording)
    assert pixels < 1 and periods < 0.05 and recording.geometry.inverted == rig.inverted
    return recording


@pytest.mark.parametrize(
    "rig",
    [
        Rig(1, field_ratio=1.9, turn=1, inverted=True, lead=150.4, frames=20, speed=3),
        Rig(2, field_ratio=0.55, turn=5, roll=-3, sensor_size=(128, 128), lead=-8.6, frames=24, speed=5),
        Rig(4, turn=4, capture_fps=240, perspective=(0.03, -0.02), tail=-4, frames=16, speed=3),
        Rig(5, frames=300, drift=1e-3, steps=3, speed=3),
    ],
    ids=["mirrored and early", "turned and late", "exchanged and slowed", "drifting"],
)
def test_rigs_are_found(rig, tmp_path):
    assert assert_aligned(rig, *rig.write(tmp_path), capture_fps=rig.capture_fps).geometry.lens is None


def test_two_cameras_do_no_harm_and_leave_no_seam(files):
    both, alone = (
        list(evinterp.slowmo_frames(*files, factor=2))[1:-2:2],
        list(evinterp.slowmo_frames(files[0], factor=2))[1:-2:2],
    )
    truth = [World(RIG.seed, RIG.frame_size, RIG.speed).at(time + 0.5) for time in range(len(both))]
    assert psnr(both, truth) > psnr(alone, truth) - 0.05
    by_column = [np.square(np.array(frames, float) - truth).mean((0, 1, 3)) for frames in (both, alone)]
    assert (by_column[0] < 1.5 * by_column[1] + 5).all()


@pytest.mark.parametrize("lag, align, corrected", [(0.3, True, True), (0.0, True, False), (0.3, False, False)])
def test_given_timestamps_are_checked(lag, align, corrected, tmp_path):
    rig = Rig(6, sensor_size=(120, 160), speed=3)
    video, events = rig.write(tmp_path)
    given = rig.times_us - round(lag * rig.period_us)
    np.savetxt("times.txt", given / 1e3, "%.3f")
    recording = open_recording(Inputs(video, events, "times.txt", align=align))
    assert any("moved by" in note for note in recording.notes) == corrected and recording.geometry.to_sensor is None
    np.testing.assert_allclose(
        recording.frames.times_us - (rig.times_us if corrected else given), 0, atol=corrected * rig.period_us / 20
    )


def test_triggers_give_the_times_even_of_a_slowed_video(tmp_path):
    rig = replace(RIG, capture_fps=120)
    video, events = rig.write(tmp_path)
    with h5py.File(events, "a") as file:
        file["EXT_TRIGGER/events"] = np.rec.fromarrays(
            [np.ones(rig.frames, int), rig.times_us - 1000], names=["p", "t"]
        )
    assert any("trigger" in note for note in assert_aligned(rig, video, events).notes)


def test_unrelated_and_motionless_recordings_are_refused(files, refusal, tmp_path):
    video, events = RIG.write(tmp_path, events_seed=99)
    assert "--offset" in refusal("slowmo", "--frames", video, "--events", events)
    still = write_video(Path("still.mp4"), [World(0, RIG.frame_size).at(0)] * 6)
    assert "nothing moves" in refusal("align", "--frames", still, "--events", files[1])


def test_another_moment_of_the_same_scene_is_refused(files):
    world = World(RIG.seed, RIG.frame_size, RIG.speed)
    with pytest.raises(EvinterpError, match="cannot be aligned"):
        open_recording(Inputs(write_video(Path("later.mp4"), map(world.at, range(300, 312))), files[1]))


def test_a_calibration_is_saved_and_serves_another_take(files, run, refusal, tmp_path):
    printed = run("align", "--frames", files[0], "--events", files[1], "-o", "rig.json")
    assert (
        all(word in printed for word in ("Offset", "Drift", "Geometry", "Confidence"))
        and cv2.imread("rig.png").shape[1] > 1000
    )
    assert_aligned(RIG, *files, calibration="rig.json")
    other = replace(RIG, seed=8, lead=7.8)
    recording = assert_aligned(other, *other.write(tmp_path), calibration="rig.json")
    np.testing.assert_allclose(recording.geometry.matrix, json.loads(Path("rig.json").read_text())["frame_to_sensor"])
    small = write_video(Path("small.mp4"), [np.zeros((32, 32, 3), np.uint8)] * 3)
    assert "made for 160x120" in refusal("slowmo", "--frames", small, "--events", files[1], "--calibration", "rig.json")


def test_calibration_format_1_opens(tmp_path):
    stored = {
        "evinterp_calibration": 1,
        "frame_size": {"width": 4, "height": 3},
        "sensor_size": {"width": 8, "height": 6},
        "frame_to_sensor": [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]],
        "inverted_polarity": True,
        "take": "a",
        "first_frame_us": 1_700_000_000_000_001,
        "drift": 1e-5,
        "confidence": 0.9,
    }
    Path("old.json").write_text(json.dumps(stored), "utf-8-sig")
    Calibration.load(Path("old.json")).save(Path("new.json"))
    assert json.loads(Path("new.json").read_text()) == stored | {"evinterp_calibration": 2, "lens": None}
    Path("old.json").write_text(json.dumps(stored | {"evinterp_calibration": 3}))
    with pytest.raises(EvinterpError, match="newer"):
        Calibration.load(Path("old.json"))
