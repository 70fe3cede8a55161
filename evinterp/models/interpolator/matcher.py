"""The stage that runs once for each pair: it finds what DIS lost, what is in front, and what gets covered.

DIS misses whatever moves further than its own size. Two searches with learned descriptors have no such
limit, but are coarser, so each cell chooses among them all. Both directions are one batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.pair import LayeredFlow, Pair
from evinterp.models.layers import CoarseLevel, ResidualBlocks, Trunk
from evinterp.ops.imaging import (
    enlarge,
    gradient,
    halve,
    inside,
    length,
    luma,
    resize,
    smooth,
    smooth_widely,
    squash,
    targets,
    warp,
)
from evinterp.ops.matching import FLOW_SCALE, lucas_kanade
from evinterp.ops.motion_fields import (
    carry,
    distances,
    dominant_motion,
    mixing_weights,
    nearness,
    partner,
    search_cells,
    warp_by_each,
    weighted_blur,
)
from evinterp.ops.search import Search, highest_cells, search

_MOST_QUERIES = 2048
_PER_CANDIDATE = 7  # features
_WIDE_DESCRIPTOR, _SMALL_DESCRIPTOR = 32, 16


class Choice(NamedTuple):
    """What a stage chose among and how, for the loss."""

    candidates: Tensor
    logits: Tensor
    flow: Tensor
    outputs: Tensor  # the stage's other maps, as logits


class Matching(NamedTuple):
    sides: tuple[LayeredFlow, LayeredFlow]
    searches: tuple[Search, Search]
    choices: tuple[Choice, Choice]


class _Frames:
    """Both frames at half size, with what DIS and the background's motion leave unexplained."""

    def __init__(self, colour: Tensor, flow: Tensor) -> None:
        self.colour, self.flow, self.luma = colour, flow, luma(colour)
        self.flow_error = self._error(flow)
        self.texture = halve(length(gradient(self.luma)))
        mutual = nearness(flow + warp(partner(flow), flow / FLOW_SCALE), 1.5)
        self.fit_background(flow, mutual)
        self.background_error = self._error(self.background)
        # Fine texture is never matched exactly, and would otherwise use up the searches.
        errors = halve(self.flow_error + torch.minimum(self.background_error, 3 * self.flow_error))
        self.unexplained = errors / (0.05 + smooth(self.texture)) + 0.3 * (1 - mutual)
        self.coarse = torch.cat([halve(colour), squash(halve(self.background_error), 0.05)], 1)

    def fit_background(self, flow: Tensor, trust: Tensor) -> None:
        self.background = dominant_motion(flow, trust * self.texture.clamp(max=0.02) + 1e-5)

    def _error(self, flow: Tensor) -> Tensor:
        return (self.colour - warp(partner(self.colour), enlarge(flow / 2, 2))).abs_().mean(1, keepdim=True)

    def features(self, candidates: Tensor, returning: Tensor) -> Tensor:
        """How well each candidate explains the pair. `returning` are the flows that should lead each one back."""
        count, flows = candidates.shape[1], candidates.flatten(0, 1)
        seen = warp_by_each(partner(self.coarse), candidates, FLOW_SCALE)
        fine = warp_by_each(partner(self.luma), candidates, 2)[:, :, 0]
        back = warp(partner(returning).expand_as(candidates).flatten(0, 1), flows / FLOW_SCALE)
        flow_features = [
            2 * nearness(flows + back, 3),
            squash(length(flows - smooth(flows)), 1),
            inside(targets(flows / FLOW_SCALE), flows.shape),
        ]
        features = [
            squash((seen[:, :, :3] - self.coarse[:, None, :3]).abs_().mean(2), 0.03),
            squash(halve((fine - self.luma).abs_()), 0.03),
            seen[:, :, 3],
            squash(distances(candidates, self.background), 4),
            *(each.reshape(-1, count, *each.shape[2:]) for each in flow_features),
        ]
        return torch.cat(features, 1)


class Encoder(nn.Module):
    """Descriptors at 1/8 size that see far around them, and at 1/4 size that see little but a small object."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(5, width, 4, 2, 1), nn.ReLU(), ResidualBlocks(width, 1))
        self.coarse = nn.Sequential(nn.Conv2d(width, 2 * width, 4, 2, 1), nn.ReLU(), ResidualBlocks(2 * width, 1))
        self.surround = CoarseLevel(2 * width, blocks, levels=1)
        self.wide = nn.Sequential(ResidualBlocks(2 * width, 1), nn.Conv2d(2 * width, _WIDE_DESCRIPTOR, 1))
        self.small = nn.Sequential(ResidualBlocks(width, 1), nn.Conv2d(width, _SMALL_DESCRIPTOR, 1))

    def forward(self, frames: _Frames) -> tuple[Tensor, Tensor, Tensor]:
        """The two descriptors, and quarter-size features that guide the choice."""
        grey = frames.luma
        errors = squash(torch.cat([frames.flow_error, frames.background_error], 1), 0.08)
        inputs = torch.cat([(grey - 0.45) * 4 + (frames.colour - grey) * 8, errors], 1)
        fine = self.fine(inputs.contiguous(memory_format=torch.channels_last))
        coarse = self.coarse(fine)
        return self.wide(coarse + self.surround(coarse)), self.small(fine), fine.float()


class FlowChooser(nn.Module):
    def __init__(self, candidates: int, context: int, width: int, blocks: int, outputs: int) -> None:
        super().__init__()
        self.trunk = Trunk(_PER_CANDIDATE * candidates + context, width, blocks, candidates + outputs, levels=2)

    def forward(self, frames: _Frames, candidates: Tensor, returning: Tensor, context: list[Tensor]) -> Choice:
        count = candidates.shape[1]
        features = frames.features(candidates, returning)
        output = 2 * self.trunk([features, *context])
        logits = output[:, :count] - smooth(features[:, :count])
        flow = (mixing_weights(candidates, logits) * candidates).sum(1)
        return Choice(candidates, logits, flow, output[:, count:])


class Matcher(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        guide = 3 * width // 4
        self.encoder = Encoder(guide, blocks)
        self.first = FlowChooser(5, guide + 9, width, blocks, outputs=1)
        self.second = FlowChooser(7, guide + 9, width, blocks, outputs=3)

    def forward(self, pair: Pair, shrinkage: float) -> Matching:
        flow = torch.cat([key.inward for key in pair.keys])
        colour, size = torch.cat(pair.colours), flow.shape[2:]
        if (cells := search_cells(size, shrinkage)) == size:
            frames = _Frames(colour, flow)
            searches, choices = self._match(frames)
            found, background, outputs = choices[1].flow.detach(), frames.background, choices[1].outputs.detach()
        else:
            ratio = flow.new_tensor([size[1] / cells[1], size[0] / cells[0]]).view(1, 2, 1, 1)
            frames = _Frames(resize(colour, (2 * cells[0], 2 * cells[1])), resize(flow, cells) / ratio)
            searches, choices = self._match(frames)
            found, outputs = choices[1].flow, choices[1].outputs
            planes = torch.cat([found * ratio, frames.background * ratio, nearness(found - frames.flow, 1), outputs], 1)
            found, background, agreement, outputs = resize(planes.detach(), size).split([2, 2, 1, 3], 1)
            found = torch.lerp(found, flow, agreement)  # where DIS is right, it is the more precise
        trust, visible, depth = outputs.split(1, 1)
        both = found, background, trust.sigmoid(), visible.sigmoid(), depth.clamp(-5, 5)
        first, second = (LayeredFlow(*side) for side in zip(*(each.chunk(2) for each in both), strict=True))
        return Matching((first, second), searches, choices)

    def _match(self, frames: _Frames) -> tuple[tuple[Search, Search], tuple[Choice, Choice]]:
        wide, small, guide = self.encoder(frames)
        # Halfway between the background's motion and none suits a passing subject and a tracked one alike.
        expected = frames.background / 2
        many = highest_cells(smooth(smooth(halve(frames.unexplained))), 1 / 2, _MOST_QUERIES)
        few = highest_cells(frames.unexplained, 1 / 8, _MOST_QUERIES)
        searches = (
            search(wide, partner(wide), 8, many, None, halve(expected)),
            search(small, partner(small), FLOW_SCALE, few, partner(few), expected),
        )
        context = [guide, squash(frames.texture, 0.02), squash(frames.unexplained, 0.5), frames.coarse[:, 3:]]
        candidates, confidence = _searched_candidates(frames, *searches)
        first = self.first(frames, candidates, candidates, [*context, confidence])
        flow, trust = first.flow.detach(), first.outputs.detach().sigmoid()
        frames.fit_background(flow, trust.square())  # DIS alone may have lost a fast pan, or slipped along a fence
        candidates, agreement = _propagated_candidates(frames, flow, trust)
        return searches, (first, self.second(frames, candidates, candidates[:, :1], [*context, agreement]))


def _searched_candidates(frames: _Frames, wide: Search, small: Search) -> tuple[Tensor, Tensor]:
    """The candidates, and how sure each search is."""
    found, confidence = [], []
    for each in (wide, small):
        flow, certainty = each.matches(frames.flow)
        found.append(flow)
        confidence += [certainty, squash(length(flow - frames.flow), 4)]
    candidates = [frames.flow, frames.background, torch.zeros_like(frames.flow), *found]
    return torch.stack(candidates, 1), torch.cat(confidence, 1)


def _propagated_candidates(frames: _Frames, flow: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
    """The first choice, spread from trusted cells to their neighbours and to the other frame; and how they agree."""
    weight = trust**4 + 1e-6
    subject = weight * ((1 - nearness(flow - frames.background, 4)) ** 2 + 1e-4)
    near = weighted_blur(flow, weight)
    near = torch.lerp(flow, near, torch.maximum(nearness(flow - near, 4), 1 - trust))
    seen = warp(partner(frames.luma), enlarge(near / 2, 2))
    near = near + 1.5 * lucas_kanade((seen + frames.luma) / 2, frames.luma - seen)[0][:, 0, 0]
    returned = -partner(carry(flow, flow.new_ones(()), 1e3 * subject))
    spread = [weighted_blur(flow, subject, factor) for factor in (2, 4)]
    others = torch.stack([frames.flow, returned, spread[0], spread[1]], 1)
    agreement = [2 * trust, 2 * smooth_widely(subject, 2).sqrt(), squash(distances(others, flow), 3)]
    return torch.stack([flow, near, frames.background, *others.unbind(1)], 1), torch.cat(agreement, 1)
