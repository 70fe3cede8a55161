from pathlib import Path

import numpy as np
import pytest
import torch

import evinterp
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.inference.tiles import Budget
from evinterp.models.checkpoints import load_network
from evinterp.ops.event_maps import EventBlock, SensorView, binned_counts
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import CPU, psnr
from tests.rigs import World, write_video

SCENE = World(5, (64, 96), speed=3)


def noisy(time):
    noise = np.random.default_rng(round(time * 8)).normal(0, 8, (*SCENE.size, 3))
    return (SCENE.at(time) + noise).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A recording with strong colour noise, and weights whose adapter was trained on it."""
    folder = tmp_path_factory.mktemp("noisy")
    shots = (Shot(START_US + step * 5000, 100, SCENE.at(step / 8)) for step in range(8 * 9 + 1))
    events = [item for item in watch(shots, SensorSettings(), Rng(0, CPU)) if not isinstance(item, Shot)]
    frames = [Shot(START_US + time * 40_000, 100, noisy(time)) for time in range(10)]
    write_recording(folder / "in.h5", SCENE.size, [*events, *frames])
    result = evinterp.train(folder / "in.h5", folder / "tuned.safetensors", steps=80, objectives="adapter")
    return folder / "in.h5", result.output


@pytest.mark.parametrize("seed", range(5))
def test_binned_counts_match_a_histogram(seed):
    random, edges = np.random.default_rng(seed), (-0.25, -0.0625, 0, 0.25)
    time, brighter, y, x = np.sort(random.uniform(-0.4, 0.4, 500)), *(random.integers(n, size=500) for n in (2, 4, 6))
    block = EventBlock(torch.tensor(time).float(), torch.tensor(x), torch.tensor(y), torch.tensor(brighter) > 0)
    expected, _ = np.histogramdd([time, brighter, y, x], [edges, range(3), range(5), range(7)])
    counts = binned_counts([block], edges, SensorView((4, 6), (4, 6), CPU))
    np.testing.assert_array_equal(counts.view(3, 2, 4, 6), expected)


def test_what_it_learns_from_whole_frames_helps_between_them(tuned):
    path, weights = tuned
    before, after = (list(evinterp.slowmo_frames(events=path, factor=2, weights=each)) for each in ([], weights))
    truth = [SCENE.at(time + 0.5) for time in range(9)]
    assert psnr(after[1:-2:2], truth) > psnr(before[1:-2:2], truth) + 0.3
    np.testing.assert_array_equal(after[::2], before[::2])


def test_it_stays_out_of_jobs_that_it_was_not_trained_for(tuned):
    path, weights = tuned
    video = write_video(Path("in.mkv"), map(noisy, range(3)), 25, "ffv1")
    for job in (
        lambda **options: evinterp.slowmo_frames(video, factor=2, **options),
        lambda **options: evinterp.deblur_frames(path, factor=2, end=0.1, **options),
    ):
        assert psnr(job(weights=weights), list(job())) > 60


def test_a_video_without_events_gets_none():
    video = write_video(Path("in.mkv"), map(noisy, range(6)), 25, "ffv1")
    assert load_network(evinterp.train(video, steps=1).output, CPU).adapter is None
    with pytest.raises(evinterp.EvinterpError, match="learns from events"):
        evinterp.train(video, "other.safetensors", objectives="adapter")


def test_tuning_goes_on_from_it(tuned):
    path, weights = tuned
    fresh, again = (evinterp.train(path, name, steps=1, weights=each) for name, each in (("a", []), ("b", weights)))
    assert again.standing.before["hidden frames"] > fresh.standing.before["hidden frames"] + 0.1


def test_tiles_match_the_whole(tuned, monkeypatch):
    path, weights = tuned
    whole = list(evinterp.slowmo_frames(events=path, factor=2, end=0.1, weights=weights))
    monkeypatch.setattr(Budget, "of", lambda device: Budget(32**2, 1, 1))
    monkeypatch.setattr("evinterp.inference.tiles._OVERLAP", 16)
    assert psnr(evinterp.slowmo_frames(events=path, factor=2, end=0.1, weights=weights), whole) > 40
