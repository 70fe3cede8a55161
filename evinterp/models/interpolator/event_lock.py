"""The interpolator's last correction of the flows, which runs for every frame that has events."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import enlarge, gradient, halve, length, shrink, smooth, smooth_widely, squash
from evinterp.ops.matching import normal_equations, solve_shifts

_USUAL_DELAY = 0.01  # in periods; the scale of the lag that the fitted response leaves


class EventLock(nn.Module):
    """Moves both warped frames onto the events, to a fraction of a pixel.

    A slow sensor shows things where they were a little earlier, so what lies along the motion is weighed apart.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(16 + MEMORY, width, blocks, 8, stride=2, context=23)

    def forward(self, moment: Moment, flows: Tensor, memory: Tensor) -> Tensor:
        with torch.no_grad():
            first, second = (
                moment.pair.warp_luma(side, flow, moment.window, 1)[0].mul_(moment.exposure)
                for side, flow in enumerate(enlarge(flows.detach(), 4).split(2, 1))
            )
            blend = torch.lerp(first, second, enlarge(moment.odds(memory).sigmoid(), 4))
            (fine, features), (broad, texture) = _fine_shifts(moment, blend), _broad_shifts(moment, blend)
            features += [squash(shrink((first - second).abs_(), 4), 0.03), squash(moment.misfit[4], 0.03)]
            velocity = (flows[:, 2:] - flows[:, :2]).detach()
            speed = length(velocity)
            direction = velocity / (speed + 0.5)
            along, broad_along = ((shifts * direction[:, None]).sum(2) for shifts in (fine, broad))
            pace = [squash(speed, 16), squash(along, 0.3), squash(along[:, 2:] / (speed + 0.5), _USUAL_DELAY)]
            sizes = torch.cat([length(broad)[:, :, 0], broad_along, length(broad[:, 0] - broad[:, 1])], 1)
            agreement = torch.cat([broad * fine[:, 2:], broad[:, :1] * broad[:, 1:]], 1).sum(2)
            context = [
                moment.constants,
                moment.evidence.response.timing,
                halve(torch.cat(pace, 1)),
                moment.estimate[8] * 2,
                halve(torch.cat([squash(sizes, 0.3), squash(agreement, 0.1), texture], 1)),
            ]
            # A wide window can also restore what the earlier stages, misled by the events' noise, added.
            flow_high_pass = smooth_widely(flows.detach(), 4) - flows
            delays = torch.stack([along[:, 1:2] * direction, _USUAL_DELAY * velocity], 1)
        output = enlarge(self.trunk([*features, memory], context), 2)
        fine_gates, smoothing, other_gates = output.split([3, 1, 4], 1)
        gates = torch.cat([fine_gates, other_gates], 1)[:, :, None]
        shift = (gates * torch.cat([fine, delays, broad], 1)).sum(1)
        return flows + (shift.repeat(1, 2, 1, 1) + smoothing / 2 * flow_high_pass) * moment.coverage[4]


def _fine_shifts(moment: Moment, blend: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Shifts at full size for three windows, and how far to believe them.

    A pixel's brightness is known only when it fires, so those that fire close to the moment decide.
    """
    evidence = moment.evidence
    error = (evidence.estimate - blend).clamp_(-0.3, 0.3)
    latest, coming = evidence.timing.abs().split(1, 1)
    weight = (latest + coming).square_().mul_(evidence.coverage)
    sums = normal_equations(gradient(blend), error, weight, 4)
    windows = torch.stack([smooth(sums), smooth_widely(sums, 4), smooth_widely(sums, 16)], 1)
    shifts, texture = solve_shifts(windows, least_texture=5e-6)
    shifts, support = shifts[:, :, 0], shrink(weight, 4)
    return shifts, [
        squash(length(torch.cat([shifts, shifts - shifts.roll(1, 1)], 1))[:, :, 0], 0.3),
        squash((shifts * shifts.roll(1, 1)).sum(2), 0.1),
        texture,
        squash(shrink(error.abs_().mul_(weight), 4) / (0.02 + support), 0.04),
        squash(support, 0.3),
    ]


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
