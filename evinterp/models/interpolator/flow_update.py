"""The matcher's last step, which it repeats: a correction of the flow by what the flow itself leads to."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evinterp.models.layers import Trunk
from evinterp.ops.imaging import enlarge, halve, inside, pad, squash, targets, warp
from evinterp.ops.matching import FLOW_SCALE, lucas_kanade
from evinterp.ops.motion_fields import partner, weighted_blur

_REACH = 3  # cells
_LOOKUPS = [(0, 0)] + [(x * far, y * far) for far in (1, _REACH) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
_PULLS = 4


class FlowState(NamedTuple):
    flow: Tensor
    outputs: Tensor  # logits of trust, visibility and depth


class FlowUpdater(nn.Module):
    """Choosing among candidates cannot give a flow that none of them has, such as that along a turning limb."""

    def __init__(self, guide: int, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(guide + len(_LOOKUPS) + 2 * _PULLS + 14, width, blocks, _PULLS + 9, levels=2)

    def forward(
        self, state: FlowState, descriptors: Tensor, guide: Tensor, luma: Tensor, background: Tensor
    ) -> FlowState:
        """Both directions are one batch. `luma` is at half size, and the rest at a quarter."""
        flow, outputs = (each.detach() for each in state)
        with torch.no_grad():
            there = warp(partner(torch.cat([flow, outputs], 1)), flow / FLOW_SCALE)
            error = luma - warp(partner(luma), enlarge(flow / 2, 2))
            shifts, texture = lucas_kanade(luma - error / 2, error)
            weight = outputs[:, :1].sigmoid() ** 4 + 1e-6
            # The flow's neighbours in front, all its neighbours, the way back, and the background.
            others = weighted_blur(flow, weight * outputs[:, 2:].clamp(-5, 5).exp(), 2), weighted_blur(flow, weight)
            pulls = torch.stack([*others, -there[:, :2], background], 1) - flow[:, None]
            features = [
                squash(pulls.flatten(1, 2), 3),
                squash(shifts.flatten(1, 3), 0.3),
                texture,
                squash(torch.cat([outputs, there[:, 2:]], 1), 2),
                squash(halve(error.abs_()), 0.03),
                inside(targets(flow / FLOW_SCALE), flow.shape),
            ]
        output = self.trunk([guide, _likeness(descriptors, flow), *features])
        shift_gates, gates, free, source, change = output.split([2, _PULLS, 2, 2, 3], 1)
        moves = (shift_gates[:, :, None] * shifts[:, :, 0]).sum(1) + (gates[:, :, None] * pulls).sum(1) / 4
        return FlowState(warp(flow, source) + moves + 2 * free, outputs + 2 * change)


def _likeness(descriptors: Tensor, flow: Tensor) -> Tensor:
    """How well each cell matches the place that its flow leads to, and how much better some places around that."""
    own, (height, width) = F.normalize(descriptors.float()), flow.shape[2:]
    other = pad(warp(partner(own), flow / FLOW_SCALE), _REACH)
    views = (other.narrow(2, _REACH + y, height).narrow(3, _REACH + x, width) for x, y in _LOOKUPS)
    here, *around = ((own * view).sum(1, keepdim=True) for view in views)
    return torch.cat([4 * here - 3, 4 * (torch.cat(around, 1) - here)], 1)
