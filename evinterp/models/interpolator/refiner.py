"""The interpolator's stage that sees both frames at once."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    enlarge,
    length,
    pad,
    smooth,
    smooth_widely,
    squash,
)
from evinterp.ops.matching import lucas_kanade


class Refiner(nn.Module):
    """Residual flows and visibility, from how the warped frames differ from each other and the events."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(13, width, blocks, 12 + MEMORY, stride=2, context=27)

    def forward(self, moment: Moment, flows: Tensor, hints: Tensor) -> tuple[Tensor, Tensor]:
        """Quarter-size flows in; better ones and the memory out. Memory's first channel is visibility."""
        fine = enlarge(flows.detach(), 2)
        (first, within_first), (second, within_second) = (
            moment.warp_luma(i, f, 2) for i, f in enumerate(fine.split(2, 1))
        )
        blend = torch.lerp(first, second, moment.lateness)
        within = within_first * within_second
        shifts, texture = lucas_kanade(blend, torch.cat([moment.event_residual(blend, 2), first - second], 1) * within)
        errors = torch.cat([moment.event_residual(first, 2), moment.event_residual(second, 2), first - second], 1)
        features = [
            squash(errors, 0.03),
            squash(errors.abs(), 0.03),
            squash(blend - smooth(blend), 0.02),
            squash(moment.counts[2][:, ::2] + moment.counts[2][:, 1::2], 0.3),
            squash(moment.misfit[2], 0.03),
            moment.coverage[2],
            within_first,
            within_second,
        ]
        flow_high_pass = (flows - smooth_widely(flows, 2)).detach()
        context = [
            squash(shifts.flatten(1, 3), 0.3),
            squash(length(shifts).flatten(1, 3), 0.3),
            texture,
            squash(flow_high_pass, 1),
            squash(_spreading(flows.detach()), 1),
            moment.constants,
            hints,
        ]
        gates, free, memory = self.trunk(features, context).split([8, 4, MEMORY], 1)
        together = shifts[:, :, 0].repeat(1, 1, 2, 1, 1)
        apart = torch.stack([moment.apart(shifts[:, window, 1]) for window in (0, 1)], 1)
        weights = gates.unflatten(1, (4, 2)).repeat_interleave(2, 2) + 0.25
        change = (weights * torch.cat([together, apart], 1)).sum(1) + free / 2
        return flows + 2 * change, memory


def _spreading(flows: Tensor) -> Tensor:
    """The divergence of both flows, which tells covered ground from uncovered."""
    padded = pad(flows, 1)
    return padded[:, ::2, 1:-1, 2:] - padded[:, ::2, 1:-1, :-2] + padded[:, 1::2, 2:, 1:-1] - padded[:, 1::2, :-2, 1:-1]
