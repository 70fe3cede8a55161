import numpy as np
import pytest
import torch

from evinterp.ops import event_maps as binning
from evinterp.ops.event_maps import CONTEXT, EventBlock, SensorView, event_maps
from evinterp.recording import tensors
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.read_ahead import ReadAhead

CPU, SIZE = torch.device("cpu"), (3, 5)


def one_pixel(times, signs, now, reach):
    """The five maps, by their definitions."""
    start, end = reach[0] - CONTEXT, reach[1] + CONTEXT
    events = list(zip(times.tolist(), signs.tolist(), strict=True))
    then, before = max((each for each in events if start <= each[0] < now), default=(start, 0))
    soon, after = min((each for each in events if now <= each[0] < end), default=(end, 0))
    counted = [sign for time, sign in events if reach[0] <= time < now]
    latest, coming = before / (1 + 16 * (now - then)), after / (1 + 16 * (soon - now))
    progress = (now - then) / (soon - then) * abs(after)
    level = progress * after + (1 - progress) * 0.45 * (before - latest) * (before != after)
    return counted.count(1), counted.count(-1), level, latest, coming


@pytest.mark.parametrize("seed", range(24))
def test_maps_follow_their_definitions_however_blocks_overlap(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(binning, "_CACHED_CELLS", [4, 40, 2**16][seed % 3])
    count, times = random.choice([0, 20, 200]), random.random(random.integers(1, 7)).tolist()
    t = np.sort(random.uniform(-0.7, 1.7, count)).astype(np.float32)
    y, x, p = (random.integers(limit, size=count) for limit in (*SIZE, 2))
    part = np.floor(3 * t + random.normal(0, seed % 2, count))
    blocks = [EventBlock(*(torch.from_numpy(each[part == k]) for each in (t, x, y, p > 0))) for k in np.unique(part)]
    reach = [None, (0, 1), (-0.3, 1.2), None][seed % 4]
    maps = torch.cat(event_maps(blocks, times, SensorView(SIZE, SIZE, CPU), reach), 1).numpy()
    for row, column in np.ndindex(SIZE):
        own = (y == row) & (x == column)
        expected = [one_pixel(t[own], 2 * p[own] - 1, now, reach or (min(times), max(times))) for now in times]
        np.testing.assert_allclose(maps[..., row, column], expected, atol=1e-3)


@pytest.mark.parametrize("most", [10, 10**7])
def test_events_that_are_read_ahead_give_the_same_maps(most, ball, monkeypatch):
    monkeypatch.setattr(tensors, "_MOST_EVENTS_AHEAD", most)
    recording, read = open_recording(Inputs(events=ball)), []
    plain, early = (tensors.EventTensors(recording, CPU) for _ in range(2))
    early._ahead = ReadAhead(lambda index: read.append(index) or early._read_pair(index), len(recording.frames) - 1)
    times_us = recording.frames.times_us.tolist()
    for start, end in zip(times_us, times_us[1:], strict=False):
        for times in [0, 0.4, 1], [0, 0.7, 1], [0.2, 1.3]:
            torch.testing.assert_close(early.maps(start, end - start, times), plain.maps(start, end - start, times))
    assert sorted(read) == list(range(len(times_us) - 1))
