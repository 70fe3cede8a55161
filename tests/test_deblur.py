import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import evinterp
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.inference.instants import Instants
from evinterp.inference.tiles import Budget
from evinterp.media import Events
from evinterp.models.checkpoints import new_network
from evinterp.models.deblurrer.exposure import Side, frames_only
from evinterp.models.deblurrer.mixer import Estimates
from evinterp.models.deblurrer.motion import affine_part, settle_direction
from evinterp.ops.blur import KNOTS
from evinterp.ops.imaging import pixel_grid
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import CPU, psnr
from tests.rigs import write_video
from tests.test_weights import randomised

WALL = cv2.GaussianBlur(dead_leaves(3, 200, 400), (0, 0), 0.6)
PERIOD_US = 40_000


def view(time, size=(128, 160)):
    return cv2.warpAffine(
        WALL,
        np.array([[1, 0, -40 - 10 * time - 0.3 * time**2], [0, 1, -20 - 3 * time]]),
        size[::-1],
        flags=cv2.INTER_CUBIC,
    )


def blurred(time, shutter=1.0, size=(128, 160)):
    return (
        np.mean([view(time + shutter * phase, size) for phase in (np.arange(15) - 7) / 15], 0).round().astype(np.uint8)
    )


def blurry_video(times, shutter=1.0, size=(128, 160)):
    return write_video(Path("in.mkv"), (blurred(time, shutter, size) for time in times), 25, "ffv1")


def blurry_recording(path, count=3, shutter=0.8, gaps=False):
    shots = (Shot(START_US + step * PERIOD_US // 16, 0, view(step / 16)) for step in range(-12, 16 * count))
    events = Events.join([item for item in watch(shots, SensorSettings(), Rng(0, CPU)) if isinstance(item, Events)])
    if gaps:
        events = events[np.abs(((events.t - START_US) / PERIOD_US + 0.5) % 1 - 0.5) < shutter / 2]
    frames = [
        Shot(START_US + time * PERIOD_US, int(shutter * PERIOD_US), blurred(time, shutter)) for time in range(count)
    ]
    write_recording(Path(path), (128, 160), [events, *frames])
    return path


def travel(frames):
    """How far the picture moves left from each frame to the next."""
    greys = [frame.mean(2).astype(np.float32) for frame in frames]
    criteria = cv2.TERM_CRITERIA_COUNT, 30, 0
    return np.array(
        [
            cv2.findTransformECC(b, a, np.eye(2, 3, dtype="f4"), cv2.MOTION_TRANSLATION, criteria)[1][0, 2]
            for a, b in zip(greys, greys[1:], strict=False)
        ]
    )


def test_blur_is_removed():
    sharp, truth = list(evinterp.deblur_frames(blurry_video(range(4)))), [view(time) for time in range(4)]
    assert psnr(sharp, truth) > psnr(map(blurred, range(4)), truth) + 2


@pytest.mark.parametrize("kind", ["frames only", "events", "events during exposures"])
def test_an_instant_looks_the_same_at_any_factor(kind):
    path = blurry_video(range(2), 0.8) if kind == "frames only" else blurry_recording("in.h5", 2, gaps=kind != "events")
    ones, twos, eights = (list(evinterp.deblur_frames(path, factor=factor, shutter=288)) for factor in (1, 2, 8))
    np.testing.assert_array_equal(ones, eights[::8])
    assert psnr(twos[1:2], eights[4:5]) > 50


@pytest.mark.parametrize("events", [False, True])
def test_the_frames_beyond_both_ends_follow_the_motion(events):
    path = blurry_recording("in.h5") if events else blurry_video(range(3), 0.8)
    frames = list(evinterp.deblur_frames(path, factor=5, extrapolate=True, shutter=288))
    for index, key in (0, 0), (14, 2):
        truth = [view((index - 2) / 5)]
        assert psnr([frames[index]], truth) > psnr([view(key)], truth) + 4


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("shutter", [1, 0.6])
def test_motion_neither_reverses_nor_jumps(direction, shutter):
    frames = list(
        evinterp.deblur_frames(
            blurry_video(range(3)[::direction], shutter), factor=5, extrapolate=True, shutter=360 * shutter
        )
    )
    steps = travel(frames) * direction
    assert len(frames) == 15 and steps.min() > 0 and steps.max() < 1.3 * 11 / 5 and steps[2:-2].min() > 0.7 * 10 / 5


def test_the_mixer_improves_the_interpolators_frames(monkeypatch):
    path = blurry_recording("in.h5")
    truth = [view(index / 5) for index in range(11)]
    revised = list(evinterp.deblur_frames(path, factor=5, shutter=288))
    monkeypatch.setattr(Instants, "revise", lambda instants, picture, *_: picture)
    assert psnr(revised, truth) > psnr(evinterp.deblur_frames(path, factor=5, shutter=288), truth) + 0.03


def test_the_mixer_stays_within_its_estimates():
    mixer, (drawn, instant, integrated), one = (
        randomised(new_network("mixer")),
        torch.rand(3, 1, 1, 32, 32),
        torch.ones(1, 1, 1, 1),
    )
    others = torch.rand(1, 2, 32, 32), torch.randn(1, 4, 32, 32), torch.ones_like(drawn), torch.ones(1, 2, 8, 8)
    mixed = drawn + mixer(Estimates(drawn, instant, integrated, *others, one.repeat(1, 3, 1, 1) / 5, one / 4))
    least, most = torch.stack([drawn, instant, integrated]).aminmax(dim=0)
    assert (mixed - drawn).abs().max() > 0.1 and (mixed > least - 0.01).all() and (mixed < most + 0.01).all()


def test_the_flow_rule_reverses_a_backward_path():
    image, flow = torch.zeros(1, 1, 16, 16), torch.ones(1, 2, 4, 4) * 5
    exposure = frames_only(image, [Side(image, -flow, 1), Side(image, flow, 1)], 1.0)
    forward = flow[:, None] * torch.tensor(KNOTS).view(1, 4, 1, 1, 1)
    assert torch.equal(settle_direction(forward, exposure), forward) and torch.equal(
        settle_direction(forward.flip(1), exposure), forward
    )


def test_the_affine_part_ignores_unweighted_local_motion():
    affine = (pixel_grid(16, 24, CPU).flip(1) * 0.1 + 2)[:, None].repeat(1, 4, 1, 1, 1)
    local, weight = affine.clone(), torch.ones(1, 1, 16, 24)
    local[..., :4, :4], weight[..., :4, :4] = 30, 0
    assert (affine_part(local, weight) - affine).abs().max() < 0.01


@pytest.mark.parametrize("gaps", [False, True])
def test_events_help(gaps):
    path, truth = blurry_recording("in.aedat4", gaps=gaps), [view(index / 4) for index in range(9)]
    with_events = list(evinterp.deblur_frames(path, factor=4))
    without = list(evinterp.deblur_frames(blurry_video(range(3), 0.8), factor=4, shutter=288))
    assert psnr(with_events, truth) > psnr(without, truth) + 1 and travel(with_events).min() > 1.5


def test_exposures_are_read_and_slowmo_points_here(run):
    path = blurry_recording("in.h5", count=2)
    assert "exposure 32.0 ms (288° shutter), from the file" in run("deblur", path)
    assert "evinterp deblur --factor 2" in run("slowmo", "--events", path, "--factor", 2)


@pytest.mark.parametrize("times, options", [([0, 1, 2], {}), ([0, 0, 0], {"shutter": 360})])
def test_sharp_or_still_footage_is_left_alone(times, options):
    noise = np.random.default_rng(0).normal(0, 2, (len(times), 128, 160, 3))
    images = [(view(time) + grain).clip(0, 255).astype(np.uint8) for time, grain in zip(times, noise, strict=True)]
    assert psnr(evinterp.deblur_frames(write_video(Path("in.mkv"), images, codec="ffv1"), **options), images) >= 40


@pytest.mark.parametrize(
    "count, options, expected",
    [
        (2, {"factor": 2.5}, 4),
        (2, {"factor": 4, "extrapolate": True}, 8),
    ],
)
def test_frame_counts(count, options, expected):
    assert (
        len(list(evinterp.deblur_frames(blurry_video(range(count), size=(30, 50)), shutter=360, **options))) == expected
    )


@pytest.mark.parametrize("factor", [3, 4])
def test_nothing_crosses_a_cut(factor):
    own = [blurred(time) for time in range(2)]

    def deblurred(images):
        path = write_video(Path("in.mkv"), images, codec="ffv1")
        return list(evinterp.deblur_frames(path, factor=factor, extrapolate=True, shutter=360))

    others = [255 - image[::-1] for image in own], [image[:, ::-1] // 3 for image in own]
    first, second = (deblurred(other + own + other)[2 * factor + 1 - factor % 2 : 4 * factor] for other in others)
    np.testing.assert_allclose(first, second, atol=1)


@pytest.mark.parametrize("options", [{}, {"factor": 3, "extrapolate": True}])
def test_tiles_match_the_whole(options, monkeypatch):
    path = blurry_video(range(2), size=(64, 336))
    whole = list(evinterp.deblur_frames(path, shutter=360, **options))
    monkeypatch.setattr(Budget, "of", lambda device: Budget(2 * 128**2, 1, 1))
    assert psnr(evinterp.deblur_frames(path, shutter=360, **options), whole) > 48


def test_a_reconciler_file_is_accepted_with_a_note(run):
    header = {"format": 3, "network": "reconciler", "config": {}, "history": []}
    save_file({"weight": torch.zeros(1)}, "old.safetensors", {"evinterp": json.dumps(header)})
    path = blurry_video(range(2), size=(32, 48))
    assert "old.safetensors is not used" in run("deblur", path, "--shutter", 360, "--weights", "old.safetensors")
