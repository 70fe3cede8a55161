"""The interpolator's first stage: flows from the frames alone, checked against any events."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    length,
    pad,
    smooth,
    smooth_widely,
    squash,
)

NEIGHBOUR_REACH = 4  # in cells of the quarter-size flow
CANDIDATES = 7


class TrajectoryChooser(nn.Module):
    """Picks, among the frames' flow and its neighbours', a velocity; bends it by the outer frames."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(3 * CANDIDATES + 16, width, blocks, CANDIDATES + 4)

    def forward(self, moment: Moment) -> Tensor:
        first, second = (moment.window.crop(moment.pair.motion_at(side, moment.time), 4) for side in (0, 1))
        mean = torch.lerp(first[:, :2], second[:, :2], moment.lateness)
        candidates = [first[:, :2], second[:, :2], torch.zeros_like(mean), *_neighbours(mean)]
        costs = torch.stack([self._costs(moment, velocity) for velocity in candidates], 2)
        velocities = torch.stack(candidates, 1)
        pulls = [first[:, 2:], second[:, 2:]]
        broad = [smooth_widely(pull, 8) for pull in pulls]
        sizes = [mean, pulls[0] - pulls[1], *pulls, pulls[0] - broad[0], pulls[1] - broad[1]]
        features = [
            squash(costs.flatten(1, 2), 0.03),
            squash(length(velocities - mean[:, None])[:, :, 0], 3),
            squash(length(torch.stack(sizes, 1))[:, :, 0], 4),
            squash(moment.counts[4][:, ::2] + moment.counts[4][:, 1::2], 0.3),
            squash(moment.misfit[4], 0.03),
            moment.coverage[4],
            moment.constants,
            *(key.has_neighbour for key in moment.pair.keys),
        ]
        logits, gates = self.trunk(features).split([CANDIDATES, 4], 1)
        preference = 2 * logits - 3 * (smooth(costs.sum(1)) + 0.01).log()
        preference[:, 2:] -= 2
        velocity = (preference.softmax(1)[:, :, None] * velocities).sum(1)
        acceleration = ((gates[:, :, None] / 2 + 0.15) * torch.stack([*pulls, *broad], 1)).sum(1)
        return moment.apart(velocity) + (acceleration * (moment.time * (1 - moment.time) / 2)).repeat(1, 2, 1, 1)

    @staticmethod
    def _costs(moment: Moment, velocity: Tensor) -> Tensor:
        flows = moment.apart(velocity)
        first, second = (
            moment.pair.warp_luma(side, flow, moment.window, 4)[0] for side, flow in enumerate(flows.split(2, 1))
        )
        unexplained = torch.minimum(moment.event_residual(first, 4).abs(), moment.event_residual(second, 4).abs())
        return torch.cat([(first - second).abs(), unexplained], 1)


def _neighbours(flow: Tensor) -> list[Tensor]:
    reach, (height, width) = NEIGHBOUR_REACH, flow.shape[-2:]
    padded = pad(flow, reach)
    corners = (0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach)
    return [padded[..., top : top + height, left : left + width] for top, left in corners]
