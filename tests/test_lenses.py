import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from evinterp import EvinterpError
from evinterp.alignment.calibration import Calibration
from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry, pixel_centres
from evinterp.alignment.lens import Lens
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.tensors import EventTensors
from tests.rigs import Optics, Rig, sampled_places

LENS = Lens((60.0, 40.0), 80.0, (0.2, 0.05), (0.01, -0.02))
BARREL = Rig(11, sensor_lens=Optics(0.18, (0.05, -0.04)), roll=2, speed=3)


@pytest.mark.parametrize("lens", [LENS, replace(LENS, radial=(-0.25, 0.02))], ids=["barrel", "pincushion"])
def test_a_lens_is_inverted_far_beyond_its_radius_too(lens):
    points = pixel_centres((60, 60)) * 10 - 240
    assert lens.plausible
    np.testing.assert_allclose(lens.distorted(lens.undistorted(points)), points, atol=0.01)


@pytest.mark.parametrize(
    "rig",
    [
        BARREL,
        Rig(12, frame_lens=Optics(0.15, (-0.04, 0.03)), turn=5, field_ratio=0.8, speed=3),
        Rig(13, sensor_lens=Optics(-0.1), frame_lens=Optics(0.06, (0.05, 0)), field_ratio=1.3, speed=3),
    ],
    ids=["sensor", "frames", "both"],
)
def test_events_are_read_through_the_fitted_lens(rig, tmp_path):
    recording = open_recording(Inputs(*rig.write(tmp_path)))
    errors = rig.misplacement(sampled_places(EventTensors(recording, torch.device("cpu")).view, rig.frame_size))
    assert np.nanmean(errors) < 0.25 and np.nanpercentile(errors, 95) < 0.6 and rig.errors(recording)[1] < 0.05


def test_a_lens_is_found_on_a_sensor_of_the_frames_size_with_given_times(tmp_path):
    rig = Rig(14, sensor_size=(120, 160), sensor_lens=Optics(0.08), speed=3)
    np.savetxt("times.txt", rig.times_us / 1e3, "%.3f")
    assert rig.errors(open_recording(Inputs(*rig.write(tmp_path), "times.txt")))[0] < 0.25


def test_a_saved_lens_serves_another_take(run, tmp_path):
    video, events = BARREL.write(tmp_path)
    assert "barrel distortion" in run("align", "--frames", video, "--events", events, "-o", "rig.json")
    other = replace(BARREL, seed=15, lead=5.6)
    Path("other").mkdir()
    recording = open_recording(Inputs(*other.write(Path("other")), calibration="rig.json"))
    assert recording.geometry.lens == Calibration.load(Path("rig.json")).geometry.lens
    pixels, periods = other.errors(recording)
    assert pixels < 0.25 and periods < 0.05


@pytest.mark.parametrize(
    "fault", [{"radius": 0}, {"radial": [-0.5, 0]}, {"radial": [0.1]}, {"centre": [float("nan"), 0]}, {"decentring": 1}]
)
def test_an_impossible_lens_is_refused(fault):
    path = Path("rig.json")
    Calibration((90, 120), (90, 120), Geometry(np.eye(3), False, LENS), Clock(0), "a", 0.9).save(path)
    loaded = Calibration.load(path).geometry
    assert loaded.lens == LENS and loaded.to_sensor is not None
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"lens": stored["lens"] | fault}))
    with pytest.raises(EvinterpError, match="not a valid calibration"):
        Calibration.load(path)
