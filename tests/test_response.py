import json
from pathlib import Path

import numpy as np
import pytest
import torch

import evinterp
from evinterp.events.writers import write_recording
from evinterp.models.interpolator.pair import EventPair
from evinterp.ops.event_maps import EventMaps, SensorView, event_maps
from evinterp.ops.imaging import gradient, halve, pixel_grid
from evinterp.ops.response import PairFit, Response, fit_blurred_pair, fit_pair, fit_response, fit_sharp_response
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.response_pool import ResponsePool
from evinterp.recording.tensors import EventTensors
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings, record
from evinterp.training.finetune.real_pairs import Part, RealPair
from tests.conftest import CPU, psnr
from tests.lights import PERIOD_US, as_bytes, film, lamp, pan, vibration, wall
from tests.test_stages import assert_ranges_join

SIZE, SPEED = (96, 96), 12
WAVES = torch.randn(24, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([0.2, 0.2, 3])


def waves(times):
    """A smooth pattern that moves right, [time, 1, h, w]."""
    x, y = pixel_grid(*SIZE, CPU)[0, :, None, :, :, None]
    x = x - SPEED * torch.tensor(times, dtype=torch.float32).view(-1, 1, 1, 1)
    return 0.3 * ((x * WAVES[:, 0] + y * WAVES[:, 1] + WAVES[:, 2]).sin().sum(3)[:, None] / 9).exp()


def maps_at(times, span=(-1, 2), **settings):
    ticks = np.linspace(*span, 24 * (span[1] - span[0]) + 1).tolist()
    events = record(SensorSettings(0.25, **settings), Rng(0, CPU), waves(ticks)[:, 0], ticks)
    return event_maps([events], times, SensorView(SIZE, SIZE, CPU))


def test_an_exact_response_is_recovered():
    torch.manual_seed(0)
    start, between = torch.rand(1, 1, 64, 64) / 2 + 0.1, EventMaps(*torch.rand(5, 1, 1, 64, 64) * 3)
    change = 0.32 * between.positive - 0.28 * between.negative + 0.15 * between.latest
    response = fit_response(start, (start + 0.04) * change.exp() - 0.04, between, torch.ones_like(start))
    assert (response.change(between) - change).abs().max() < 0.01 and response.fit > 0.99


def test_counts_that_run_backwards_give_a_finite_response():
    start, between = torch.rand(1, 1, 8, 8), EventMaps(*torch.full((5, 1, 1, 8, 8), -4.0))
    assert np.isfinite(fit_response(start, start / 2, between, torch.ones_like(start)).values()).all()


@pytest.mark.parametrize("lag, span", [(0, (-1, 2)), (0.03, (-1, 2)), (0, (0, 1)), (0.01, (0, 1))])
def test_integrated_events_do_not_trail_the_motion(lag, span):
    """The events may begin and stop with the frames."""
    maps, (start, truth, end) = maps_at([0, 0.5, 1], span, lag=lag), waves([0, 0.5, 1]).split(1)
    inputs = (start, end), (maps.rows(0, 1), maps.rows(2, 3)), torch.ones_like(start)
    pair = EventPair(*inputs, fit_sharp_response(*inputs))
    error, slope = pair.at(maps.rows(1, 2), torch.tensor(0.5)).estimate - truth, gradient(truth)[:, :1]
    assert abs((error * slope).sum() / slope.square().sum()) < 0.2  # pixels


def test_the_threshold_is_recovered_from_blurry_frames():
    phases = [(index - 2) / 5 for index in range(5)]
    maps = maps_at([*phases, *(1 + phase for phase in phases)]).each(halve)
    lumas = [halve(waves(np.linspace(time - 0.5, time + 0.5, 25).tolist()).mean(0, keepdim=True)) for time in (0, 1)]
    response, *_ = fit_blurred_pair(lumas, (maps.rows(0, 5), maps.rows(5, None)), torch.ones_like(lumas[0]))
    assert float(response.threshold) == pytest.approx(0.25, rel=0.15)


def quarter_psnr(path, scene, pair):
    """In dB, a quarter of the way through a pair."""
    start = (pair - 0.1) * PERIOD_US / 1e6
    frames = list(evinterp.slowmo_frames(path, factor=4, grain=False, start=max(start, 0), end=start + PERIOD_US / 1e6))
    return psnr([frames[1]], [as_bytes(scene(pair + 0.25))])


def pan_then_vibration(time):
    return wall(4 * time - 12) if time < 3 else vibration(time)


@pytest.mark.parametrize("scene, gain", [(vibration, 6), (lamp, 8)])
def test_a_change_that_comes_back_is_drawn(scene, gain):
    held = psnr([as_bytes(scene(1))], [as_bytes(scene(1.25))])
    assert quarter_psnr(film(scene, steps=24), scene, 1) > held + gain


def test_deblurring_finds_a_vibration_in_equal_frames():
    path, truths = film(vibration, exposure=0.5, steps=24), [as_bytes(wall())] * 4
    blurry = list(open_recording(Inputs(path)).frames.read(0, 4))
    assert psnr(list(evinterp.deblur_frames(path, grain=False)), truths) > psnr(blurry, truths) + 1


def test_noise_in_a_still_scene_is_not_drawn():
    assert quarter_psnr(film(pan(0), sensor=SensorSettings(noise_rate=5), steps=4), pan(0), 1) > 50


@pytest.mark.parametrize("threshold", [0.1, 0.35])
def test_equal_frames_take_the_response_of_the_pairs_that_tell(threshold):
    path = film(pan_then_vibration, frames=7, sensor=SensorSettings(threshold), steps=16)
    recording = open_recording(Inputs(path))
    response = RealPair(Part(recording, EventTensors(recording, CPU), CPU), 4, 1, PERIOD_US).response
    assert float(response.threshold) == pytest.approx(threshold, rel=0.25) and response.fit > 0.7
    assert_ranges_join(evinterp.slowmo_frames, [0.16], frames=path, factor=2)


def test_frames_that_the_events_do_not_explain_keep_a_low_fit():
    lumas, maps = waves([0, 1]).split(1), maps_at([0, 1]).each(lambda plane: plane.mT)
    fitted = fit_pair(lumas, (maps.rows(0, 1), maps.rows(1, 2)), torch.ones_like(lumas[0]))
    assert fitted.information == 1 and fitted.response.fit < 0.3


def test_the_pool_drifts_and_fits_few_pairs():
    fitted, equal_frames = [], PairFit(Response.of([0.04, 0.002, 0, 0, 0, 0, 0], CPU), 0, 1)

    def fit(index):
        fitted.append(index)
        return PairFit(Response.of([0.04, 0.1 + index / 5000, 0, 0, 0, 0, 0.9], CPU), 1, 0) if index < 1000 else None

    pool = ResponsePool(np.arange(2001), fit)
    assert float(pool.settle(equal_frames, 500).threshold) == pytest.approx(0.2, abs=0.005) and len(fitted) <= 16
    thresholds = [float(pool.settle(equal_frames, index).threshold) for index in range(100, 900)]
    assert np.abs(np.diff(thresholds)).max() < 0.001 and thresholds[-1] - thresholds[0] > 0.15
    assert len(fitted) == len(set(fitted)) < 120
    assert 0.1 < pool.settle(equal_frames, 1900).threshold < 0.3


@pytest.mark.parametrize("exposure", [0, 0.8])
def test_info_gives_the_response(exposure, run):
    path = film(pan(5), exposure=exposure, sensor=SensorSettings(0.3), steps=12)
    response = json.loads(run("info", path, "--json"))["response"]
    assert response["measured"] and response["fit"] > 0.7
    assert [response["positive_threshold"], response["negative_threshold"]] == pytest.approx([0.3, 0.3], rel=0.25)
    assert f"thresholds +{response['positive_threshold']:.2f}" in run("info", path)


def test_info_says_when_the_response_is_unknown(run, clip):
    path = film(vibration, steps=12)
    assert not evinterp.info(path)["response"]["measured"] and "usual values" in run("info", path)
    stream = open_recording(Inputs(path)).events
    write_recording(Path("events.h5"), stream.facts.size, stream.between(*stream.facts.span_us))
    assert evinterp.info("events.h5")["response"] is None and evinterp.info(clip)["response"] is None
