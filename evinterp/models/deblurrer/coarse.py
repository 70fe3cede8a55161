"""The restoring step at half size. It sharpens luma and chroma against three frames, and corrects the trajectory."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.deblurrer.motion import trajectory_from_neighbours
from evinterp.models.deblurrer.reblurring import (
    describe,
    expose,
    from_chroma,
    neighbour_gains,
    neighbour_trajectories,
    to_chroma,
    wiener_steps,
)
from evinterp.models.deblurrer.tracking import track_latents
from evinterp.models.deblurrer.unet import UNet
from evinterp.ops.blur import Deconvolver, SteppedBlur, extent, knot_phases
from evinterp.ops.imaging import (
    enlarge,
    halve,
    length,
    luma,
    pixel_shuffle,
    shrink,
    smooth,
    smooth_widely,
    squash,
    warp,
)
from evinterp.ops.matching import lucas_kanade

MEMORY = 16  # channels that each step hands to the next
USUAL_GAMMA = 1.8
_OTHER_LENGTHS = (0.72, 1.25)  # of the blur; what these restore shows whether its length is right
_CANDIDATES, _EVENT_CANDIDATES, _OPTIONS = 10, 2, 8
_OUTPUTS = [12, _CANDIDATES + _EVENT_CANDIDATES + 2, _OPTIONS, 8, 1, MEMORY]


class Estimate(NamedTuple):
    """The first two are at half size, and the others at a quarter."""

    luma: Tensor
    chroma: Tensor
    trajectory: Tensor
    gamma: Tensor  # light adds up as value ** gamma
    shifts: Tensor  # what is left to align the neighbours, [2 * batch, 2, h, w]
    memory: Tensor


class CoarseInputs:
    """What does not change from one step to the next."""

    def __init__(self, exposure: Exposure, trajectory: Tensor, events: bool) -> None:
        self.exposure, self.events = exposure, events
        self.colour = halve(exposure.blurry).expand(-1, 3, -1, -1)
        self.blurry, self.coverage = luma(self.colour), halve(exposure.coverage)
        self.gains = neighbour_gains(exposure)
        self.neighbours = (halve(exposure.neighbours) * enlarge(self.gains, 2)).transpose(0, 1).flatten(0, 1)[:, None]
        self.visible = enlarge(exposure.visible, 2).transpose(0, 1)[:, :, None]
        self.sides = neighbour_trajectories(exposure)
        self.straight, self.bent = trajectory_from_neighbours(exposure)
        # Five frames also give the change of acceleration, without which a swinging camera seems slower than it is.
        (backward, forward), (earlier, later) = exposure.flows.split(2, 1), exposure.outer_flows.split(2, 1)
        times = knot_phases(trajectory.device).view(1, -1, 1, 1, 1) * exposure.shutter[:, None]
        self.jerk = (later - forward + backward - earlier)[:, None] * (times**3 - times) / 12
        own, spread = luma(exposure.blurry), exposure.threshold
        if events:
            self.latents = halve(exposure.latents[:, :: INSTANTS // 4])
            self.tracked, _, spread = track_latents(exposure, trajectory, 2)
            spread = squash(halve(spread), 0.03)
        self.context = [
            *map(describe, self.sides),
            exposure.visible,
            squash(smooth_widely(shrink((own - smooth(own)).abs_(), 4), 2), 0.004),
            halve(self.coverage),
            spread,
            exposure.threshold * 3,
            exposure.shutter,
        ]

    def start(self, trajectory: Tensor) -> Estimate:
        sharp = torch.lerp(self.blurry, self.tracked, 0.7 * self.coverage) if self.events else self.blurry
        nothing = torch.zeros_like(trajectory[:, 0, :1])
        shifts, memory = nothing.repeat(2, 2, 1, 1), nothing.expand(-1, MEMORY, -1, -1)
        return Estimate(sharp, to_chroma(self.colour), trajectory, nothing + USUAL_GAMMA, shifts, memory)


class _Features:
    def __init__(self, inputs: CoarseInputs, estimate: Estimate) -> None:
        sharp, chroma, trajectory, gamma = (each.detach() for each in estimate[:4])
        gamma, batch = enlarge(gamma, 2), len(sharp)
        others = [*inputs.sides, *(trajectory * share for share in _OTHER_LENGTHS)]
        error = inputs.colour - expose(SteppedBlur(trajectory, 2), sharp + from_chroma(chroma), gamma)[0]
        predicted = expose(SteppedBlur(torch.cat(others), 2), sharp, gamma)
        # Flow between differently blurred frames is rough. Against a prediction with its own blur, it can be refined.
        sides = predicted[:2].flatten(0, 1)
        misfit = (sides - warp(inputs.neighbours, enlarge(estimate.shifts / 2, 2))) * inputs.visible.flatten(0, 1)
        self.shifts = estimate.shifts + lucas_kanade(sides, misfit)[0][:, 1, 0] * 2
        neighbours = warp(inputs.neighbours, enlarge(self.shifts / 2, 2)).unflatten(0, (2, batch))
        errors = torch.cat(
            [luma(error)[None], (neighbours - predicted[:2]) * inputs.visible, inputs.blurry - predicted[2:]]
        )
        filters = Deconvolver(sharp.shape, torch.cat([trajectory, *others]), 2)
        steps, self.chroma_step = wiener_steps(filters, errors, to_chroma(error), inputs.exposure.known)
        self.candidates = torch.cat([steps, inputs.blurry - sharp, *((neighbours - sharp) * inputs.visible)], 1)
        self.chroma, errors = chroma, torch.cat([*errors[:3]], 1)
        broad = smooth_widely(trajectory.flatten(1, 2), 4).view_as(trajectory)
        turned = torch.stack([-trajectory[:, :, 1], trajectory[:, :, 0]], 2)
        options = [trajectory / 2, turned / 4, inputs.jerk, inputs.bent, broad - trajectory]
        options.append(inputs.straight + inputs.bent - trajectory)
        realigned = inputs.exposure._replace(flows=torch.cat(self.shifts.chunk(2), 1))
        options.append(torch.add(*trajectory_from_neighbours(realigned)))
        self.from_events = sharp.new_zeros(batch, _EVENT_CANDIDATES, 1, 1)
        if inputs.events:
            self.from_events = (torch.cat([inputs.latents[:, 2:3], inputs.tracked], 1) - sharp) * inputs.coverage
        options.append(self._event_shifts(inputs, trajectory) if inputs.events else torch.zeros_like(trajectory))
        self.options = torch.stack(options, 1)
        self.planes = [
            self.candidates * 8,
            self.from_events * 8,
            errors * 25,
            sharp * 3 - 1.5,
            chroma * 5,
            self.chroma_step * 15,
        ]
        sizes = extent(self.options[:, 2:].flatten(0, 1)).view(batch, -1, *trajectory.shape[3:])
        self.context = [
            *inputs.context,
            describe(trajectory),
            squash(trajectory.flatten(1, 2), 8),
            squash(sizes, 2),
            squash(torch.cat([*length(self.shifts).unflatten(0, (2, batch))], 1), 1),
            squash(smooth_widely(halve(errors.abs()), 4), 0.01),
            estimate.gamma.detach() - USUAL_GAMMA,
        ]

    @staticmethod
    def _event_shifts(inputs: CoarseInputs, trajectory: Tensor) -> Tensor:
        """The change of each knot that would carry the events' frame there onto the middle one."""
        knots = torch.cat([inputs.latents[:, :2], inputs.latents[:, 3:]], 1)
        seen = warp(knots.flatten(0, 1)[:, None], enlarge(trajectory.flatten(0, 1) / 2, 2)).view_as(knots)
        middle = inputs.latents[:, 2:3]
        return lucas_kanade(smooth(middle), smooth(middle - seen) * inputs.coverage)[0].mean(1) * 2


class CoarseStep(nn.Module):
    def __init__(self, width: int, blocks: int, level_blocks: int) -> None:
        super().__init__()
        inputs, context = _CANDIDATES + _EVENT_CANDIDATES + 8, 36 + MEMORY
        self.unet = UNet(inputs, context, sum(_OUTPUTS), width, blocks, level_blocks)

    def forward(self, inputs: CoarseInputs, estimate: Estimate) -> Estimate:
        with torch.no_grad(), torch.autocast(estimate.luma.device.type, enabled=False):
            features = _Features(inputs, estimate)
        output = self.unet(features.planes, [*features.context, estimate.memory])
        residual, gates, choices, free, gamma, memory = output.split(_OUTPUTS, 1)
        own, events, colour = enlarge(gates, 2).split([_CANDIDATES, _EVENT_CANDIDATES, 2], 1)
        luma_residual, chroma_residual = pixel_shuffle(residual).split([1, 2], 1)
        # Before any training, this is a damped Wiener step.
        change = (own * features.candidates).sum(1, keepdim=True) / 2 + 0.4 * features.candidates[:, 1:2]
        if inputs.events:
            change = change + (events * features.from_events).sum(1, keepdim=True) / 2
        tint = (colour[:, :1] / 2 + 0.2) * features.chroma_step + colour[:, 1:] * features.chroma * change.detach()
        correction = (choices[:, :, None, None] * features.options).sum(1) / 2
        free = free.unflatten(1, (4, 2)) * squash(extent(estimate.trajectory.detach()), 8)[:, None] / 2
        return Estimate(
            estimate.luma + change + 0.08 * luma_residual,
            estimate.chroma + tint + 0.02 * chroma_residual,
            estimate.trajectory + correction + free,
            smooth_widely(USUAL_GAMMA + 0.85 * gamma.tanh(), 4),
            features.shifts,
            memory,
        )
