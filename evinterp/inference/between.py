"""Draws the frames between, or just outside, two key frames."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from evinterp.inference.tiles import Budget, tiled
from evinterp.models.interpolator.adapter import BIN_EDGES, adapter_features
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import EventPair, Pair, Window, lateness
from evinterp.ops.event_maps import EventMaps
from evinterp.recording.tensors import EventTensors

Input = TypeVar("Input")
Output = TypeVar("Output")


class Span(NamedTuple):
    """The events of a pair, whose frames lie at these times on their clock."""

    events: EventTensors
    start_us: int
    end_us: int


class Renderer:
    def __init__(self, network: Interpolator, budget: Budget | None = None) -> None:
        self.network, self.device = network, next(network.parameters()).device
        self.budget = budget or Budget.of(self.device)

    def frames(self, pair: Pair, times: Sequence[float], span: Span | None, duration_us: float = 0) -> Iterator[Tensor]:
        """Batches of the frames at `times`, where the pair's frames are at 0 and 1.

        With `duration_us`, the time between them, they are taken for the camera's own, and a tuned adapter runs.
        """
        done = 0
        while done < len(times):
            try:
                for batch in self._chunk(pair, times[done:], span, duration_us):
                    done += len(batch)
                    yield batch
            except torch.OutOfMemoryError:
                self.budget = self.budget.halved()

    def retrying(self, work: Callable[[Input], Output], argument: Input) -> Output:
        """Repeats work that splits itself by `self.budget` until it fits the GPU."""
        while True:
            try:
                return work(argument)
            except torch.OutOfMemoryError:
                self.budget = self.budget.halved()

    @torch.inference_mode()
    def _chunk(self, pair: Pair, times: Sequence[float], span: Span | None, duration_us: float) -> Iterator[Tensor]:
        """As many of the first frames as the budget has event maps for."""
        lumas = pair.lumas[0][1], pair.lumas[1][1]
        height, width = lumas[0].shape[-2:]
        times = times[: max(1, self.budget.maps // (height * width))]
        if span:
            maps = span.events.maps(span.start_us, span.end_us - span.start_us, [0, *times, 1])
            coverage = span.events.view.coverage
        else:
            coverage = torch.zeros_like(lumas[0])
            maps = EventMaps.blank(coverage.expand(len(times) + 2, -1, -1, -1))
        events = EventPair(lumas, (maps.rows(0, 1), maps.rows(-1, None)), coverage)
        adapter = self.network.adapter
        adapter = adapter if adapter and span and duration_us and adapter.has_learned() else None
        step = 1 if adapter else max(1, self.budget.batch // (height * width))

        def draw(time: Tensor, now: EventMaps, counts: Tensor | None, window: Window) -> Tensor:
            with torch.autocast("cuda", torch.float16, enabled=self.device.type == "cuda"):
                evidence = events.at(now, lateness(time), window)
                image, _, warped = self.network(pair, time, evidence, window, span is not None)
                if adapter is None or counts is None:
                    return image
                inputs = adapter_features(pair, window, evidence, image, warped, window.crop(counts))
                return adapter(inputs, adapter.strength(time, duration_us))

        for first in range(0, len(times), step):
            time = torch.tensor(times[first : first + step], dtype=torch.float32, device=self.device).view(-1, 1, 1, 1)
            counts = None
            if adapter and span:
                moment_us = span.start_us + round(times[first] * (span.end_us - span.start_us))
                counts = span.events.counts(moment_us, float(adapter.period_us), BIN_EDGES)
            now = maps.rows(1 + first, 1 + first + len(time))
            yield tiled(partial(draw, time, now, counts), coverage.shape, self.budget.tile)
