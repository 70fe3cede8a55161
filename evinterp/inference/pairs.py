"""Two key frames, prepared once and then drawn at any time between or just outside them."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference.frame import Picture
from evinterp.inference.runtime import Runtime
from evinterp.inference.tiles import tiled
from evinterp.models.interpolator.adapter import BIN_EDGES, adapter_features
from evinterp.models.interpolator.chain import TIMES, integrated_frames
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import EventPair, KeyFrame, Window, lateness
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, luma
from evinterp.ops.response import NO_RESPONSE, Response
from evinterp.recording.tensors import EventTensors


class Span(NamedTuple):
    """The events of a pair, whose frames lie at these times on their clock."""

    events: EventTensors
    start_us: int
    end_us: int


class Side(NamedTuple):
    """One of a pair's frames, with its flows to the other and to its outer neighbour."""

    picture: Picture
    inward: Tensor
    outward: Tensor | None = None


def key_frame(image: Tensor, inward: Tensor, outward: Tensor | None) -> KeyFrame:
    known = image.new_full((1, 1, 1, 1), outward is not None)
    return KeyFrame(image, inward, torch.zeros_like(inward) if outward is None else outward, known)


class PairEvents:
    """A pair's event maps. One pass over the events serves all `times`, unless their maps would not fit the budget."""

    def __init__(self, span: Span, times: Sequence[float], runtime: Runtime, chained: bool = False) -> None:
        self.span, self._runtime, self._lock = span, runtime, threading.Lock()
        self._inner = sorted({time for time in times if 0 < time < 1})
        self._reach = min(0, *times), max(1, *times)
        wanted = sorted({*self._inner, *(TIMES[1:-1] if chained else [])})
        self._times = [0, *(wanted if len(wanted) <= self._room() else []), 1]
        self._maps = self._bin(self._times, (0, 1))
        self.ends = self._maps.rows(0, 1), self._maps.rows(-1, None)

    def at(self, times: Sequence[float]) -> EventMaps:
        """For increasing times that are all inside the pair, or all outside it. Counts start at its first frame."""
        if not 0 < times[0] < 1:
            maps = self._bin([0, *times], self._reach)
            start, rest = maps.rows(0, 1), maps.rows(1, None)
            return rest._replace(positive=rest.positive - start.positive, negative=rest.negative - start.negative)
        with self._lock:
            if not set(times) <= set(self._times):
                coming = [time for time in self._inner if time > times[-1]]
                chunk = [*times, *coming[: max(self._room() - len(times), 0)]]
                self._times, self._maps = [], self.ends[0]  # frees the last chunk first
                self._times, self._maps = chunk, self._bin(chunk, (0, 1))
            rows = [self._times.index(time) for time in times]
            if rows == list(range(rows[0], rows[-1] + 1)):
                return self._maps.rows(rows[0], rows[-1] + 1)
            return self._maps.each(lambda plane: plane[rows])

    def halved_for_chain(self) -> EventMaps:
        """Before any call of `at`."""
        if set(TIMES) <= set(self._times):
            rows = map(self._times.index, TIMES)
            parts = [self._maps.rows(row, row + 1).each(halve) for row in rows]
        else:
            chunks = (TIMES[first : first + self._room()] for first in range(0, len(TIMES), self._room()))
            parts = [self._bin(chunk, (0, 1)).each(halve) for chunk in chunks]
        return EventMaps(*map(torch.cat, zip(*parts, strict=True)))

    def response(self, lumas: tuple[Tensor, Tensor]) -> Response:
        events, start_us, end_us = self.span
        return events.response(lumas, self.ends, start_us, end_us)

    def _room(self) -> int:
        return max(1, self._runtime.budget.maps // self.span.events.view.coverage.numel())

    def _bin(self, times: Sequence[float], reach: tuple[float, float]) -> EventMaps:
        events, start_us, end_us = self.span
        return events.maps(start_us, end_us - start_us, times, reach)


class _Layer:
    """The colour or the alpha of a pair, as the network takes it."""

    def __init__(self, network: Interpolator, start: KeyFrame, end: KeyFrame, events: PairEvents | None) -> None:
        self.pair, lumas = network.prepare(start, end), (luma(start.image), luma(end.image))
        self.coverage = events.span.events.view.coverage if events else torch.zeros_like(lumas[0][:1, :, :1, :1])
        self.coverage = self.coverage.expand_as(lumas[0])
        ends = events.ends if events else (self.blank(1), self.blank(1))
        response = events.response(lumas) if events else Response.of(NO_RESPONSE, self.coverage.device)
        self.events, self.chain = EventPair(lumas, ends, self.coverage, response), None
        if events and network.chain:
            integrated = integrated_frames(lumas, events.halved_for_chain(), self.coverage, response)
            self.chain = network.follow(self.pair, integrated, Window(0, 0, *self.coverage.shape[2:]))

    def blank(self, count: int) -> EventMaps:
        return EventMaps.blank(self.coverage.expand(count, -1, -1, -1))


class PreparedPair:
    """The key frames are at times 0 and 1. Make it, and draw from it, within `Runtime.run`.

    With `adapt_us`, the time between the frames, they are taken for the camera's own and a tuned adapter runs.
    """

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        sides: tuple[Side, Side],
        events: PairEvents | None = None,
        adapt_us: float = 0,
    ) -> None:
        self._network, self._runtime, self.events, self._adapt_us = network, runtime, events, adapt_us
        adapter = network.adapter
        self._adapter = adapter if adapter and events and adapt_us and adapter.has_learned() else None
        start, end = (key_frame(side.picture.colour, side.inward, side.outward) for side in sides)
        self._colour, self._alpha = _Layer(network, start, end, events), None
        if any(side.picture.alpha is not None for side in sides):
            start, end = (key_frame(side.picture.opacity(), side.inward, side.outward) for side in sides)
            self._alpha = _Layer(network, start, end, None)

    @property
    def batch_size(self) -> int:
        return 1 if self._adapter else max(1, self._runtime.budget.batch // self._colour.coverage.numel())

    def draw(self, times: Sequence[float], maps: EventMaps | None) -> list[Picture]:
        """`maps` is `events.at(times)`, where there are events."""
        maps, step, pictures = maps or self._colour.blank(len(times)), self.batch_size, []
        size, tile = self._colour.coverage.shape, self._runtime.budget.tile
        for first in range(0, len(times), step):
            batch = times[first : first + step]
            time = torch.tensor(batch, dtype=torch.float32, device=self._runtime.device).view(-1, 1, 1, 1)
            draw = partial(self._draw_colour, time, maps.rows(first, first + step), self._adapter_counts(batch[0]))
            layers = [tiled(draw, size, tile).clamp_(0, 1)]
            if self._alpha:
                layers.append(tiled(partial(self._draw_alpha, self._alpha, time), size, tile))
            pictures += [Picture(*each) for each in zip(*(layer.split(1) for layer in layers), strict=True)]
        return pictures

    def _adapter_counts(self, time: float) -> Tensor | None:
        if not (self._adapter and self.events):
            return None
        events, start_us, end_us = self.events.span
        return events.counts(start_us + round(time * (end_us - start_us)), float(self._adapter.period_us), BIN_EDGES)

    def _draw_colour(self, time: Tensor, maps: EventMaps, counts: Tensor | None, window: Window) -> Tensor:
        pair, evidence = self._colour.pair, self._colour.events.at(maps, lateness(time), window)
        chained = window.crop(self._colour.chain.at(time), 4) if self._colour.chain else None
        drawn = self._network(pair, time, evidence, window, self.events is not None, chained)
        if self._adapter is None or counts is None:
            return drawn.image
        inputs = adapter_features(pair, window, evidence, drawn.image, drawn.warped, window.crop(counts))
        return self._adapter(inputs, self._adapter.strength(time, self._adapt_us))

    def _draw_alpha(self, layer: _Layer, time: Tensor, window: Window) -> Tensor:
        evidence = layer.events.at(layer.blank(len(time)), lateness(time), window)
        drawn = self._network(layer.pair, time, evidence, window, False)
        # Held between its two sources, what is clear or opaque in both stays exactly so.
        return drawn.image.clamp(torch.minimum(*drawn.warped), torch.maximum(*drawn.warped))
