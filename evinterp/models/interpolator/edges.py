"""The stage that settles motion edges at full size, since limbs and text are thinner than a cell of the flow."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.interpolator.motion import Motion
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    enlarge,
    length,
    luma,
    pixel_shuffle,
    sample,
    shrink,
    smooth,
    smooth_widely,
    squash,
    targets,
)
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.mosaic import Mosaic
from evinterp.ops.motion_fields import nearness, weighted_blur

_GATES = 6
_FAINT_CHANGE = 0.1  # in log luma, about one event in every two pixels; noise stays below it
_RESTING = 0.3  # pixels a period; below it, away from edges and events, the plain blend is the sharper
_UNCHANGED = -0.6  # as `Pair.change` gives five levels of 255
# In pixels, in any one channel and as a share of the pixels. Below all of them, the gates hardly change the picture.
_LEAST_PARTING, _LEAST_DISAGREEMENT, _LEAST_OVERDRAWN = 4, 0.06, 0.09


class Settled(NamedTuple):
    warped: tuple[Tensor, Tensor]  # where a frame's pixel is covered, it holds the other frame's
    stillness: Tensor  # 1 for what stays in place: overlays and bars


class EdgeSettler(nn.Module):
    """Chooses for each pixel among the cell's flow, that of the layers in front and behind, and none.

    It works only where there may be an edge.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(16, width, blocks, 4 * _GATES, stride=2, context=MEMORY + 9)

    def forward(self, moment: Moment, motion: Motion, warped: tuple[Tensor, Tensor], layered: Tensor | None) -> Settled:
        resting = nearness(motion.flows[:, 2:] - motion.flows[:, :2], _RESTING).detach() * (1 - moment.coverage[4])
        stillness = torch.zeros_like(warped[0][:, :1])
        if layered is not None:
            with torch.no_grad():
                layers = _extended_layers(motion.flows.detach(), motion.layers[:, 2:].detach())
                need = _need(moment, layers, warped) * layered
            mosaic, resting = Mosaic(need, FLOW_SCALE), resting * (1 - need)
            if not mosaic.is_empty:
                own = mosaic.take(warped[0]), mosaic.take(warped[1])
                (first, second), still = self._settle(moment, motion, layers, own, mosaic, need)
                warped = mosaic.put(first, warped[0]), mosaic.put(second, warped[1])
                stillness = mosaic.put(still, stillness)
        # Equal frames do not prove stillness where the events show a change that came back.
        fired = smooth(moment.counts[2].sum(1, keepdim=True)).detach() * moment.coverage[2]
        stillness = (stillness + enlarge(resting, FLOW_SCALE)) * enlarge(1 / (1 + (fired / _FAINT_CHANGE) ** 2), 2)
        # What seems a bar may be a black backdrop, which a thing can enter beyond the frames' times or as events show.
        unvisited = (1 - moment.coverage[1]) * moment.between
        return Settled(warped, torch.maximum(stillness, moment.window.crop(moment.pair.bars) * unvisited))

    def _settle(
        self,
        moment: Moment,
        motion: Motion,
        layers: tuple[Tensor, Tensor],
        own: tuple[Tensor, Tensor],
        mosaic: Mosaic,
        need: Tensor,
    ) -> Settled:
        take, flows = mosaic.take, motion.flows.detach()
        with torch.no_grad():
            places = take(targets(flows.new_zeros(()).expand(1, 2, *moment.window[2:]), moment.window.origin(1)))
            front = moment.warp(_sources(places, take(layers[0])))
            back = moment.warp(back_sources := _sources(places, take(layers[1])))
            features = _features(moment, [own, front, back], take)
            # A source that does not change in place may be an overlay, which hides what is wanted there.
            features += [sample(moment.pair.change, each) for each in back_sources]
            del places, back_sources  # this stage sets the peak of memory
            fill = enlarge(take(_inpainted(moment, layers[1], motion.layers.detach())), FLOW_SCALE)
            features.append((luma(fill) - luma(back[0])).mul_(10).clamp_(-3, 3))
            gaps = torch.stack([layers[0] - flows, layers[1] - flows, flows], 1)
            gaps = squash(length(gaps[:, :, 2:] - gaps[:, :, :2])[:, :, 0], 3)
        context = [
            enlarge(take(torch.cat([motion.memory, motion.hints, gaps], 1)), 2),
            take(moment.coverage[2]),
            moment.constants[:, :2],
        ]
        gates = self.trunk(features, context)
        del features, context
        gates = pixel_shuffle(gates.mul_(3).sub_(4).sigmoid_()) * enlarge(take(need), FLOW_SCALE)
        to_back, to_front, first_covered, second_covered, stillness, both_covered = gates.split(1, 1)
        first, second = (each.lerp(back[side], to_back).lerp(front[side], to_front) for side, each in enumerate(own))
        first, second = first.lerp(second, first_covered), second.lerp(first, second_covered)
        return Settled((first.lerp(fill, both_covered), second.lerp(fill, both_covered)), stillness)


def _sources(places: Tensor, flows: Tensor) -> list[Tensor]:
    """Where one layer's flows lead in each frame."""
    return [flow.add_(places) for flow in enlarge(flows, FLOW_SCALE).split(2, 1)]


def _need(moment: Moment, layers: tuple[Tensor, Tensor], warped: tuple[Tensor, Tensor]) -> Tensor:
    """1 near cells where the layers part, a pixel that stays in place was drawn over, or the warps disagree with each
    other or with the events. It fades to 0 around them, so that no tile shows a seam.
    """
    parting, (first, second) = layers[0] - layers[1], map(luma, warped)
    in_place, change = moment.window.crop(moment.pair.lumas[0][1]), moment.window.crop(moment.pair.change)
    blend = torch.lerp(first, second, 0.5)
    overdrawn = ((blend - in_place).abs_() > 0.12) & (change < _UNCHANGED)
    signs = [
        length(parting[:, 2:] - parting[:, :2]) / _LEAST_PARTING,
        shrink((warped[0] - warped[1]).abs_().amax(1, keepdim=True), FLOW_SCALE) / _LEAST_DISAGREEMENT,
        shrink(moment.event_residual(blend, 1).abs_(), FLOW_SCALE) / _LEAST_DISAGREEMENT,
        shrink(overdrawn.float(), FLOW_SCALE) / _LEAST_OVERDRAWN,
    ]
    found = smooth(torch.cat(signs, 1)).amax(1, keepdim=True).sub_(1).clamp_(0, 1)
    return smooth_widely(found, 2).mul_(40).sub_(0.05).clamp_(0, 1)


def _extended_layers(flows: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """The flows of the nearer layer continued a cell past its edge, and of the farther one continued beneath it."""
    nearer = depth.clamp(-5, 5).exp()
    behind = torch.cat([flows / nearer, 1 / nearer], 1)
    behind = smooth(smooth(behind)) + 0.02 * smooth_widely(behind, 4)
    return weighted_blur(flows, nearer), behind[:, :-1] / behind[:, -1:]


def _inpainted(moment: Moment, back_flows: Tensor, outputs: Tensor) -> Tensor:
    """The background's colour, spread from where a frame shows it to where neither does, as between two legs."""
    (in_first, in_second, near), origin = outputs.sigmoid().split(1, 1), moment.window.origin(FLOW_SCALE)
    first, second = (
        torch.cat([sample(image, targets(flow / FLOW_SCALE, origin)), torch.ones_like(near)], 1)
        * ((visible * (1 - near)) ** 4 + 1e-6)
        for image, flow, visible in zip(
            moment.pair.quarters, back_flows.split(2, 1), (in_first, in_second), strict=True
        )
    )
    sums = first + second
    sums = smooth(sums) + 0.1 * smooth_widely(sums, 2) + 0.003 * smooth_widely(sums, 8)
    return sums[:, :-1] / sums[:, -1:]


def _features(moment: Moment, layers: list[tuple[Tensor, Tensor]], take: Callable[[Tensor], Tensor]) -> list[Tensor]:
    lumas = [(luma(first), luma(second)) for first, second in layers]
    blends = [torch.lerp(first, second, moment.lateness) for first, second in lumas]
    in_place, change = (
        take(moment.window.crop(each.detach())) for each in (moment.pair.lumas[0][1], moment.pair.change)
    )
    estimate, coverage = take(moment.estimate[1]), take(moment.coverage[1])
    signed = [
        *(second - first for first, second in lumas),
        *(other - blends[0] for other in (*blends[1:], in_place)),
        2 * (blends[0] - smooth(blends[0])),
        *((estimate - blend).abs_().mul_(coverage) for blend in blends),
        (layers[1][0] - layers[1][1]).abs_().mean(1, keepdim=True),
    ]
    return [torch.cat(signed, 1).mul_(15).clamp_(-3, 3), change, in_place * 2 - 1]
