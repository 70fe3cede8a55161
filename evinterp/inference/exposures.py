"""Gathers what the deblurrer needs about each frame of a recording."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.keys import Key, linked_keys
from evinterp.models.exposure import PHASES, Exposure, double_integral, frames_only
from evinterp.models.imaging import halve, luma
from evinterp.models.response import Response, fit_response
from evinterp.models.shutter import estimate_shutter
from evinterp.recording import Recording
from evinterp.tensors import EventTensors

SHUTTER_SAMPLES = 8
_FIT_PHASES = PHASES[::3]
_MAP_PIXELS = 16_000_000


def measure_shutter(recording: Recording, device: torch.device) -> float:
    """The share of the frame period that the blur in some frames, spread over the recording, implies."""
    frames = recording.frames

    def samples() -> Iterator[tuple[Tensor, Tensor]]:
        whole = len(frames) <= SHUTTER_SAMPLES + 2
        for first in [0] if whole else np.linspace(0, len(frames) - 3, SHUTTER_SAMPLES).round().astype(int).tolist():
            keys = linked_keys(
                enumerate(frames.read(first, len(frames) if whole else first + 3), first), device, find_cuts=True
            )
            for key in keys:
                steps = [
                    (flow, other)
                    for flow, other in zip((key.backward, key.forward), key.neighbours, strict=True)
                    if flow is not None
                ]
                if len(steps) == min(2, len(frames) - 1) > 0:
                    periods = [
                        (frames.times_us[other] - frames.times_us[key.index]) / recording.timeline.period_us
                        for _, other in steps
                    ]
                    yield (
                        key.image,
                        torch.stack([flow / float(span) for (flow, _), span in zip(steps, periods, strict=True)]).mean(
                            0
                        ),
                    )

    return estimate_shutter(samples())


def with_neighbours(keys: Iterator[Key]) -> Iterator[tuple[Key | None, Key, Key | None]]:
    before, key = None, next(keys)
    for after in keys:
        yield before, key, after
        before, key = key, after
    yield before, key, None


class Exposures:
    def __init__(self, recording: Recording, lengths_us: np.ndarray, events: EventTensors | None) -> None:
        self.recording, self.lengths_us, self.events = recording, lengths_us, events

    def has_events(self, index: int) -> bool:
        middle, half = int(self.recording.frames.times_us[index]), max(self.lengths_us[index], 1) / 2
        return self.events is not None and self.events.stream.covers(middle - half, middle + half)

    def of(self, before: Key | None, key: Key, after: Key | None) -> Exposure:
        times, period = self.recording.frames.times_us, self.recording.timeline.period_us
        sides: list[tuple[Tensor, Tensor] | None] = []
        spans = []
        for other, flow in (before, key.backward), (after, key.forward):
            sides.append(None if other is None or flow is None else (other.image, flow))
            spans.append(1.0 if other is None else abs(float(times[other.index] - times[key.index])) / period)
        exposure = frames_only(
            key.image, sides, min(float(self.lengths_us[key.index]) / period, 1), (spans[0], spans[1])
        )
        if self.events is None or not self.has_events(key.index):
            return exposure
        partner = next((other for other in (after, before) if other and self.has_events(other.index)), key)
        response = self._response(*sorted([key, partner], key=lambda each: each.index))
        change = key.image.new_empty(1, len(PHASES), *key.image.shape[2:])
        for instant, totals in enumerate(self._totals(key.index, PHASES)):
            change[:, instant, None] = response.change(*totals)
        latents = double_integral(luma(key.image), change, response)
        exposure = exposure.with_events(latents, self.events.view.coverage, response.threshold)
        return exposure._replace(latents=latents.half())  # they are most of what an exposure holds

    def _totals(self, index: int, phases: list[float]) -> Iterator[tuple[Tensor, Tensor]]:
        """Signed and unsigned counts since the first phase, at each; phases count exposures from a frame's middle."""
        assert self.events is not None
        origin, length = int(self.recording.frames.times_us[index]), max(float(self.lengths_us[index]), 1)
        step = max(1, _MAP_PIXELS // self.events.view.coverage.numel())
        for first in range(0, len(phases), step):
            times = sorted({min(phases), *phases[first : first + step], max(phases)})
            maps = self.events.maps(origin, length, times)
            for row in map(times.index, phases[first : first + step]):
                yield maps.rows(row, row + 1).totals()
            del maps  # before the next are made

    def _response(self, first: Key, second: Key) -> Response:
        """Fits the response to two blurry frames, then again to the sharper frames that it gives."""
        assert self.events is not None
        times, lengths = self.recording.frames.times_us, np.maximum(self.lengths_us[[first.index, second.index]], 1)
        later = [
            float(times[second.index] - times[first.index] + phase * lengths[1]) / lengths[0] for phase in _FIT_PHASES
        ]
        halved = [(halve(a), halve(b)) for a, b in self._totals(first.index, _FIT_PHASES + later)]
        signed, count = (torch.cat(column, 1).chunk(2, 1) for column in zip(*halved, strict=True))
        lumas, coverage = [halve(luma(key.image)) for key in (first, second)], halve(self.events.view.coverage)
        signed_change, count_change = signed[1] - signed[0], count[1] - count[0]
        response = fit_response(lumas[0], lumas[1], signed_change.mean(1, True), count_change.mean(1, True), coverage)
        middle = slice(len(_FIT_PHASES) // 2, len(_FIT_PHASES) // 2 + 1)
        for _ in range(2):
            changes = [response.change(signed[side], count[side]) for side in (0, 1)]
            start, end = (double_integral(lumas[side], changes[side], response)[:, middle] for side in (0, 1))
            response = fit_response(start, end, signed_change[:, middle], count_change[:, middle], coverage)
        return response
