"""TimeReplayer's objective, which needs no frame from between the two inputs."""

from collections.abc import Callable
from operator import itemgetter

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import KeyFrame
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.training.examples import Example, PairRecord, predict
from evinterp.training.losses import frame_loss

REBUILDING, WARPING, SMOOTHNESS, PERCEPTUAL = 1, 0.15, 0.05, 0.1
_FURTHEST = 2  # in spans of the two frames that a third is rebuilt from; further out, errors tell little about them

Distance = Callable[[Tensor, Tensor], Tensor]


def _reversed_maps(maps: EventMaps) -> EventMaps:
    return EventMaps(-maps.negative, -maps.positive, maps.level, -maps.coming, -maps.latest)


def played_backwards(example: Example) -> Example:
    """With the paper's reversed events: in the opposite order, and of the opposite polarity."""
    (first, last), integrated, coverage, response = example.events
    level, latest, coming = response.timing.split(1, 1)
    response = response._replace(bias=-response.bias, timing=torch.cat([level, -coming, -latest], 1))
    events = PairRecord((_reversed_maps(last), _reversed_maps(first)), integrated.flip(1), coverage, response)
    return Example(example.end, example.start, events, _reversed_maps(example.maps), 1 - example.time, example.truth)


def back_to_start(example: Example, middle: Tensor) -> Example:
    """The task of drawing the first frame from the moment and the second. Its flows are yet to be found."""
    window, (at_start, at_end) = example.window, example.events.maps
    nothing = torch.zeros_like(window.crop(example.start.inward, FLOW_SCALE))
    start, end = (
        KeyFrame(image, nothing, nothing, torch.zeros_like(example.time))
        for image in (middle, window.crop(example.end.image))
    )
    events, time = example.events._replace(maps=(example.maps, at_end)), -example.time / (1 - example.time)
    return Example(start, end, events, at_start, time, window.crop(example.start.image))


def with_flows(legs: Example, furthest: float) -> Example:
    """Those of `back_to_start`'s tasks that reach no further than `furthest`, ready to be drawn."""

    def linked(own: KeyFrame, other: KeyFrame) -> KeyFrame:
        return own._replace(inward=torch.cat(list(map(dense_flow, own.image.split(1), other.image.split(1)))))

    legs = tree_map(itemgetter(legs.time.flatten() >= -furthest), legs)
    return legs._replace(start=linked(legs.start, legs.end), end=linked(legs.end, legs.start))


def _roughness(flows: Tensor) -> Tensor:
    return (flows.diff(dim=2).abs() + 1).log().mean() + (flows.diff(dim=3).abs() + 1).log().mean()


def cycle_loss(network: Interpolator, example: Example, perceptual: Distance | None = None) -> Tensor:
    """Draws a moment between two frames, then rebuilds each frame from that drawing and the other frame.

    The first is rebuilt with the events as they came, and the second with the reversed ones.
    """
    drawn = predict(network, example).result
    middle = drawn.image.clamp(0, 1)
    if not middle.isfinite().all():
        return middle.sum()
    both = (back_to_start(each, middle) for each in (example, played_backwards(example)))
    legs = with_flows(tree_map(lambda *parts: torch.cat(parts), *both), _FURTHEST)
    rebuilt = predict(network, legs).result
    loss = REBUILDING * frame_loss(rebuilt.image, legs.truth).mean()
    loss = loss + WARPING * torch.stack([frame_loss(image, legs.truth) for image in rebuilt.warped]).mean()
    loss = loss + SMOOTHNESS * (_roughness(drawn.flows[-1]) + _roughness(rebuilt.flows[-1]))
    return loss + PERCEPTUAL * (perceptual(rebuilt.image, legs.truth) + 1e-3).log() if perceptual else loss
