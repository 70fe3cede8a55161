"""The restorer of weight formats 1 to 4: small stages that choose among corrections worked out from the blur's physics.

It stays so that deblurrers that users tuned keep their results.
"""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.config import DeblurrerConfig
from evinterp.models.deblurrer.event_fusion import EventFusion
from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.deblurrer.restoration import Restoration, at_knots, motion_mask
from evinterp.models.deblurrer.tracking import Tracked, track_latents
from evinterp.models.layers import Trunk
from evinterp.ops.blur import Blur, Deconvolver, back_to_middle, extent, knot_phases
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

DAMPINGS = (0.008, 0.06)
_CANDIDATES = len(DAMPINGS) + 7
_SCALES = (2, 1, 1)
_TRAINING_SAMPLES = 12


class _ScaleFeatures:
    """All that the stages of one scale share. No gradient flows through it."""

    def __init__(self, exposure: Exposure, trajectory: Tensor, tracked: Tracked, scale: int, training: bool) -> None:
        self.blur = Blur(trajectory, scale, _TRAINING_SAMPLES if training else None)
        self._linear_light: Tensor | None = None
        self.blurry = shrink(luma(exposure.blurry), scale)
        self.neighbours, self.coverage = shrink(exposure.neighbours, scale), shrink(exposure.coverage, scale)
        self.from_events = shrink(torch.cat([tracked.whole, exposure.latents[:, INSTANTS // 2, None]], 1), scale)
        self.deconvolve = Deconvolver(self.blurry.shape, trajectory, scale)
        chord = trajectory[:, -1] - trajectory[:, 0]
        x, y = (chord / (length(chord) + 1)).split(1, 1)
        unsteadiness = extent(trajectory - smooth_widely(trajectory.flatten(1, 2), 4).view_as(trajectory))
        grain = smooth_widely(shrink((self.blurry - smooth(self.blurry)).abs(), 4 // scale), 2)
        # Blur has an axis but no direction, so its angle is doubled.
        coarse = torch.cat(
            [x * x - y * y, 2 * x * y, squash(extent(trajectory), 8), squash(unsteadiness, 1), squash(grain, 0.004)], 1
        )
        self.context = [
            enlarge(coarse, 2 // scale),
            squash(shrink(tracked.spread, 2 * scale), 0.03),
            halve(self.coverage),
            exposure.known.mean(1, keepdim=True),
            exposure.threshold * 3,
        ]

    def candidates(self, sharp: Tensor) -> tuple[Tensor, Tensor]:
        """Changes that might improve `sharp`, and its re-blurring error."""
        plain = self.blur(sharp)
        error = self.blurry - plain
        # A camera that adds up linear light records more than the plain mean; how much hardly varies by stage.
        if self._linear_light is None:
            (self._linear_light,) = self.deconvolve(plain - self.blur(sharp * sharp).sqrt(), DAMPINGS[-1])
        others = [
            (self.from_events - sharp) * self.coverage,
            self.neighbours - sharp,
            self.blurry - sharp,
            smooth(sharp) - sharp,
        ]
        return torch.cat([*self.deconvolve(error, *DAMPINGS), self._linear_light, *others], 1), error


class GatedStep(nn.Module):
    """One step towards the sharp luma."""

    def __init__(self, width: int, blocks: int, extra_gates: int = 0) -> None:
        super().__init__()
        self.trunk = Trunk(
            _CANDIDATES + 2, width, blocks, 4 + _CANDIDATES + extra_gates, stride=2, context=9 + 2 * _CANDIDATES
        )

    def forward(self, inputs: _ScaleFeatures, sharp: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            candidates, error = inputs.candidates(sharp.clamp(0, 1))
            features = [(candidates * 12).clamp_(-4, 4), (error * 40).clamp_(-4, 4), sharp * 2 - 1]
            sizes = halve(candidates.abs())
            context = [*inputs.context, squash(sizes, 0.04), squash(smooth_widely(sizes, 8), 0.02)]
        output = self.trunk(features, context)
        gates = enlarge(output[:, 4:], 2) / 2
        change = (
            (gates[:, :_CANDIDATES] * candidates).sum(1, keepdim=True)
            + 0.3 * candidates[:, 1:2]
            + 0.3 * candidates[:, 3:4]
        )
        return sharp + change + 0.04 * pixel_shuffle(output[:, :4]), gates[:, _CANDIDATES:]


class LatentSynthesis(nn.Module):
    """Another instant of the exposure: the sharp frame warped there, corrected by that instant's events."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(4, width, blocks, 7, stride=2, context=4)

    def forward(self, exposure: Exposure, trajectory: Tensor, sharp: Tensor, phase: Tensor) -> Tensor:
        flow = back_to_middle(trajectory, phase)
        warped = warp(sharp, enlarge(flow, 4), "bicubic")
        own = luma(warped)
        nearness = (
            1 - ((phase + 0.5) * (INSTANTS - 1) - torch.arange(INSTANTS, device=phase.device).view(1, -1, 1, 1)).abs()
        )
        event_residual = ((exposure.latents * nearness.clamp(min=0)).sum(1, keepdim=True) - own) * exposure.coverage
        candidates = torch.cat([event_residual, luma(exposure.blurry) - own, smooth(own) - own], 1)
        flow_high_pass = length(flow - smooth_widely(flow, 2))
        context = [
            enlarge(squash(torch.cat([length(flow) / 4, flow_high_pass], 1), 1), 2),
            halve(exposure.coverage),
            exposure.threshold * 3,
        ]
        output = self.trunk([(candidates * 12).clamp(-4, 4), (smooth(event_residual.abs()) * 20).clamp(max=4)], context)
        change = (enlarge(output[:, 4:], 2) * candidates).sum(1, keepdim=True) / 2 + 0.04 * pixel_shuffle(output[:, :4])
        return warped + change * (phase.abs() * 6).clamp(max=1) * enlarge(motion_mask(exposure, trajectory), 4)


class GatedRestorer(nn.Module):
    def __init__(self, config: DeblurrerConfig) -> None:
        super().__init__()
        self.coarse = GatedStep(config.coarse_width, config.coarse_blocks, extra_gates=len(DAMPINGS) + 1)
        self.fine = nn.ModuleList(GatedStep(config.fine_width, config.fine_blocks) for _ in _SCALES[1:])
        self.fusion = EventFusion(config.fusion_width, config.fusion_blocks)
        self.latent = LatentSynthesis(config.latent_width, config.latent_blocks)

    def forward(self, exposure: Exposure, trajectory: Tensor) -> Restoration:
        with torch.no_grad():
            trajectory, events = trajectory.detach(), self.training or bool(exposure.coverage.any())
            tracked = track_latents(exposure, trajectory) if events else Tracked(*[exposure.coverage] * 3)
            coarse, fine = (
                _ScaleFeatures(exposure, trajectory, tracked, 2, self.training),
                _ScaleFeatures(exposure, trajectory, tracked, 1, self.training),
            )
        start = torch.lerp(fine.blurry, tracked.whole, 0.7 * exposure.coverage)
        sharp, colour_gates = self.coarse(coarse, halve(start))
        stages = [sharp]
        sharp = start + enlarge(sharp - halve(start), 2)
        for stage in self.fine:
            sharp, _ = stage(fine, sharp)
            stages.append(sharp)
        if events:
            sharp = self.fusion(exposure, trajectory, fine.blur, tracked, sharp)
            stages.append(sharp)
        change = sharp - fine.blurry
        if exposure.blurry.shape[1] > 1:
            change = change + enlarge(self._colour_change(exposure, coarse, stages[0], colour_gates), 2)
        image = exposure.blurry + change * enlarge(motion_mask(exposure, trajectory), 4)
        return Restoration(image, trajectory, stages[:-1])

    def knot_corrections(self, exposure: Exposure, trajectory: Tensor, sharp: Tensor) -> Tensor:
        phases = knot_phases(sharp.device).view(-1, 1, 1, 1, 1)
        drawn = [luma(self.latent(exposure, trajectory, sharp, phase)) for phase in phases]
        return torch.cat(drawn, 1) - at_knots(luma(sharp), trajectory)

    @staticmethod
    def _colour_change(exposure: Exposure, inputs: _ScaleFeatures, sharp: Tensor, gates: Tensor) -> Tensor:
        """Colour differences are deblurred once, at half size, which is all that most video holds of them."""
        with torch.no_grad():
            colour = halve(exposure.blurry) - inputs.blurry
            candidates = inputs.deconvolve(colour - inputs.blur(colour), *DAMPINGS)
            candidates.append(colour * (sharp - inputs.blurry) / (inputs.blurry + 0.1))
        return ((gates[:, :, None] + 0.2) * torch.stack(candidates, 1)).sum(1)
