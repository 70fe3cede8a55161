from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import evinterp
from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry, pixel_centres
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import blurred_exposures
from evinterp.ops.event_maps import SensorView
from evinterp.recording import offsets
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording, open_take
from evinterp.recording.tensors import EventTensors
from tests.conftest import psnr
from tests.rigs import Rig, sampled_places, write_video

CPU = torch.device("cpu")
RIG = Rig(23, sensor_size=(120, 160), roll=2, speed=5, parallax=(4, -2), disc_radius=55, disc_reach=40, frames=10)


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    """The options that open the rig's files with the wall's true alignment."""
    folder = tmp_path_factory.mktemp("depths")
    frames, events = RIG.write(folder)
    stated = open_take(Inputs(frames, events, align=False)).calibration
    replace(stated, geometry=Geometry(RIG.to_sensor), clock=Clock(int(RIG.times_us[0]))).save(folder / "rig.json")
    return {"frames": frames, "events": events, "calibration": folder / "rig.json"}


def shifted_pairs(recording):
    tensors = EventTensors(recording, CPU)
    return sum(tensors.view_at(time) is not tensors.view for time in recording.frames.times_us[:-1])


def test_parallax_is_followed_from_pair_to_pair(take):
    recording = open_recording(Inputs(**take))
    tensors, times = EventTensors(recording, CPU), list(enumerate(recording.frames.times_us[:-1]))
    fixed = np.mean([RIG.depth_errors(tensors.view, pair) for pair, _ in times], 0)
    followed = np.mean([RIG.depth_errors(tensors.view_at(time), pair) for pair, time in times], 0)
    assert fixed[1] > 3 and followed[1] < fixed[1] / 2 and followed[0] < 0.5


def test_following_parallax_draws_better_frames(take, monkeypatch):
    truth = [RIG.world().at(time + 0.5) for time in range(RIG.frames - 1)]
    followed = psnr(list(evinterp.slowmo_frames(**take, factor=2))[1:-2:2], truth)
    monkeypatch.setattr(offsets, "offset_field", lambda *_: None)
    assert followed > psnr(list(evinterp.slowmo_frames(**take, factor=2))[1:-2:2], truth) + 0.2


def test_a_range_equals_that_part_of_the_whole(take, monkeypatch):
    whole = list(evinterp.slowmo_frames(**take, factor=2))
    monkeypatch.setattr(offsets, "_PAIRS_PER_READ", 3)
    np.testing.assert_array_equal(list(evinterp.slowmo_frames(**take, factor=2, start=4 / 30, end=8 / 30)), whole[8:16])


@pytest.mark.parametrize("shutter", [0, 0.8])
def test_there_are_no_offsets_without_parallax_even_in_blur(shutter, tmp_path):
    rig = replace(RIG, parallax=(0, 0))
    _, events = rig.write(tmp_path)
    world, phases = rig.world(), np.linspace(-shutter / 2, shutter / 2, 9 if shutter else 1)
    frames = (np.mean([world.at(index + phase) for phase in phases], 0).astype(np.uint8) for index in range(rig.frames))
    recording = open_recording(Inputs(write_video(Path("exposed.mp4"), frames), events))
    assert recording.follow_parallax and recording.geometry.lens is None and shifted_pairs(recording) == 0


def test_no_align_leaves_parallax_alone(take):
    assert shifted_pairs(open_recording(Inputs(**take))) > 0
    assert shifted_pairs(open_recording(Inputs(**take, align=False))) == 0


def test_deblurring_follows_no_parallax(take):
    recording = open_recording(Inputs(**take))
    events = blurred_exposures(recording, np.full(len(recording.frames), 1000.0), Networks(device="cpu")).events
    assert all(events.view_at(time + 1) is events.view for time in recording.frames.times_us)


def test_a_sensors_own_frames_are_left_alone(tmp_path):
    video = write_video(Path("fast.mp4"), (RIG.world().at(index / 4) for index in range(17)))
    evinterp.simulate(video, output="own.aedat4", keep_every=4)
    recording = open_recording(Inputs(events="own.aedat4"))
    assert recording.events and not recording.follow_parallax


@pytest.mark.parametrize("scale", [1, 2], ids=["same grid", "finer sensor"])
def test_offsets_count_sensor_pixels_and_stop_at_its_edge(scale):
    to_sensor = None if scale == 1 else torch.diag(torch.tensor([2.0, 2.0, 1.0]))
    view = SensorView((32, 48), (32 * scale, 48 * scale), CPU, to_sensor)
    places = sampled_places(view.shifted(torch.tensor([3.0, -2.0]).expand(5, 5, 2)), (32, 48))
    np.testing.assert_allclose((places - pixel_centres((32, 48)) * scale - (3, -2))[4:-4, 4:-4], 0, atol=0.01)
    assert np.isfinite(places[1:, 1:]).all()
