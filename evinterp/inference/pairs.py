"""Two key frames, prepared once and then drawn at times between or just outside them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference.effort import unexplained_region
from evinterp.inference.frame import Picture
from evinterp.inference.knots import Knots
from evinterp.inference.pair_events import PairEvents
from evinterp.inference.parts import Part, time_tensor
from evinterp.inference.regions import pasted
from evinterp.inference.runtime import Runtime
from evinterp.inference.still import moving_region
from evinterp.models.interpolator.adapter import BIN_EDGES, adapter_features
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.motion import Motion
from evinterp.models.interpolator.network import Drawing, Interpolator
from evinterp.models.interpolator.pair import KeyFrame, Window
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import luma
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.response import NO_RESPONSE, Response


class Side(NamedTuple):
    """One of a pair's frames, with its flows to the other and to its outer neighbour."""

    picture: Picture
    inward: Tensor
    outward: Tensor | None = None


def key_frame(image: Tensor, inward: Tensor, outward: Tensor | None) -> KeyFrame:
    known = image.new_full((1, 1, 1, 1), outward is not None)
    return KeyFrame(image, inward, torch.zeros_like(inward) if outward is None else outward, known)


class _Layer:
    """The colour or the alpha of a pair within `region`, with layers only where DIS is not enough."""

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        keys: Sequence[KeyFrame],
        region: Window,
        events: PairEvents | None,
        response: Response,
        blurred: bool,
        times: Sequence[float],
    ) -> None:
        self._network, self._runtime, self._events = network, runtime, events
        part = partial(Part, network, runtime, keys, events, response)
        self._whole, whole = part(region), Window(0, 0, region.height, region.width)
        pair, coverage, integrated = self._whole.pair, self._whole.coverage, self._whole.integrate()
        hard = unexplained_region(pair, integrated, coverage, self._whole.frame_pixels) if network.matcher else whole
        self._layered: Tensor | None = None
        self._detail: tuple[Window, Part] | None = None
        if hard:
            matched = self._whole
            if hard != whole:
                matched = part(hard.placed_in(region))
                self._detail = hard, matched
            matched.match(None if integrated is None else hard.crop(integrated, 2), blurred)
            nowhere = torch.zeros_like(pair.lumas[0][FLOW_SCALE])
            self._layered = pasted(nowhere.new_ones(()), hard, nowhere, FLOW_SCALE)
        self._knots = Knots(pair, integrated, blurred, [time for time in times if 0 < time < 1], self._find)

    def _find(self, times: Sequence[float]) -> list[Motion]:
        step, found = max(1, self._runtime.budget.batch // self._whole.coverage.numel()), list[Motion]()
        for batch in (times[first : first + step] for first in range(0, len(times), step)):
            maps = EventMaps.joined(list(self._events.apart(batch))) if self._events else None
            planes = self._whole.find_motion(batch, maps)
            if self._detail:
                place, part = self._detail
                planes = pasted(part.find_motion(batch, maps), place, planes, FLOW_SCALE)
            found += map(Motion.of, planes.split(1))
        return found

    def draw(
        self, times: Sequence[float], maps: EventMaps | None, finish: Callable[[Moment, Drawing], Tensor]
    ) -> Tensor:
        motions = map(self._knots.at, times) if 0 < times[0] < 1 else self._find(times)
        motion = Motion(*map(torch.cat, zip(*motions, strict=True)))

        def draw(moment: Moment) -> Tensor:
            own = Motion(*(moment.window.crop(plane, FLOW_SCALE) for plane in motion))
            layered = None if self._layered is None else moment.window.crop(self._layered, FLOW_SCALE)
            return finish(moment, self._network.draw(moment, own, self._events is not None, layered))

        return self._whole.tiled(times, maps, draw)


class PreparedPair:
    """The key frames are at times 0 and 1. Make it for all the `times` to draw, and draw from it, within `Runtime.run`.

    With `adapt_us`, the time between the frames, they are taken for the camera's own and a tuned adapter runs.
    `beyond` allows times outside the pair, at which things may be anywhere.
    `blurred` frames were restored from long exposures, and repay less effort.
    """

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        sides: tuple[Side, Side],
        times: Sequence[float],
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
            self._colour = _Layer(network, runtime, keys, self._region, events, response, blurred, times)
        if has_alpha:
            keys = [key_frame(side.picture.opacity(), side.inward, side.outward) for side in sides]
            self._alpha = _Layer(network, runtime, keys, self._whole, None, nothing, blurred, times)

    @property
    def batch_size(self) -> int:
        return 1 if self._adapter else max(1, self._runtime.budget.batch // self._images[0][0, 0].numel())

    def draw(self, times: Sequence[float], maps: EventMaps | None) -> list[Picture]:
        """For times that are all inside the pair, or all outside it. `maps` is `events.at(times)`, if any."""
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
        blend = torch.lerp(*self._images, time_tensor(times, self._images[0]))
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
