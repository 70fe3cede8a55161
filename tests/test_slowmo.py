from pathlib import Path

import numpy as np
import pytest
import torch

import evinterp
from evinterp.api.demo import PERIOD_US, BouncingBall
from evinterp.api.simulate import START_US
from evinterp.inference.tiles import Budget
from evinterp.models.interpolator.network import Interpolator
from evinterp.ops.event_maps import EventBlock, SensorView, event_maps
from evinterp.ops.imaging import pixel_grid
from evinterp.simulation.patterns import dead_leaves
from tests.conftest import CPU, psnr, read_video, write_stamped
from tests.rigs import World, write_video

WHOLE = Budget(10**9, 10**9, 10**9)


def frames_with(budget, monkeypatch, *files, **options):
    monkeypatch.setattr(Budget, "of", lambda device: budget)
    return list(evinterp.slowmo_frames(*files, device="cpu", **options))


def test_events_recover_motion_that_frames_cannot(ball):
    evinterp.slowmo(events=ball, output="keys/", factor=1)
    with_events, without = (
        list(evinterp.slowmo_frames(events=ball, factor=4)),
        list(evinterp.slowmo_frames("keys", factor=4)),
    )
    new = [index for index in range(12) if index % 4]
    truth = [BouncingBall().at(index / 4) for index in new]
    assert psnr([with_events[i] for i in new], truth) > psnr([without[i] for i in new], truth) + 10


def test_frames_alone_beat_a_blend(clip, world):
    frames, truth = list(evinterp.slowmo_frames(clip, factor=2)), [world.at(time + 0.5) for time in range(4)]
    blends = [frames[i] / 2 + frames[i + 2] / 2 for i in range(0, 8, 2)]
    assert psnr(frames[1:8:2], truth) > psnr(blends, truth) + 4


def test_whole_times_are_the_input_and_the_last_frame_is_held(clip):
    frames, inputs = list(evinterp.slowmo_frames(clip, factor=2.5)), read_video(clip)
    assert len(frames) == 13
    np.testing.assert_array_equal([frames[0], frames[5], *frames[10:]], [inputs[0], inputs[2], *[inputs[4]] * 3])


def test_extrapolation_follows_the_events(ball):
    evinterp.slowmo(events=ball, output="keys/", factor=1, end=0.1)
    Path("times.txt").write_text("\n".join(str(START_US + index * PERIOD_US) for index in range(3)))
    frames = list(evinterp.slowmo_frames("keys", ball, timestamps="times.txt", align=False, factor=4, extrapolate=True))
    truth = [BouncingBall().at(index / 4) for index in (9, 10, 11)]
    assert len(frames) == 12 and psnr(frames[9:], truth) > psnr([frames[8]] * 3, truth) + 6


def test_chunked_output_equals_unchunked(ball, monkeypatch):
    whole, chunked = (frames_with(budget, monkeypatch, None, ball, factor=4) for budget in (WHOLE, Budget(10**9, 1, 1)))
    assert np.abs(np.array(whole, int) - chunked).max() <= 1


def test_tiles_leave_no_seams(monkeypatch):
    write_video(Path("in.mkv"), map(World(2, (100, 700), 3).at, range(2)), codec="ffv1")
    whole, tiles = (frames_with(budget, monkeypatch, "in.mkv", factor=2)[1] for budget in (WHOLE, Budget(200**2, 1, 1)))
    assert np.abs(whole.astype(int) - tiles).max() <= 2


def test_running_out_of_memory_retries_with_smaller_pieces(clip, monkeypatch):
    expected, draw = frames_with(WHOLE, monkeypatch, clip, factor=4), Interpolator.draw

    def cramped(self, moment, *rest):
        if len(moment.time) > 1:
            raise torch.OutOfMemoryError
        return draw(self, moment, *rest)

    monkeypatch.setattr(Interpolator, "draw", cramped)
    assert psnr(frames_with(Budget(10**9, 64 * 96 * 4, 10**9), monkeypatch, clip, factor=4), expected) > 55


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("make", [evinterp.slowmo_frames, evinterp.deblur_frames])
def test_cuda_matches_the_cpu(make, ball):
    options = {"shutter": 180} if make is evinterp.deblur_frames else {}
    on_cpu, on_gpu = (list(make(events=ball, factor=4, device=device, **options)) for device in ("cpu", "cuda"))
    assert min(psnr([a], [b]) for a, b in zip(on_cpu, on_gpu, strict=True)) >= 45


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (17, 130)])
@pytest.mark.parametrize("count", [1, 2])
def test_any_size_and_length(size, count):
    write_video(Path("in.mkv"), [np.full((*size, 1), 100, np.uint8)] * count, codec="ffv1")
    frames = np.array(list(evinterp.slowmo_frames("in.mkv", factor=3, extrapolate=True)))
    assert frames.shape == (3 * count, *size, 1) and np.abs(frames.astype(int) - 100).max() <= 1


def test_scene_cuts_are_held():
    images = [World(seed, (120, 160), 4).at(time) for seed in (1, 2) for time in range(2)]
    write_video(Path("in.mkv"), images, codec="ffv1")
    summary = evinterp.slowmo("in.mkv", output="out/", factor=3)
    assert summary.notes == ["scene cuts before frames 2"]
    np.testing.assert_array_equal(read_video(Path("out"))[3:6], [images[1]] * 3)


@pytest.mark.parametrize(
    "shifts, stamps", [([0, 1, 2, 4, 5], [0, 40, 80, 160, 200]), ([0, 1, 2, 2, 4, 5], range(0, 240, 40))]
)
def test_dropped_and_repeated_frames_give_even_motion(shifts, stamps):
    wall = dead_leaves(0, 96, 200)
    write_stamped("in.mp4", [wall[:, 4 * shift :][:, :128].copy() for shift in shifts], stamps)
    frames = list(evinterp.slowmo_frames("in.mp4", factor=2))
    assert len(frames) == 12
    assert min(psnr([frames[index]], [wall[:, 2 * index :][:, :128]]) for index in range(11)) > 30


def random_events(count, side):
    generator = torch.Generator().manual_seed(0)
    x, y, brighter = (torch.randint(limit, (count,), generator=generator) for limit in (side, side, 2))
    return EventBlock(torch.rand(count, generator=generator).sort().values * 1.4 - 0.2, x, y, brighter.bool())


def test_event_maps_count_alike_in_any_number_of_blocks():
    events, view = random_events(5000, 16), SensorView((16, 16), (16, 16), CPU)
    maps = event_maps([events], [0, 1, 0.3], view)
    pieces = event_maps(
        map(EventBlock._make, zip(*(column.split(77) for column in events), strict=True)), [0, 1, 0.3], view
    )
    assert all(torch.equal(a, b) for a, b in zip(maps, pieces, strict=True))
    here = (events.x == 3) & (events.y == 5) & (events.time >= 0) & (events.time < 0.3)
    assert (
        maps.positive[2, 0, 5, 3] == (here & events.brighter).sum()
        and maps.negative[2, 0, 5, 3] == (here & ~events.brighter).sum()
    )


def test_a_coarse_remapped_sensor_leaves_no_grid():
    x, y = (pixel_grid(36, 36, CPU)[0] * 1.7 + 0.3).flatten(1)
    events = EventBlock(torch.full_like(x, 0.5), x, y, torch.ones_like(x).bool())
    counts = event_maps([events], [0, 1], SensorView((64, 64), (64, 64), CPU, pitch=1.7)).positive[1, 0, 4:56, 4:56]
    assert (counts - 1).abs().max() < 0.02


@pytest.mark.parametrize("overhang", [-1e-4, 0, 1e-4, 9e-4, 0.002, 0.5])
def test_an_event_in_the_last_corner_is_counted_at_any_pitch(overhang):
    corner = torch.tensor([63.0])
    events = EventBlock(torch.tensor([0.5]), corner, corner, torch.tensor([True]))
    view = SensorView((64, 64), (64, 64), CPU, pitch=63 / (40 + overhang))
    assert event_maps([events], [0, 1], view).positive[1, 0, -1, -1] > 0.2
