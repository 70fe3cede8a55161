"""The restoring step at full size. It sharpens luma only, since most video holds no finer colour."""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.coarse import MEMORY, CoarseInputs, Estimate
from evinterp.models.deblurrer.exposure import INSTANTS
from evinterp.models.deblurrer.reblurring import DAMPINGS, describe, expose
from evinterp.models.deblurrer.tracking import track_latents
from evinterp.models.deblurrer.unet import UNet
from evinterp.ops.blur import Deconvolver, SteppedBlur
from evinterp.ops.imaging import enlarge, halve, luma, pixel_shuffle, smooth, smooth_widely, squash, warp

_CANDIDATES, _EVENT_CANDIDATES, _EVENT_FEATURES = 4, 3, 6


class FineInputs:
    """What does not change from one step to the next."""

    def __init__(self, coarse: CoarseInputs, estimate: Estimate) -> None:
        exposure, trajectory = coarse.exposure, estimate.trajectory.detach()
        self.exposure, self.events = exposure, coarse.events
        self.blurry, self.gamma = luma(exposure.blurry), enlarge(estimate.gamma.detach(), 4)
        sides = (exposure.neighbours * enlarge(coarse.gains, 4)).transpose(0, 1).flatten(0, 1)[:, None]
        self.neighbours = warp(sides, enlarge(estimate.shifts, 4)).unflatten(0, (2, -1))
        self.visible = enlarge(exposure.visible, 4).transpose(0, 1)[:, :, None]
        self.blur, self.side_blurs = SteppedBlur(trajectory, 1), SteppedBlur(torch.cat(coarse.sides), 1)
        self.deconvolve = Deconvolver(self.blurry.shape, trajectory, 1)
        spread = exposure.threshold
        if self.events:
            whole, nearby, spread = track_latents(exposure, trajectory)
            self.latents = torch.cat([exposure.latents[:, INSTANTS // 2, None], nearby, whole], 1)
            spread = squash(halve(spread), 0.03)
        self.context = [enlarge(describe(trajectory), 2), coarse.coverage, spread, exposure.threshold * 3]


class FineStep(nn.Module):
    def __init__(self, width: int, blocks: int, level_blocks: int, sides: int) -> None:
        """It looks at both neighbours, or with `sides` 0 at neither."""
        super().__init__()
        self._sides, self._outputs = sides, [8, _CANDIDATES + sides, _EVENT_CANDIDATES - 1, MEMORY]
        inputs, context = _CANDIDATES + sides + 2 + _EVENT_FEATURES, 7 + sides + MEMORY
        self.unet = UNet(inputs, context, sum(self._outputs), width, blocks, level_blocks)

    def forward(self, inputs: FineInputs, sharp: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The sharper luma, and the memory at half size."""
        with torch.no_grad(), torch.autocast(sharp.device.type, enabled=False):
            own = sharp.detach()
            error, sides = inputs.blurry - expose(inputs.blur, own, inputs.gamma)[0], []
            if self._sides:
                sides = list((inputs.neighbours - expose(inputs.side_blurs, own, inputs.gamma)) * inputs.visible)
            steps = inputs.deconvolve(error, *DAMPINGS)
            candidates = torch.cat([*steps, *sides, inputs.blurry - own, smooth(own) - own], 1)
            from_events, event_features = self._events(inputs, own)
            planes = [candidates * 12, error * 40, own * 3 - 1.5, event_features]
            sizes = smooth_widely(halve(torch.cat([error, *sides], 1).abs_()), 4)
        output = self.unet(planes, [*inputs.context, squash(sizes, 0.01), memory])
        fine, gates, event_gates, memory = output.split(self._outputs, 1)
        residual, trust = pixel_shuffle(fine).split(1, 1)
        change = (enlarge(gates, 2) * candidates).sum(1, keepdim=True) + 0.4 * candidates[:, 1:2]
        if from_events is not None:
            change = change + (torch.cat([trust, enlarge(event_gates, 2)], 1) * from_events).sum(1, keepdim=True)
        return sharp + change / 2 + 0.04 * residual, memory

    @staticmethod
    def _events(inputs: FineInputs, sharp: Tensor) -> tuple[Tensor | None, Tensor]:
        """A pixel that fired close to mid-exposure knows its brightness; any other, only to within a threshold."""
        if not inputs.events:
            return None, sharp.new_zeros(len(sharp), _EVENT_FEATURES, 1, 1)
        exposure, shown = inputs.exposure, sharp.clamp(0, 1)
        residuals = (inputs.latents - shown) * exposure.coverage
        in_events = residuals[:, :1] / (exposure.threshold * (shown + 0.04) + 0.003)
        return residuals, torch.cat([residuals * 15, exposure.timing * 2, in_events.mul_(2).clamp_(-4, 4)], 1)
