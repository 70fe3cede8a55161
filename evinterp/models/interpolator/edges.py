"""The stage that settles motion edges at full size, since limbs and text are thinner than a cell of the flow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.layering import Layering
from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import enlarge, length, luma, pixel_shuffle, sample, shrink, smooth, smooth_widely, squash
from evinterp.ops.motion_fields import weighted_blur

_GATES = 6
_FAINT_CHANGE = 0.1  # in log luma, about one event in every two pixels; noise stays below it


class Settled(NamedTuple):
    warped: tuple[Tensor, Tensor]  # where a frame's pixel is covered, it holds the other frame's
    stillness: Tensor  # 1 for what stays in place: overlays and bars


class EdgeSettler(nn.Module):
    """Chooses for each pixel among the cell's flow, that of the layers in front and behind, and none."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(16, width, blocks, 4 * _GATES, stride=2, context=MEMORY + 9)

    def forward(
        self, moment: Moment, flows: Tensor, memory: Tensor, layering: Layering, warped: tuple[Tensor, Tensor]
    ) -> Settled:
        with torch.no_grad():
            front_flows, back_flows = _extended_layers(flows.detach(), layering.choice.outputs[:, 2:].detach())
            back_sources = moment.sources(back_flows)
            front, back = moment.warp(moment.sources(front_flows)), moment.warp(back_sources)
            features = _features(moment, [warped, front, back])
            # A source that does not change in place may be an overlay, which hides what is wanted there.
            features += [sample(moment.pair.change, each) for each in back_sources]
            fill = _inpainted(back, layering.choice.outputs.detach())
            features.append((luma(fill) - luma(back[0])).mul_(10).clamp_(-3, 3))
            gaps = torch.stack([front_flows - flows, back_flows - flows, flows], 1)
            gaps = squash(length(gaps[:, :, 2:] - gaps[:, :, :2])[:, :, 0], 3)
        context = [
            enlarge(torch.cat([memory, layering.hints, gaps], 1), 2),
            moment.coverage[2],
            moment.constants[:, :2],
        ]
        gates = (3 * pixel_shuffle(self.trunk(features, context)) - 4).sigmoid()
        to_back, to_front, first_covered, second_covered, stillness, both_covered = gates.split(1, 1)
        first, second = (own.lerp(back[side], to_back).lerp(front[side], to_front) for side, own in enumerate(warped))
        first, second = first.lerp(second, first_covered), second.lerp(first, second_covered)
        # Equal frames do not prove stillness where the events show a change that came back.
        fired = smooth(moment.counts[2].sum(1, keepdim=True)).detach() * moment.coverage[2]
        stillness = stillness * enlarge(1 / (1 + (fired / _FAINT_CHANGE) ** 2), 2)
        # What seems a bar may be a black backdrop, which a thing can enter beyond the frames' times or as events show.
        unvisited = (1 - moment.coverage[1]) * moment.between
        stillness = torch.maximum(stillness, moment.window.crop(moment.pair.bars) * unvisited)
        return Settled((first.lerp(fill, both_covered), second.lerp(fill, both_covered)), stillness)


def _extended_layers(flows: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """The flows of the nearer layer continued a cell past its edge, and of the farther one continued beneath it."""
    nearer = depth.clamp(-5, 5).exp()
    behind = torch.cat([flows / nearer, 1 / nearer], 1)
    behind = smooth(smooth(behind)) + 0.02 * smooth_widely(behind, 4)
    return weighted_blur(flows, nearer), behind[:, :-1] / behind[:, -1:]


def _inpainted(back: tuple[Tensor, Tensor], outputs: Tensor) -> Tensor:
    """The background's colour, spread from where a frame shows it to where neither does, as between two legs."""
    in_first, in_second, near = outputs.sigmoid().split(1, 1)
    first, second = (
        torch.cat([shrink(image, 4), torch.ones_like(near)], 1) * ((visible * (1 - near)) ** 4 + 1e-6)
        for image, visible in zip(back, (in_first, in_second), strict=True)
    )
    sums = first + second
    sums = smooth(sums) + 0.1 * smooth_widely(sums, 2) + 0.003 * smooth_widely(sums, 8)
    return enlarge(sums[:, :-1] / sums[:, -1:], 4)


def _features(moment: Moment, layers: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    lumas = [(luma(first), luma(second)) for first, second in layers]
    blends = [torch.lerp(first, second, moment.lateness) for first, second in lumas]
    in_place = moment.window.crop(moment.pair.lumas[0][1]).detach()
    signed = [
        *(second - first for first, second in lumas),
        *(other - blends[0] for other in (*blends[1:], in_place)),
        2 * (blends[0] - smooth(blends[0])),
        *(moment.event_residual(blend, 1).abs_() for blend in blends),
        (layers[1][0] - layers[1][1]).abs_().mean(1, keepdim=True),
    ]
    return [torch.cat(signed, 1).mul_(15).clamp_(-3, 3), moment.window.crop(moment.pair.change), in_place * 2 - 1]
