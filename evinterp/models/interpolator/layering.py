"""The stage that decides which moving layer each cell of a moment shows, and which frames show it too."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.event_search import EventSearch
from evinterp.models.interpolator.matcher import Choice
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.pair import LayeredFlow
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import halve, inside, length, sample, smooth, smooth_widely, squash, targets, warp
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.motion_fields import carry, distances, mixing_weights, nearness, warp_by_each, weighted_blur
from evinterp.ops.search import Search

CANDIDATES, _SEARCHED, _CHAINED = 5, 2, 3
_PER_CANDIDATE = 12  # features


class Layering(NamedTuple):
    flows: Tensor
    choice: Choice  # among `comparable` motions; its outputs are the visibility in each frame and the depth order
    search: Search | None


def velocity_and_bend(flows: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """From the flows to both frames: the motion between those, and the way from here to its straight line."""
    return flows[:, 2:] - flows[:, :2], torch.lerp(flows[:, :2], flows[:, 2:], time)


def comparable(velocity: Tensor, bend: Tensor, coverage: Tensor) -> Tensor:
    """A motion as four channels in which distances count alike. Only events can tell two bends apart."""
    return torch.cat([velocity, 2 * bend * coverage], -3)


class LayerChooser(nn.Module):
    """Carries both frames' flows to the moment, front layers and back, and weighs them against the trajectory.

    With events, more candidates come from searching each frame for what none of those explains, and from the chain.
    """

    def __init__(self, width: int, blocks: int, event_search: EventSearch | None, has_chain: bool) -> None:
        super().__init__()
        self.event_search, searched, chained = event_search, _SEARCHED * bool(event_search), _CHAINED * has_chain
        self._event_inputs = (_PER_CANDIDATE + 3) * searched + (_PER_CANDIDATE + 1) * chained
        inputs = _PER_CANDIDATE * CANDIDATES + 9 + self._event_inputs
        self.trunk = Trunk(inputs, width, blocks, CANDIDATES + 4 + searched + chained, levels=2)

    def forward(
        self,
        moment: Moment,
        sides: tuple[LayeredFlow, LayeredFlow],
        flows: Tensor,
        search: bool,
        chained: Tensor | None,
    ) -> Layering:
        """`flows` follow the trajectory that the first stage chose."""
        (velocity, bend), coverage = velocity_and_bend(flows, moment.time), moment.coverage[4]
        with torch.no_grad():
            velocities = torch.stack([velocity, *_carried(moment, sides)], 1)
            # The bend was measured on the first stage's motion, and holds only for what moves with it.
            shared = nearness(velocities - velocity[:, None], 4)
            bends = shared * bend[:, None]
            features, unexplained = _features(moment, sides, velocities, bends, velocity)
            inputs = [
                features,
                squash(moment.counts[4][:, ::2] + moment.counts[4][:, 1::2], 0.3),
                squash(moment.misfit[4], 0.03),
                squash(length(bend), 1),
                coverage,
                moment.constants,
            ]
        found, offers = None, []
        if self.event_search and search:
            background = moment.apart(velocities[:, -1]) + bends[:, -1].repeat(1, 2, 1, 1)
            found = self.event_search(moment, background, unexplained)
            offers.append(_searched(moment, sides, found, flows.detach()))
        if chained is not None:
            offers.append(_chained(moment, sides, chained, flows.detach()))
        velocities = torch.cat([velocities, *(offer.velocities for offer in offers)], 1)
        bends = torch.cat([bends, *(offer.bends for offer in offers)], 1)
        inputs += [offer.features * offer.usable for offer in offers]
        if self._event_inputs and not offers:
            inputs.append(features.new_zeros(1, self._event_inputs, 1, 1))
        output = 2 * self.trunk(inputs)
        outputs, shake = output[:, CANDIDATES : CANDIDATES + 4].split([3, 1], 1)
        logits = [output[:, :1] + 2, output[:, 1:CANDIDATES]]
        if offers:
            usable = torch.cat([offer.usable.expand_as(offer.bends[:, :, 0]) for offer in offers], 1)
            logits.append(output[:, CANDIDATES + 4 :] + 30 * usable - 32)
        candidates = comparable(velocities, bends, coverage[:, None])
        weights = mixing_weights(candidates, torch.cat(logits, 1))
        # Of the candidates, only the first stage's has a gradient.
        chosen = (weights * velocities).sum(1) + weights[:, 0] * (velocity - velocity.detach())
        own, others = (weights[:, :CANDIDATES] * shared).sum(1), weights[:, CANDIDATES:]
        bend = own * bend + (1 - own - others.sum(1)) * shake.sigmoid() * smooth_widely(bend.detach(), 8)
        bend = bend + (others * bends[:, CANDIDATES:]).sum(1)
        choice = Choice(candidates, torch.cat(logits, 1), comparable(chosen, bend, coverage), outputs)
        return Layering(moment.apart(chosen) + bend.repeat(1, 2, 1, 1), choice, found)


def lone_layer(moment: Moment, flows: Tensor) -> Tensor:
    """Stands for the chooser's outputs in a pair that has no layers: all is background, and in view until it leaves."""
    origin, size = moment.window.origin(FLOW_SCALE), moment.pair.keys[0].inward.shape
    first, second = (inside(targets(flow / FLOW_SCALE, origin), size) * 8 - 4 for flow in flows.split(2, 1))
    return torch.cat([first, second, torch.full_like(first, -3)], 1)


class _Offer(NamedTuple):
    """Candidates that come from the events."""

    velocities: Tensor
    bends: Tensor
    features: Tensor
    usable: Tensor


def _led_on(moment: Moment, sides: tuple[LayeredFlow, LayeredFlow], flows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Velocities and bends of two candidates: each takes the flow to one frame, and the pair's flow on to the other."""
    origin = moment.window.origin(FLOW_SCALE)
    onward = [sample(side.flow, targets(flow / FLOW_SCALE, origin)) for side, flow in zip(sides, flows, strict=True)]
    velocities = torch.stack([onward[0], -onward[1]], 1)
    return velocities, torch.stack([flows[side] - velocities[:, side] * (side - moment.time) for side in (0, 1)], 1)


@torch.no_grad()
def _searched(moment: Moment, sides: tuple[LayeredFlow, LayeredFlow], found: Search, flows: Tensor) -> _Offer:
    expected = torch.cat(flows.split(2, 1))
    flow, sure = found.matches(expected)
    # A thing swerves as a whole, so its surest matches stand in for the unsure ones nearby.
    weight = (sure[:, :1] / 2 * (1 - nearness(flow - expected, 8))) ** 4 + 1e-7
    matched = torch.lerp(weighted_blur(flow, weight, 2), flow, (sure[:, :1] - 1).clamp(0, 1)).chunk(2)
    (velocities, bends), (usual, usual_bend) = _led_on(moment, sides, matched), velocity_and_bend(flows, moment.time)
    features = [
        _features(moment, sides, velocities, bends, usual)[0],
        *sure.chunk(2),
        squash(length(bends[:, 0] - usual_bend), 4),
        2 * nearness(bends[:, 0] - bends[:, 1], 4),
    ]
    return _Offer(velocities, bends, torch.cat(features, 1), moment.coverage[4])


@torch.no_grad()
def _chained(moment: Moment, sides: tuple[LayeredFlow, LayeredFlow], chained: Tensor, flows: Tensor) -> _Offer:
    """The chain to either frame alone, for what it loses on the way to the other, and to both."""
    motions = zip(_led_on(moment, sides, chained.split(2, 1)), velocity_and_bend(chained, moment.time), strict=True)
    velocities, bends = (torch.cat([either, both[:, None]], 1) for either, both in motions)
    usual, usual_bend = velocity_and_bend(flows, moment.time)
    features = _features(moment, sides, velocities, bends, usual)[0], squash(distances(bends, usual_bend), 4)
    return _Offer(velocities, bends, torch.cat(features, 1), moment.coverage[4] * moment.between)


def _carried(moment: Moment, sides: tuple[LayeredFlow, LayeredFlow]) -> list[Tensor]:
    """Velocities at the moment: each frame's front layer, their back layer, and the background's."""
    fronts, backs, backgrounds = [], [], []
    for index, side in enumerate(sides):
        sign, elapsed = 1 - 2 * index, moment.time - index
        velocity, background = ((sign * flow).expand(len(elapsed), -1, -1, -1) for flow in (side.flow, side.background))
        trust = 100 * side.trust.square()
        fronts.append(carry(velocity, elapsed, trust * side.depth.exp()))
        backs.append(carry(velocity, elapsed, trust * (-side.depth).exp()))
        backgrounds.append(warp(background, background * (-elapsed / FLOW_SCALE)))
    background = torch.lerp(backgrounds[0], backgrounds[1], moment.lateness)
    first, second = (nearness(back - background, 2) for back in backs)
    back = torch.lerp(backs[0], backs[1], second / (first + second))
    return [moment.window.crop(each, FLOW_SCALE) for each in (*fronts, back, background)]


def _features(
    moment: Moment, sides: tuple[LayeredFlow, LayeredFlow], velocities: Tensor, bends: Tensor, usual: Tensor
) -> tuple[Tensor, Tensor]:
    """For each candidate, whether its two sources look alike, and whether they themselves move that way.

    Also, how much of what the events show they leave unexplained.
    """
    features, colours, lumas = [], [], []
    for index, side in enumerate(sides):
        flows = torch.addcmul(bends, velocities, index - moment.time[:, None])
        planes = torch.cat([halve(moment.pair.colours[index]), side.flow, side.trust, side.visible, side.depth], 1)
        seen = warp_by_each(planes, flows, FLOW_SCALE, moment.window.origin(FLOW_SCALE))
        colour, flow, (trust, visible, depth) = seen[:, :, :3], seen[:, :, 3:5], seen[:, :, 5:].unbind(2)
        agreement = nearness(flow * (1 - 2 * index) - velocities, 3)[:, :, 0]
        features += [2 * agreement, agreement * trust * (depth + 5) / 3, depth / 4, 2 * visible - 1]
        colours.append(colour)
        lumas.append(warp_by_each(moment.pair.balanced_lumas[index][2], flows, 2, moment.window.origin(2))[:, :, 0])
    cost = squash((colours[0] - colours[1]).abs_().mean(2), 0.03)
    residual = torch.minimum(*(moment.event_residual(halve(each).mul_(moment.exposure), 4).abs_() for each in lumas))
    features += [
        cost,
        squash(halve((lumas[0] - lumas[1]).abs_()), 0.03),
        squash(smooth(residual), 0.03),
        squash(distances(velocities, usual), 3),
    ]
    return torch.cat(features, 1), residual.mean(1, keepdim=True)
