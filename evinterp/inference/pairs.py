"""Two key frames, prepared once and then drawn at any time between or just outside them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference import effort
from evinterp.inference.frame import Picture
from evinterp.inference.knots import Knots
from evinterp.inference.pair_events import PairEvents
from evinterp.inference.runtime import Runtime
from evinterp.inference.still import moving_region, pasted
from evinterp.inference.tiles import tiled
from evinterp.models.interpolator.adapter import BIN_EDGES, adapter_features
from evinterp.models.interpolator.chain import TIMES, integrated_frames
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.motion import Motion
from evinterp.models.interpolator.network import Drawing, Interpolator
from evinterp.models.interpolator.pair import EventPair, KeyFrame, Pair, Window, lateness
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import luma
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.response import NO_RESPONSE, Response

_TILE_SHARE = 0.55  # of the budget, so that a CPU draws 1080p in two halves


class Side(NamedTuple):
    """One of a pair's frames, with its flows to the other and to its outer neighbour."""

    picture: Picture
    inward: Tensor
    outward: Tensor | None = None


def key_frame(image: Tensor, inward: Tensor, outward: Tensor | None) -> KeyFrame:
    known = image.new_full((1, 1, 1, 1), outward is not None)
    return KeyFrame(image, inward, torch.zeros_like(inward) if outward is None else outward, known)


class _Layer:
    """The colour or the alpha of a pair within `region`, as the network takes it."""

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        keys: Sequence[KeyFrame],
        region: Window,
        events: PairEvents | None,
        response: Response,
        blurred: bool,
    ) -> None:
        self._network, self._runtime, self._region, self._events = network, runtime, region, events
        self.pair, pixels = Pair(*(key.crop(region) for key in keys)), keys[0].image[0, 0].numel()
        most = effort.MATCHED_IF_BLURRED if blurred else effort.MATCHED_WITH_EVENTS if events else effort.MOST_MATCHED
        match = partial(network.prepare, self.pair, effort.shrinkage(pixels, most))
        if effort.needs_matcher(self.pair):
            match()
        lumas = self.pair.lumas[0][1], self.pair.lumas[1][1]
        self._coverage = region.crop(events.span.events.view.coverage) if events else torch.zeros_like(lumas[0])
        first, last = (self._own(maps, 1) for maps in (events.ends if events else (None, None)))
        self._evidence = EventPair(lumas, (first, last), self._coverage, response)
        integrated, self._chain, self._search = None, None, False
        if events:
            inner = (self._own(maps, 1) for maps in events.apart(TIMES[1:-1]))
            integrated = integrated_frames(lumas, (first, last), inner, self._coverage, response)
            self._search = effort.needs_event_search(self.pair, integrated, self._coverage)
            if self._search:
                if not self.pair.layers:
                    match()
                whole, shrinkage = Window(0, 0, *region[2:]), effort.shrinkage(pixels, effort.MOST_CHAINED)
                self._chain = network.follow(self.pair, integrated, whole, shrinkage)
        self._knots = Knots(self.pair, integrated, blurred)

    def _own(self, maps: EventMaps | None, count: int) -> EventMaps:
        if maps and self._events:
            return maps.each(self._region.crop)
        return EventMaps.blank(self._coverage.expand(count, -1, -1, -1))

    def _tiled(self, times: Sequence[float], maps: EventMaps | None, work: Callable[[Moment], Tensor]) -> Tensor:
        time, own = _as_tensor(times, self._coverage), self._own(maps, len(times))

        def tile(window: Window) -> Tensor:
            return work(Moment(self.pair, time, self._evidence.at(own, lateness(time), window), window))

        most_pixels = self._runtime.budget.tile_in(self._coverage.numel()) * _TILE_SHARE
        return tiled(tile, self._coverage.shape, round(most_pixels))

    def _find(self, times: Sequence[float]) -> list[Motion]:
        def find(moment: Moment) -> Tensor:
            chained = moment.window.crop(self._chain.at(moment.time), FLOW_SCALE) if self._chain else None
            found = self._network.find_motion(moment, self._events is not None, self._search, chained)
            return torch.cat(found.motion, 1)

        step, found = max(1, self._runtime.budget.batch // self._coverage.numel()), list[Motion]()
        for batch in (times[first : first + step] for first in range(0, len(times), step)):
            maps = EventMaps.joined(list(self._events.apart(batch))) if self._events else None
            found += map(Motion.of, self._tiled(batch, maps, find).split(1))
        return found

    def draw(
        self, times: Sequence[float], maps: EventMaps | None, finish: Callable[[Moment, Drawing], Tensor]
    ) -> Tensor:
        motion = self._knots.at(times, self._find)

        def draw(moment: Moment) -> Tensor:
            own = Motion(*(moment.window.crop(plane, FLOW_SCALE) for plane in motion))
            return finish(moment, self._network.draw(moment, own, self._events is not None))

        return self._tiled(times, maps, draw)


def _as_tensor(times: Sequence[float], like: Tensor) -> Tensor:
    return torch.tensor(times, dtype=torch.float32, device=like.device).view(-1, 1, 1, 1)


class PreparedPair:
    """The key frames are at times 0 and 1. Make it, and draw from it, within `Runtime.run`.

    With `adapt_us`, the time between the frames, they are taken for the camera's own and a tuned adapter runs.
    `beyond` allows times outside the pair, at which things may be anywhere.
    `blurred` frames were restored from long exposures, and repay less effort.
    """

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        sides: tuple[Side, Side],
        events: PairEvents | None = None,
        adapt_us: float = 0,
        beyond: bool = False,
        blurred: bool = False,
    ) -> None:
        self._runtime, self.events, self._adapt_us = runtime, events, adapt_us
        adapter, has_alpha = network.adapter, any(side.picture.alpha is not None for side in sides)
        self._adapter = adapter if adapter and events and adapt_us and adapter.has_learned() else None
        self._images = start, end = sides[0].picture.colour, sides[1].picture.colour
        nothing, self._whole = Response.of(NO_RESPONSE, start.device), Window(0, 0, *start.shape[2:])
        response = events.response((luma(start), luma(end))) if events else nothing
        fired = events.fired() * response.threshold if events else None
        self._region = self._whole if beyond or has_alpha else moving_region(start, end, fired)
        self._colour = self._alpha = None
        if self._region:
            keys = [key_frame(side.picture.colour, side.inward, side.outward) for side in sides]
            self._colour = _Layer(network, runtime, keys, self._region, events, response, blurred)
        if has_alpha:
            keys = [key_frame(side.picture.opacity(), side.inward, side.outward) for side in sides]
            self._alpha = _Layer(network, runtime, keys, self._whole, None, nothing, blurred)

    @property
    def batch_size(self) -> int:
        return 1 if self._adapter else max(1, self._runtime.budget.batch // self._images[0][0, 0].numel())

    def draw(self, times: Sequence[float], maps: EventMaps | None) -> list[Picture]:
        """`maps` is `events.at(times)`, where there are events."""
        step, pictures = self.batch_size, []
        for first in range(0, len(times), step):
            batch = times[first : first + step]
            layers = [self._draw_colour(batch, maps and maps.rows(first, first + step))]
            if self._alpha:
                layers.append(self._alpha.draw(batch, None, _finish_alpha))
            pictures += [Picture(*each) for each in zip(*(layer.split(1) for layer in layers), strict=True)]
        return pictures

    def _draw_colour(self, times: Sequence[float], maps: EventMaps | None) -> Tensor:
        finish = partial(self._finish_colour, self._adapter_counts(times[0]))
        drawn = self._colour.draw(times, maps, finish).clamp_(0, 1) if self._colour else None
        if drawn is not None and self._region == self._whole:
            return drawn
        blend = torch.lerp(*self._images, _as_tensor(times, self._images[0]))
        return pasted(drawn, self._region, blend) if drawn is not None and self._region else blend

    def _adapter_counts(self, time: float) -> Tensor | None:
        if not (self._adapter and self.events and self._region):
            return None
        (events, start_us, end_us), period_us = self.events.span, float(self._adapter.period_us)
        return self._region.crop(events.counts(start_us + round(time * (end_us - start_us)), period_us, BIN_EDGES))

    def _finish_colour(self, counts: Tensor | None, moment: Moment, drawn: Drawing) -> Tensor:
        if self._adapter is None or counts is None:
            return drawn.image
        window = moment.window
        inputs = adapter_features(moment.pair, window, moment.evidence, drawn.image, drawn.warped, window.crop(counts))
        return self._adapter(inputs, self._adapter.strength(moment.time, self._adapt_us))


def _finish_alpha(moment: Moment, drawn: Drawing) -> Tensor:
    """Held between its two sources, what is clear or opaque in both stays exactly so."""
    return drawn.image.clamp(torch.minimum(*drawn.warped), torch.maximum(*drawn.warped))
