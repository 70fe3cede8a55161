"""What the interpolator is trained on, whether generated or recorded, and how it is run on that."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import TIMES, Chain
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.network import Interpolation, Interpolator
from evinterp.models.interpolator.pair import EventPair, Evidence, KeyFrame, Pair, Window, lateness
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.response import NO_RESPONSE, Response

MARGIN = 32  # frames reach this far past the scored window, so that motion can enter it


class PairRecord(NamedTuple):
    """What the events say about a whole pair, within the window."""

    maps: tuple[EventMaps, EventMaps]  # at the start and the end
    integrated: Tensor  # as `integrated_frames` gives them
    coverage: Tensor
    response: Response


class Example(NamedTuple):
    """One frame to predict. Tensors have no batch dimension until `default_collate` adds it."""

    start: KeyFrame
    end: KeyFrame
    events: PairRecord
    maps: EventMaps  # at `time`, within the window
    time: Tensor
    truth: Tensor

    @classmethod
    def without_events(cls, start: KeyFrame, end: KeyFrame, time: Tensor, truth: Tensor) -> "Example":
        nothing = torch.zeros_like(truth[:1])
        blank, integrated = EventMaps.blank(nothing), nothing[:, ::2, ::2].expand(len(TIMES), -1, -1)
        response = Response(*(value[0] for value in Response.of(NO_RESPONSE, truth.device)))
        return cls(start, end, PairRecord((blank, blank), integrated, nothing, response), blank, time, truth)

    @property
    def window(self) -> Window:
        height, width = self.truth.shape[-2:]
        margin = (self.start.image.shape[-1] - width) // 2
        return Window(margin, margin, height, width)


class Prediction(NamedTuple):
    pair: Pair
    chain: Chain | None
    evidence: Evidence
    result: Interpolation


def predict(network: Interpolator, batch: Example) -> Prediction:
    """No gradient reaches the stages that run once for each pair, which learn only from true flows."""
    with torch.no_grad():
        network.prepare(matched := Pair(batch.start, batch.end))
    pair = Pair(batch.start, batch.end)  # anew, for the gradient of frames that were themselves predicted
    pair.layers = matched.layers
    return predict_from(network, pair, batch)


def predict_from(network: Interpolator, pair: Pair, batch: Example) -> Prediction:
    window, events = batch.window, batch.events
    lumas = window.crop(pair.lumas[0][1]), window.crop(pair.lumas[1][1])
    evidence = EventPair(lumas, events.maps, events.coverage, events.response).at(batch.maps, lateness(batch.time))
    chain = network.follow(pair, events.integrated, window)
    chained = chain.at(batch.time).detach() if chain else None
    return Prediction(pair, chain, evidence, network(Moment(pair, batch.time, evidence, window), chained))
