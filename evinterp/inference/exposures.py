"""Gathers what the deblurrer needs about each frame of a recording."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.keys import Key, linked_keys
from evinterp.models.deblurrer.exposure import PHASES, Exposure, double_integral, frames_only
from evinterp.models.deblurrer.shutter import Moving, ShutterFeatures, ShutterReader, likeliest_share, shutter_features
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, luma
from evinterp.ops.response import Response, fit_blurred_response
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors

SHUTTER_RUNS, SHUTTER_RUN = 5, 5  # how many stretches are looked at, and their frames
_FIT_PHASES = [(index + 0.5) / 5 - 0.5 for index in range(5)]


@torch.inference_mode()
def measure_shutter(recording: Recording, network: ShutterReader) -> float:
    """The share of the frame period that the blur in some frames, spread over the recording, implies."""
    frames, device = recording.frames, network.prior.device
    times = frames.times_us / recording.timeline.period_us

    def moving(key: Key) -> Moving:
        before, after = (abs(float(times[other] - times[key.index])) for other in key.neighbours)
        return Moving(key.image, key.backward, key.forward, (before, after))

    run = len(frames) if len(frames) <= 2 * SHUTTER_RUN else SHUTTER_RUN
    firsts = np.linspace(0, len(frames) - run, min(SHUTTER_RUNS, len(frames) // run)).round().astype(int).tolist()
    inputs = []
    for first in firsts:
        keys = linked_keys(enumerate(frames.read(first, first + run), first), device, find_cuts=True)
        for before, key, after in with_neighbours(keys):
            earlier = moving(before) if before and key.backward is not None else None
            later = moving(after) if after and key.forward is not None else None
            if (earlier and later) or (run == 2 and (earlier or later)):
                inputs.append(shutter_features(earlier, moving(key), later))
    if not any(each.moving.any() for each in inputs):
        return 0.0
    return float(likeliest_share(network(ShutterFeatures.join(inputs))))


def with_neighbours(keys: Iterator[Key]) -> Iterator[tuple[Key | None, Key, Key | None]]:
    before, key = None, next(keys)
    for after in keys:
        yield before, key, after
        before, key = key, after
    yield before, key, None


class Exposures:
    def __init__(self, recording: Recording, lengths_us: np.ndarray, events: EventTensors | None) -> None:
        self.recording, self.lengths_us, self.events = recording, lengths_us, events
        self._latest_fit: dict[tuple[int, int], Response] = {}

    def has_events(self, index: int) -> bool:
        middle, half = int(self.recording.frames.times_us[index]), max(self.lengths_us[index], 1) / 2
        return self.events is not None and self.events.stream.covers(middle - half, middle + half)

    def response(self, before: Key | None, key: Key, after: Key | None) -> Response | None:
        """The sensor's response around `key`, if there are events for it. Asked in order, two frames share a fit."""
        if not self.has_events(key.index):
            return None
        others = (before, after) if key.index % 2 else (after, before)
        partner = next((other for other in others if other and self.has_events(other.index)), key)
        first, second = sorted([key, partner], key=lambda each: each.index)
        if (first.index, second.index) not in self._latest_fit:
            self._latest_fit = {(first.index, second.index): self._response(first, second)}
        return self._latest_fit[first.index, second.index]

    def of(self, before: Key | None, key: Key, after: Key | None, response: Response | None) -> Exposure:
        times, period = self.recording.frames.times_us, self.recording.timeline.period_us
        sides: list[tuple[Tensor, Tensor] | None] = []
        spans = []
        for other, flow in (before, key.backward), (after, key.forward):
            sides.append(None if other is None or flow is None else (other.image, flow))
            spans.append(1.0 if other is None else abs(float(times[other.index] - times[key.index])) / period)
        exposure = frames_only(
            key.image, sides, min(float(self.lengths_us[key.index]) / period, 1), (spans[0], spans[1])
        )
        if self.events is None or response is None:
            return exposure
        change = key.image.new_empty(1, len(PHASES), *key.image.shape[2:])
        for instant, maps in enumerate(self._maps(key.index, PHASES)):
            change[:, instant, None] = response.change(maps)
            if not PHASES[instant]:
                timing = maps.timing()
        latents = double_integral(luma(key.image), change, response)
        exposure = exposure.with_events(latents, timing, self.events.view.coverage, response.threshold)
        return exposure._replace(latents=latents.half())  # they are most of what an exposure holds

    def _maps(self, index: int, phases: list[float]) -> Iterator[EventMaps]:
        """The maps at each phase, counted from the first; phases count exposures from a frame's middle."""
        assert self.events is not None
        origin, length = int(self.recording.frames.times_us[index]), max(float(self.lengths_us[index]), 1)
        return self.events.maps_in_turn(origin, length, phases)

    def _response(self, first: Key, second: Key) -> Response:
        assert self.events is not None
        times, lengths = self.recording.frames.times_us, np.maximum(self.lengths_us[[first.index, second.index]], 1)
        later = [
            float(times[second.index] - times[first.index] + phase * lengths[1]) / lengths[0] for phase in _FIT_PHASES
        ]
        halved = [maps.each(halve) for maps in self._maps(first.index, _FIT_PHASES + later)]
        sides = [
            EventMaps(*map(torch.cat, zip(*part, strict=True))) for part in (halved[: len(later)], halved[len(later) :])
        ]
        lumas, coverage = [halve(luma(key.image)) for key in (first, second)], halve(self.events.view.coverage)
        closed, opened = times[first.index] + lengths[0] / 2, times[second.index] - lengths[1] / 2
        if opened - closed < lengths[0] / 50 or self.events.stream.covers(closed, opened):
            return fit_blurred_response(lumas, sides, coverage)
        # Events were not recorded between the exposures; those on either side of the gap stand in for them.
        gap = float(opened - closed) / lengths[0]
        reach = min(gap / 2, 0.2)
        edges = [maps.each(halve) for maps in self._maps(first.index, [0.5 - reach, 0.5 + gap + reach])]
        for counts, missed in zip(sides[1][:2], edges[1].since(edges[0]), strict=False):
            counts.add_(missed, alpha=gap / 2 / reach)
        return fit_blurred_response(lumas, sides, coverage, fit_lag=False)
