"""The interpolator's stages that correct flows from the events: coarsely at first, finely at the end."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    enlarge,
    gradient,
    halve,
    length,
    shrink,
    smooth,
    smooth_widely,
    squash,
)
from evinterp.ops.matching import lucas_kanade, normal_equations, solve_shifts

_USUAL_DELAY = 0.01  # in periods; the scale of the lag that the fitted response leaves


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


class EventLock(nn.Module):
    """Moves both warped frames onto the events, to a fraction of a pixel.

    A pixel's brightness is known only when it fires, so those that fire close to the moment decide. A slow sensor
    shows things where they were a little earlier, so the part of a shift that lies along the motion is weighed apart.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(16 + MEMORY, width, blocks, 8, stride=2, context=23)

    def forward(self, moment: Moment, flows: Tensor, memory: Tensor) -> Tensor:
        evidence = moment.evidence
        with torch.no_grad():
            first, second = (
                moment.pair.warp_luma(side, flow, moment.window, 1)[0].mul_(moment.exposure)
                for side, flow in enumerate(enlarge(flows.detach(), 4).split(2, 1))
            )
            blend = torch.lerp(first, second, enlarge(moment.odds(memory).sigmoid(), 4))
            error = (evidence.estimate - blend).clamp_(-0.3, 0.3)
            latest, coming = evidence.timing.abs().split(1, 1)
            weight = (latest + coming).square_().mul_(evidence.coverage)
            sums = normal_equations(gradient(blend), error, weight, 4)
            windows = torch.stack([smooth(sums), smooth_widely(sums, 4), smooth_widely(sums, 16)], 1)
            shifts, texture = solve_shifts(windows, least_texture=5e-6)
            shifts = shifts[:, :, 0]
            support = shrink(weight, 4)
            unexplained = shrink(error.abs_().mul_(weight), 4) / (0.02 + support)
            features = [
                squash(length(torch.cat([shifts, shifts - shifts.roll(1, 1)], 1))[:, :, 0], 0.3),
                squash((shifts * shifts.roll(1, 1)).sum(2), 0.1),
                texture,
                squash(unexplained, 0.04),
                squash(support, 0.3),
                squash(shrink((first - second).abs_(), 4), 0.03),
                squash(moment.misfit[4], 0.03),
            ]
            velocity = (flows[:, 2:] - flows[:, :2]).detach()
            speed = length(velocity)
            direction = velocity / (speed + 0.5)
            along = (shifts * direction[:, None]).sum(2)
            pace = [squash(speed, 16), squash(along, 0.3), squash(along[:, 2:] / (speed + 0.5), _USUAL_DELAY)]
            broad, broad_texture = _broad_shifts(moment, blend)
            agreement = (broad * shifts[:, 2:]).sum(2), (broad[:, :1] * broad[:, 1:]).sum(2)
            sizes = [length(broad)[:, :, 0], (broad * direction[:, None]).sum(2), length(broad[:, 0] - broad[:, 1])]
            others = [*(squash(each, 0.3) for each in sizes), *(squash(each, 0.1) for each in agreement), broad_texture]
            context = [*map(halve, pace), moment.estimate[8] * 2, *map(halve, others)]
        context = [moment.constants, evidence.response.timing, *context]
        gates = enlarge(self.trunk([*features, memory], context), 2)
        # A wide window can also restore what the earlier stages, misled by the events' noise, added.
        flow_high_pass = (smooth_widely(flows, 4) - flows).detach()
        change = (gates[:, :3, None] * shifts).sum(1) + gates[:, 4:5] * along[:, 1:2] * direction
        change = (change + gates[:, 5:6] * _USUAL_DELAY * velocity + (gates[:, 6:, None] * broad).sum(1)).repeat(
            1, 2, 1, 1
        ) + gates[:, 3:4] / 2 * flow_high_pass
        return flows + change * moment.coverage[4]


def _broad_shifts(moment: Moment, blend: Tensor) -> tuple[Tensor, Tensor]:
    """Wide shifts of the softened picture, at half and at quarter size, and the texture that each had.

    Detail that a coarse sensor cannot see stays where the frames have it, and holds a shift at full size back.
    """
    windows = []
    for scale in (2, 4):
        blend = halve(blend)
        error = smooth(moment.event_residual(blend, scale))
        weight = moment.coverage[scale] / (1 + 400 * error.square())
        windows.append(smooth_widely(normal_equations(gradient(smooth(blend)), error, weight, 4 // scale), 16))
    shifts, texture = solve_shifts(torch.stack(windows, 1), least_texture=2e-6)
    return torch.stack([2 * shifts[:, 0, 0], 4 * shifts[:, 1, 0]], 1), texture
