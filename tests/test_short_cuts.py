"""The work that the interpolator leaves out, and that the pictures do not miss it."""

import cv2
import numpy as np
import pytest
import torch

import evinterp
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot
from evinterp.inference import effort, knots, pairs, restore
from evinterp.inference.still import blurred_region, moving_region
from evinterp.media import Events
from evinterp.models.interpolator import edges
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.motion import Motion, carried
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import Evidence, Pair, Window
from evinterp.ops.imaging import luma, smooth
from evinterp.ops.mosaic import Mosaic
from evinterp.ops.response import NO_RESPONSE, Response
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import CPU, psnr
from tests.lights import film
from tests.lights import wall as grey_wall
from tests.test_subjects import WALL, overlap, redness, wall, with_ball


def slowed(frames, factor):
    return list(evinterp.slowmo_frames(frames, factor=factor, grain=False))


@pytest.fixture
def found(monkeypatch):
    """The times at which the motion stages ran."""
    times, find = [], Interpolator.find_motion

    def noted(network, moment, *others):
        times.extend(moment.time.flatten().tolist())
        return find(network, moment, *others)

    monkeypatch.setattr(Interpolator, "find_motion", noted)
    return times


@pytest.fixture
def matched(monkeypatch):
    """The size of each part that the matcher ran on."""
    sizes, prepare = [], Interpolator.prepare

    def noted(network, pair, *others):
        sizes.append(tuple(pair.keys[0].image.shape[2:]))
        return prepare(network, pair, *others)

    monkeypatch.setattr(Interpolator, "prepare", noted)
    return sizes


def soft_wall(x=0):
    return cv2.GaussianBlur(WALL, (0, 0), 2)[:256, x : x + 384].copy()


def test_a_steady_pan_takes_one_knot_and_no_matcher_at_any_factor(found, matched):
    frames = slowed([wall(0), wall(16)], 16)
    assert found == knots.ONE and not matched
    assert min(psnr([frames[step][:, 16:-16]], [wall(step)[:, 16:-16]]) for step in range(1, 16)) > 40


def test_events_add_knots_where_the_motion_is_not_steady(found):
    path = film(lambda time: grey_wall(6 * time + 2 * np.sin(4 * np.pi * time)), frames=2)
    list(evinterp.slowmo_frames(path, factor=16))
    assert sorted(set(found)) == knots.MANY


def test_events_that_the_frames_explain_are_not_searched(found, monkeypatch):
    monkeypatch.setattr(effort, "SMALL_FRAME", 0)
    monkeypatch.setattr(Interpolator, "follow", lambda *_: pytest.fail("the chain ran"))
    frames = list(evinterp.slowmo_frames(film(lambda time: grey_wall(4 * time), frames=2), factor=8, grain=False))
    assert len(frames) == 16 and found == knots.ONE


def test_a_fast_subject_adds_knots(found):
    slowed([with_ball(wall(5 * time), 60 + 60 * time, 70, 12) for time in (0, 1)], 8)
    assert set(knots.FEW) <= set(found)


def test_a_pan_has_layers_only_around_its_subject_and_shows_no_seam(matched, monkeypatch):
    def scene(time):
        return with_ball(soft_wall(round(8 * time)), 80 + 40 * time, 70)

    part = slowed([scene(0), scene(1)], 2)[1]
    monkeypatch.setattr(pairs, "unexplained_region", lambda *_: Window(0, 0, 256, 384))
    whole = slowed([scene(0), scene(1)], 2)[1]
    assert np.prod(matched[0]) < 0.4 * np.prod(matched[1]) and overlap(part, scene(0.5)) > 0.8
    away = ~cv2.dilate(np.uint8(redness(scene(0)) | redness(scene(1))), np.ones((41, 41))).astype(bool)
    assert np.abs(part.astype(int) - whole)[:, 8:-8][away[:, 8:-8]].max() < 12


@pytest.mark.parametrize(
    "backdrop, colour, radius",
    [
        pytest.param(lambda x: soft_wall(x) // 8, (45, 45, 45), 6, id="at night"),
        pytest.param(lambda x: soft_wall(x) // 8 + 120, (165, 165, 165), 6, id="in fog"),
        pytest.param(
            lambda x: np.vstack([np.full((160, 384, 3), 200, "u1"), soft_wall(x)[160:]]), (165,) * 3, 3, id="sky"
        ),
    ],
)
def test_a_faint_subject_reaches_the_matcher(backdrop, colour, radius, matched):
    slowed([cv2.circle(backdrop(6 * time), (100 + 50 * time, 70), radius, colour, -1) for time in (0, 1)], 2)
    assert matched


def test_an_instant_is_the_same_at_any_factor():
    frames = [with_ball(wall(5 * time), 60 + 40 * time, 70) for time in (0, 1)]
    assert psnr([slowed(frames, 3)[1]], [slowed(frames, 12)[4]]) > 55


@pytest.mark.parametrize("knot_times", [[0.25], [0.25, 0.5]])
@pytest.mark.parametrize("time", [0.3, 0.45])
def test_carried_motion_follows_a_parabola(knot_times, time):
    def motion(now):
        place = [12 * each - 9 * each**2 for each in (0, 1, now)]
        flows = torch.tensor([place[0] - place[2], 0, place[1] - place[2], 0]).view(1, 4, 1, 1)
        return Motion.of(torch.cat([flows.expand(1, 4, 8, 8), torch.zeros(1, 11, 8, 8)], 1))

    result = carried([(knot, motion(knot)) for knot in knot_times], time)
    torch.testing.assert_close(result.flows, motion(time).flows, atol=1e-4, rtol=0)


def test_a_still_camera_draws_only_around_what_moves(monkeypatch):
    frames, regions = [with_ball(wall(), 30 + 30 * time, 40) for time in (0, 1)], []
    monkeypatch.setattr(pairs, "moving_region", lambda *inputs: regions.append(moving_region(*inputs)) or regions[-1])
    part = slowed(frames, 2)[1]
    monkeypatch.setattr(pairs, "moving_region", lambda *_: Window(0, 0, 144, 256))
    assert regions == [Window(0, 0, 96, 128)] and psnr([part], [slowed(frames, 2)[1]]) > 42
    assert np.array_equal(part[:, 128:], frames[0][:, 128:])


def test_a_still_camera_restores_only_around_what_is_blurred(monkeypatch):
    def scene(time):
        image, x = soft_wall(), round(40 + 10 * time)
        image[40:100, x : x + 60] = WALL[100:160, 200:260]
        return image

    frames = [np.mean([scene(time + step / 9) for step in range(-4, 5)], 0).round().astype("u1") for time in range(3)]
    regions = []
    monkeypatch.setattr(
        restore, "blurred_region", lambda *inputs: regions.append(blurred_region(*inputs)) or regions[-1]
    )
    part = list(evinterp.deblur_frames(frames, shutter=360, grain=False))[1]
    monkeypatch.setattr(restore, "blurred_region", lambda *_: Window(0, 0, 256, 384))
    whole = list(evinterp.deblur_frames(frames, shutter=360, grain=False))[1]
    assert max(region.height * region.width for region in regions) < 0.6 * 256 * 384
    assert psnr([part], [whole]) > 45 and psnr([part], [scene(1)]) > psnr([frames[1]], [scene(1)]) + 0.5


@pytest.mark.parametrize("swerve", [0.5, 1.5])
def test_a_pan_slightly_off_its_straight_path_loses_nothing_to_the_checks(swerve, monkeypatch):
    def scene(time):
        shift = 10 + 7 * time + swerve * np.sin(np.pi * time)
        return cv2.warpAffine(WALL, np.float32([[1, 0, -shift], [0, 1, 0]]), (346, 260), flags=cv2.INTER_CUBIC)

    def score():
        frames = evinterp.slowmo_frames(
            [scene(0), scene(1)], events, timestamps=stamps, factor=2, grain=False, align=False
        )
        return psnr([list(frames)[1]], [scene(0.5)])

    shots = (Shot(START_US + 2500 * step, 0, scene(step / 16)) for step in range(-4, 21))
    seen = Events.join([each for each in watch(shots, SensorSettings(), Rng(0, CPU)) if isinstance(each, Events)])
    events, stamps = {name: getattr(seen, name) for name in "txyp"}, [START_US, START_US + 40_000]
    checked = score()
    monkeypatch.setattr(effort, "SMALL_FRAME", 346 * 260 * 2)
    assert checked > score() - 0.1


@torch.no_grad()
def test_a_ghost_that_differs_only_in_colour_reaches_the_edges():
    grey, flow, time = torch.full((1, 3, 128, 128), 0.5), torch.zeros(1, 2, 32, 32), torch.full((1, 1, 1, 1), 0.5)
    ghost, window, key = grey.clone(), Window(0, 0, 128, 128), pairs.key_frame(grey, flow, None)
    ghost[..., 16:32, 16:32] = torch.tensor([0.75, 0.42, 0.26]).view(3, 1, 1)
    assert (luma(ghost) - 0.5).abs().max() < 0.01
    moment = Moment(Pair(key, key), time, Evidence.blank(Response.of(NO_RESPONSE, CPU), time, window), window)
    need = edges._need(moment, (flow.repeat(1, 2, 1, 1),) * 2, (grey, ghost))
    assert need[..., 4:8, 4:8].min() == 1 and need[..., 16:, 16:].max() == 0


def test_equal_frames_need_no_network(found):
    assert np.array_equal(list(evinterp.slowmo_frames([wall()] * 2, factor=2, cuts=False))[1], wall()) and not found


def test_events_between_equal_frames_count_as_motion():
    image, fired = torch.rand(1, 3, 256, 256), torch.zeros(1, 1, 256, 256)
    fired[..., 100:108, 100:108] = 0.6
    assert moving_region(image, image, fired * 0 + 0.08) is None
    assert moving_region(image, image, fired) == Window(48, 48, 112, 112)


@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
def test_a_mosaic_gives_its_tiles_what_the_whole_image_would(seed):
    torch.manual_seed(seed)
    image, need = torch.rand(1, 2, 176, 240), (torch.rand(1, 1, 44, 60) < 0.002).float()
    need[..., -1, -1] = 1
    mosaic = Mosaic(need, 4)
    result = mosaic.put(smooth(mosaic.take(image)), image.clone())
    needed = need.repeat_interleave(4, 2).repeat_interleave(4, 3).expand_as(image) > 0
    torch.testing.assert_close(result[needed], smooth(image)[needed])
    assert (result == image).float().mean() > 0.6
