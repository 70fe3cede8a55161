"""A rectangle of a pair of frames, as the interpolator takes it, and the motion stages' run on it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from evinterp.inference.effort import needs_event_search
from evinterp.inference.pair_events import PairEvents
from evinterp.inference.runtime import Runtime
from evinterp.inference.tiles import tiled
from evinterp.models.interpolator.chain import TIMES, Chain, integrated_frames
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import EventPair, Evidence, KeyFrame, Pair, Window, lateness
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.response import Response

_TILE_SHARE = 0.55  # of the budget, so that a CPU draws 1080p in two halves
MOST_SEARCHED = 400_000  # larger frames are searched at this size, so that the reach grows with them
# The most pixels of a part that a stage sees. Events find the small things that the matcher then loses, and in
# blurred frames those were only faint streaks.
_MOST_CHAINED, _MOST_MATCHED_WITH_EVENTS, _MOST_MATCHED_IF_BLURRED = 200_000, 150_000, 77_000


class Part:
    """Until `match` has run, its motion is taken to be that of one layer."""

    def __init__(
        self,
        network: Interpolator,
        runtime: Runtime,
        keys: Sequence[KeyFrame],
        events: PairEvents | None,
        response: Response,
        region: Window,
    ) -> None:
        self._network, self._runtime, self._events, self._response = network, runtime, events, response
        self.region, self.frame_pixels = region, keys[0].image[0, 0].numel()
        self.pair = Pair(*(key.crop(region) for key in keys))
        self._lumas = self.pair.lumas[0][1], self.pair.lumas[1][1]
        self.coverage = region.crop(events.span.events.view.coverage) if events else torch.zeros_like(self._lumas[0])
        self._evidence: EventPair | None = None
        if events:
            first, last = (maps.each(region.crop) for maps in events.ends)
            self._evidence = EventPair(self._lumas, (first, last), self.coverage, response)
        self._search = False
        self._chain: Chain | None = None

    def integrate(self) -> Tensor | None:
        """Its `integrated_frames`, if it has events."""
        if not (self._events and self._evidence):
            return None
        inner = (maps.each(self.region.crop) for maps in self._events.apart(TIMES[1:-1]))
        return integrated_frames(self._lumas, self._evidence.maps, inner, self.coverage, self._response)

    def match(self, integrated: Tensor | None, blurred: bool) -> None:
        """Finds the layers and, where the events show more than those do, the chain."""
        most = _MOST_MATCHED_IF_BLURRED if blurred else _MOST_MATCHED_WITH_EVENTS if self._events else MOST_SEARCHED
        self._network.prepare(self.pair, self._shrinkage(most))
        if integrated is not None and needs_event_search(self.pair, integrated, self.coverage, self.frame_pixels):
            whole, self._search = Window(0, 0, *self.region[2:]), True
            self._chain = self._network.follow(self.pair, integrated, whole, self._shrinkage(_MOST_CHAINED))

    def _shrinkage(self, most_pixels: int) -> float:
        return max(self.coverage.numel() / most_pixels, self.frame_pixels / MOST_SEARCHED, 1) ** 0.5

    def find_motion(self, times: Sequence[float], maps: EventMaps | None) -> Tensor:
        """The planes of `Motion`."""

        def find(moment: Moment) -> Tensor:
            chained = moment.window.crop(self._chain.at(moment.time), FLOW_SCALE) if self._chain else None
            return torch.cat(self._network.find_motion(moment, bool(self._events), self._search, chained).motion, 1)

        return self.tiled(times, maps, find)

    def tiled(self, times: Sequence[float], maps: EventMaps | None, work: Callable[[Moment], Tensor]) -> Tensor:
        """`maps` cover the whole frames."""
        time = time_tensor(times, self.coverage)

        def tile(window: Window) -> Tensor:
            if self._evidence and maps:
                evidence = self._evidence.at(maps.each(self.region.crop), lateness(time), window)
            else:
                evidence = Evidence.blank(self._response, lateness(time), window)
            return work(Moment(self.pair, time, evidence, window))

        most_pixels = self._runtime.budget.tile_in(self.coverage.numel()) * _TILE_SHARE
        return tiled(tile, self.coverage.shape, round(most_pixels))


def time_tensor(times: Sequence[float], like: Tensor) -> Tensor:
    return torch.tensor(times, dtype=torch.float32, device=like.device).view(-1, 1, 1, 1)
