"""TimeReplayer's flow estimators, one for each side of the moment."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    halve,
    length,
    squash,
)
from evinterp.ops.matching import lucas_kanade


class EventFlow(nn.Module):
    """Corrects the flow to one frame from the events between it and the moment."""

    def __init__(self, width: int, blocks: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.trunk = Trunk(9, width, blocks, 4, stride=2, context=13)

    def forward(self, moment: Moment, flow: Tensor, scale: int) -> Tensor:
        """The change to `flow`, which is at 1/scale, at half its size."""
        seen, within = moment.warp_luma(self.side, flow, scale)
        error = moment.event_residual(seen, scale) * within
        shifts, texture = lucas_kanade(seen + error / 2, error)
        shifts = shifts[:, :, 0]
        features = [
            squash(error, 0.03),
            squash(error.abs(), 0.03),
            squash(moment.counts[scale][:, 2 * self.side : 2 * self.side + 2], 0.3),
            moment.timing[scale] * 2,
            squash(moment.misfit[scale], 0.03),
            moment.coverage[scale],
            within,
        ]
        context = [
            squash(shifts.flatten(1, 2), 0.3),
            squash(length(shifts)[:, :, 0], 0.3),
            texture,
            moment.constants,
            torch.full_like(moment.time, scale / 4 - 1),
        ]
        gates, free = self.trunk(features, context).split(2, 1)
        change = ((gates[:, :, None] + 0.25) * shifts).sum(1) + free / 4
        return change * halve(moment.coverage[scale]) * scale
