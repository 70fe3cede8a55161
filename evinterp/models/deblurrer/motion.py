"""Decodes the motion inside an exposure: a global affine part, a local part, and the direction of time."""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.layers import Trunk
from evinterp.ops.blur import PATCH, Patches, extent, knot_phases
from evinterp.ops.imaging import (
    enlarge,
    gradient,
    halve,
    length,
    luma,
    pixel_grid,
    sample,
    shrink,
    smooth_widely,
    squash,
    warp,
)
from evinterp.ops.motion_fields import affine_part


def _knots(like: Tensor) -> Tensor:
    return knot_phases(like.device).view(1, -1, 1, 1, 1)


def trajectory_from_neighbours(exposure: Exposure) -> tuple[Tensor, Tensor]:
    """The straight and the bent part of the parabola through the previous, this and the next frame."""
    backward, forward = exposure.flows[:, None].split(2, 2)
    times = _knots(forward) * exposure.shutter[:, None]
    return (forward - backward) / 2 * times, (forward + backward) / 2 * times**2


def settle_direction(trajectory: Tensor, exposure: Exposure) -> Tensor:
    """The flow rule: an exposure's end lies nearer the next frame than its start does, and the reverse.

    Blur looks the same played backwards, so a trajectory that breaks the rule is reversed. Events give the
    direction themselves.
    """
    backward, forward = exposure.flows.split(2, 1)
    start, end = trajectory[:, 0], trajectory[:, -1]
    margin = length(start - forward) - length(end - forward) + length(end - backward) - length(start - backward)
    reverse = (margin < 0) & (shrink(exposure.coverage, 4) < 0.5)
    return torch.where(reverse[:, None], trajectory.flip(1), trajectory)


def read_blur(blurry: Tensor, chord: Tensor) -> tuple[Tensor, Tensor]:
    """How far the blur's own end-to-end vector seems to be from `chord`, and how deep its cepstral dip is."""
    patches = Patches(blurry.shape)
    cepstra, expected = patches.cepstra(blurry), patches.means(chord)
    batch, _, rows, columns = expected.shape
    expected = expected.permute(0, 2, 3, 1).reshape(-1, 2, 1, 1)
    offsets = (pixel_grid(9, 9, chord.device) - 4) * (0.08 + length(expected) / 16)
    lags = expected + offsets
    values = sample(cepstra.reshape(-1, 1, PATCH, PATCH), lags + PATCH // 2, "zeros") * (length(lags) - 2).clamp(0, 1)
    values = values.view(batch, rows, columns, 81).permute(0, 3, 1, 2)
    values = (values + smooth_widely(values, 1) * 2) / 3
    belief = (-80 * values).softmax(1)
    offsets = offsets.view(batch, rows, columns, 2, 81).permute(0, 4, 3, 1, 2)
    found = torch.cat(
        [(belief[:, :, None] * offsets).sum(1), -10 * (belief * values).sum(1, keepdim=True), -10 * values[:, 40:41]], 1
    )
    shift, depth = patches.spread(found, chord).split(2, 1)
    return shift, depth


class MotionDecoder(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(26, width, blocks, 14, stride=2)

    def forward(self, exposure: Exposure) -> Tensor:
        """The trajectory, at quarter size."""
        with torch.no_grad():
            straight, bent = trajectory_from_neighbours(exposure)
            from_frames, coverage = straight + bent, shrink(exposure.coverage, 4)
            from_events = (exposure.event_trajectory.unflatten(1, (4, 2)) - from_frames) * coverage[:, None]
            prior = from_frames + 0.7 * from_events
            chord, blurry = prior[:, -1] - prior[:, 0], luma(exposure.blurry)
            shift, depth = read_blur(blurry, chord)
            texture = shrink(length(gradient(blurry)), 4)
            steady = affine_part(prior, texture)
            steady = affine_part(prior, texture / (0.3 + extent(prior - steady)) ** 2)
            broad = smooth_widely(prior.flatten(1, 2), 4).view_as(prior)
            options = [from_events, shift[:, None] * _knots(shift), straight, bent, broad - prior]
            features = [
                *(squash(extent(option), 2) for option in [*options, prior - steady]),
                squash(chord, 8),
                squash(extent(prior), 8),
                depth,
                squash(texture, 0.02),
                self._sharpness_along(blurry, chord, texture),
                squash(shrink((exposure.neighbours - blurry).abs(), 4), 0.02),
                *self._event_errors(exposure, [from_frames, from_frames + from_events, broad]),
                coverage,
                exposure.known,
                exposure.shutter,
                exposure.threshold * 3,
                squash((shift * chord).sum(1, keepdim=True) / (1 + length(chord)), 1),
                exposure.visible,
            ]
        gates, locality, free = enlarge(self.trunk(features), 2).split([5, 1, 8], 1)
        corrections = (gates[:, :, None, None] * torch.stack(options, 1)).sum(1) / 2
        local = (prior - steady) * (1 + locality[:, None] / 2) + corrections
        free = free.unflatten(1, (4, 2)) * squash(extent(prior), 8)[:, None] / 8
        return settle_direction(steady + local + free, exposure)

    @staticmethod
    def _sharpness_along(blurry: Tensor, chord: Tensor, texture: Tensor) -> Tensor:
        """Edges across the supposed motion should have been wiped out; where they stand, it is wrong."""
        direction = enlarge(chord / (0.1 + length(chord)), 4)
        return 2 * shrink((gradient(blurry) * direction).sum(1, keepdim=True).abs(), 4) / (texture + 0.003)

    @staticmethod
    def _event_errors(exposure: Exposure, trajectories: list[Tensor]) -> list[Tensor]:
        """How badly each trajectory maps the exposure's two ends onto its middle."""
        start, middle, end = halve(halve(exposure.latents[:, :: INSTANTS // 2] * exposure.coverage)).split(1, 1)
        return [
            squash(
                (warp(start, trajectory[:, 0] / 4) - middle).abs() + (warp(end, trajectory[:, -1] / 4) - middle).abs(),
                0.03,
            )
            for trajectory in trajectories
        ]
