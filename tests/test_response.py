import numpy as np
import pytest
import torch

from evinterp.models.interpolator.pair import EventPair
from evinterp.ops.event_maps import EventMaps, SensorView, event_maps
from evinterp.ops.imaging import gradient, halve, pixel_grid
from evinterp.ops.response import fit_blurred_response, fit_response
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings, record
from tests.conftest import CPU

SIZE, SPEED = (96, 96), 12
WAVES = torch.randn(24, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([0.2, 0.2, 3])


def waves(times):
    """A smooth pattern that moves right, [time, 1, h, w]."""
    x, y = pixel_grid(*SIZE, CPU)[0, :, None, :, :, None]
    x = x - SPEED * torch.tensor(times, dtype=torch.float32).view(-1, 1, 1, 1)
    return 0.3 * ((x * WAVES[:, 0] + y * WAVES[:, 1] + WAVES[:, 2]).sin().sum(3)[:, None] / 9).exp()


def maps_at(times, **settings):
    ticks = np.linspace(-1, 2, 73).tolist()
    events = record(SensorSettings(0.25, **settings), Rng(0, CPU), waves(ticks)[:, 0], ticks)
    return event_maps([events], times, SensorView(SIZE, SIZE, CPU))


def test_an_exact_response_is_recovered():
    torch.manual_seed(0)
    start, between = torch.rand(1, 1, 64, 64) / 2 + 0.1, EventMaps(*torch.rand(5, 1, 1, 64, 64) * 3)
    change = 0.32 * between.positive - 0.28 * between.negative + 0.15 * between.latest
    response = fit_response(start, (start + 0.04) * change.exp() - 0.04, between, torch.ones_like(start))
    assert (response.change(between) - change).abs().max() < 0.01 and response.fit > 0.99


@pytest.mark.parametrize("lag", [0, 0.03])
def test_integrated_events_do_not_trail_the_motion(lag):
    maps, (start, truth, end) = maps_at([0, 0.5, 1], lag=lag), waves([0, 0.5, 1]).split(1)
    pair = EventPair((start, end), (maps.rows(0, 1), maps.rows(2, 3)), torch.ones_like(start))
    error, slope = pair.at(maps.rows(1, 2), torch.tensor(0.5)).estimate - truth, gradient(truth)[:, :1]
    assert abs((error * slope).sum() / slope.square().sum()) < 0.2  # pixels


def test_the_threshold_is_recovered_from_blurry_frames():
    phases = [(index - 2) / 5 for index in range(5)]
    maps = maps_at([*phases, *(1 + phase for phase in phases)]).each(halve)
    lumas = [halve(waves(np.linspace(time - 0.5, time + 0.5, 25).tolist()).mean(0, keepdim=True)) for time in (0, 1)]
    response = fit_blurred_response(lumas, (maps.rows(0, 5), maps.rows(5, None)), torch.ones_like(lumas[0]))
    assert float(response.threshold) == pytest.approx(0.25, rel=0.15)
