"""Gathers what the deblurrer needs about each frame of a recording."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.frame import Frame, Link, Picture, with_neighbours
from evinterp.inference.runtime import Runtime
from evinterp.inference.shutter import EstimatedLengths
from evinterp.models.deblurrer.exposure import PHASES, TIMED_PHASES, Exposure, Side, double_integral, frames_only
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, luma
from evinterp.ops.response import PairFit, Response, fit_blurred_pair
from evinterp.recording.recording import Recording
from evinterp.recording.response_pool import ResponsePool
from evinterp.recording.tensors import EventTensors, to_tensor

Lengths = np.ndarray | EstimatedLengths  # of each frame's exposure, in microseconds

_FIT_PHASES = [(index + 0.5) / 5 - 0.5 for index in range(5)]


class Neighbourhood(NamedTuple):
    before: Frame | None
    frame: Frame
    after: Frame | None
    response: Response | None  # the sensor's around the frame, if there are events for it


class Exposures:
    def __init__(self, recording: Recording, lengths_us: Lengths, events: EventTensors | None) -> None:
        self.recording, self.lengths_us = recording, lengths_us
        self.events = events and events.with_responses(ResponsePool(recording.frames.times_us, self._fit_pair))

    def has_events(self, index: int) -> bool:
        """An exposure that is yet to be estimated counts as half a period, so that asking reads no frames."""
        stated = isinstance(self.lengths_us, np.ndarray)
        length = self.lengths_us[index] if stated else self.recording.timeline.period_us / 2
        middle, half = int(self.recording.frames.times_us[index]), max(length, 1) / 2
        return self.events is not None and self.events.stream.covers(middle - half, middle + half)

    def count_with_events(self, indices: range) -> int:
        return sum(map(self.has_events, indices))

    def gap_after(self, index: int) -> bool:
        """Whether events were recorded during this exposure and the next, but not between them."""
        if not 0 <= index < len(self.recording.frames) - 1 or self.recording.has_events_between(index, index + 1):
            return False
        return self.has_events(index) and self.has_events(index + 1)

    def neighbourhoods(self, frames: Iterable[Frame], wanted: range, runtime: Runtime) -> Iterator[Neighbourhood]:
        """For the `wanted` of some matched frames. An even frame and the next share a fit of the response."""
        fitted, response = None, None
        for before, frame, after in with_neighbours(frames):
            if frame.index not in wanted:
                continue
            if not (self.lengths_us[frame.index] and self.has_events(frame.index)):
                yield Neighbourhood(before, frame, after, None)
                continue
            others = (before, after) if frame.index % 2 else (after, before)
            partner = next((other for other in others if other and self.has_events(other.index)), frame)
            first, second = sorted([frame, partner], key=lambda each: each.index)
            if fitted != (first.index, second.index):
                fitted, response = (first.index, second.index), runtime.run(self._response, first, second)
            yield Neighbourhood(before, frame, after, response)

    def _layer(self, around: Neighbourhood, layer: Callable[[Picture], Tensor]) -> Exposure:
        before, frame, after, _ = around
        times, period = self.recording.frames.times_us, self.recording.timeline.period_us

        def periods(start: Frame, link: Link) -> float:
            return abs(float(times[link.to] - times[start.index])) / period

        def shutter(each: Frame) -> float:
            return min(float(self.lengths_us[each.index]) / period, 1)

        def side(other: Frame, link: Link, beyond: Link | None) -> Side:
            onward = beyond.flow / periods(other, beyond) if beyond else None
            return Side(layer(other.picture), link.flow, shutter(other), periods(frame, link), onward)

        sides = [
            side(before, frame.backward, before.backward) if before and frame.backward else None,
            side(after, frame.forward, after.forward) if after and frame.forward else None,
        ]
        return frames_only(layer(frame.picture), sides, shutter(frame))

    def of_alpha(self, around: Neighbourhood) -> Exposure:
        return self._layer(around, Picture.opacity)

    def of(self, around: Neighbourhood) -> Exposure:
        exposure, response = self._layer(around, lambda picture: picture.colour), around.response
        if self.events is None or response is None:
            return exposure
        change = exposure.blurry.new_empty(1, len(PHASES), *exposure.blurry.shape[2:])
        timing = change.new_empty(len(TIMED_PHASES), 2, *change.shape[2:], dtype=torch.half)
        for instant, maps in enumerate(self._maps(around.frame.index, PHASES)):
            change[:, instant, None] = response.change(maps)
            if PHASES[instant] in TIMED_PHASES:
                timing[TIMED_PHASES.index(PHASES[instant])] = maps.timing()[0]
        latents = double_integral(luma(exposure.blurry), change, response)
        exposure = exposure.with_events(latents, timing, self.events.view.coverage, response.threshold)
        return exposure._replace(latents=latents.half())  # they are most of what an exposure holds

    def _maps(self, index: int, phases: list[float]) -> Iterator[EventMaps]:
        """The maps at each phase, counted from the first; phases count exposures from a frame's middle."""
        assert self.events is not None
        origin, length = int(self.recording.frames.times_us[index]), max(float(self.lengths_us[index]), 1)
        return self.events.maps_in_turn(origin, length, phases)

    def _response(self, first: Frame, second: Frame) -> Response:
        assert self.events is not None
        own = self._fit(first.index, second.index, [first.picture.colour, second.picture.colour])
        return self.events.responses.settle(own, int(self.recording.frames.times_us[first.index]))

    def _fit_pair(self, index: int) -> PairFit | None:
        """For a frame and the next, if both have events."""
        if self.events is None or not (self.has_events(index) and self.has_events(index + 1)):
            return None
        images = [to_tensor(image, self.events.device) for image in self.recording.frames.read(index, index + 2)]
        return self._fit(index, index + 1, images)

    def _fit(self, first: int, second: int, images: list[Tensor]) -> PairFit:
        assert self.events is not None
        times, lengths = self.recording.frames.times_us, [max(self.lengths_us[each], 1) for each in (first, second)]
        later = [float(times[second] - times[first] + phase * lengths[1]) / lengths[0] for phase in _FIT_PHASES]
        halved = (maps.each(halve) for maps in self._maps(first, _FIT_PHASES + later))
        sides = [EventMaps.joined(list(islice(halved, len(later)))) for _ in range(2)]
        halved.close()  # it holds the last maps at full size
        lumas, coverage = [halve(luma(image)) for image in images], halve(self.events.view.coverage)
        closed, opened = times[first] + lengths[0] / 2, times[second] - lengths[1] / 2
        flicker = self.events.steady.faint_flicker(int(times[first]), int(times[second]))
        if opened - closed < lengths[0] / 50 or self.events.stream.covers(closed, opened):
            return fit_blurred_pair(lumas, sides, coverage, flicker=flicker)
        # Events were not recorded between the exposures; those on either side of the gap stand in for them.
        gap = float(opened - closed) / lengths[0]
        reach = min(gap / 2, 0.2)
        edges = [maps.each(halve) for maps in self._maps(first, [0.5 - reach, 0.5 + gap + reach])]
        for counts, missed in zip(sides[1][:2], edges[1].since(edges[0]), strict=False):
            counts.add_(missed, alpha=gap / 2 / reach)
        return fit_blurred_pair(lumas, sides, coverage, fit_lag=False, flicker=flicker)
