"""The last step of deblurring: the frames drawn around one exposure, revised together.

Each was drawn from restored key frames, and shares their errors. Two things show those errors: the
frames must add up to the recorded one, and each pixel must change between them as its events say.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.layers import Trunk
from evinterp.ops.blur import back_to_middle, displacement, extent
from evinterp.ops.imaging import crop_planes, enlarge, halve, luma, pixel_shuffle, smooth, smooth_widely, squash, warp

_MEMORY = 6  # channels that the look at the whole exposure hands to each frame
_CACHED_PIXELS = 300_000  # a CPU is quickest on as many frames at a time as stay in its cache


@dataclass(frozen=True)
class ReconcilerConfig:
    exposure_width: int = 24
    exposure_blocks: int = 1
    frame_width: int = 16
    frame_blocks: int = 1


class Draft(NamedTuple):
    """The frames drawn around one exposure, which are the batch, and what was recorded of it."""

    frames: Tensor
    shares: Tensor  # how much of the exposure each frame stands for, [frame, 1, 1, 1]
    phases: Tensor  # each frame's time within the exposure
    blurry: Tensor
    trajectory: Tensor  # the deblurrer's, with knots and axes as channels
    motion_mask: Tensor  # 0 where nothing moved, at quarter size
    events: Tensor  # at each frame, the log change so far and EventMaps.level, .latest and .coming
    coverage: Tensor
    sensor: Tensor  # the response's dark level, threshold and fit, [1, 3, 1, 1]

    def crop(self, top: int, left: int, height: int, width: int) -> "Draft":
        return Draft(*crop_planes(self, top, left, height, width))


class _Whole:
    """What all the frames together show. No gradient flows through it."""

    def __init__(self, draft: Draft) -> None:
        self.dark, self.threshold, _ = draft.sensor.split(1, 1)
        self.lumas, recorded = luma(draft.frames), luma(draft.blurry)
        error = draft.blurry - _mix(draft.shares, draft.frames)
        self.error = luma(error)
        self.colour_error = error - self.error
        # A camera that adds up linear light records more than the plain mean.
        mean = recorded - self.error
        self.linear_light = _mix(draft.shares, self.lumas.square()).sqrt_() - mean
        self.mean, self.grain = mean, recorded - smooth(recorded)
        self.step = self.threshold * (mean + 0.04) + 0.003  # the change of luma that one event stands for

        # The line through each pixel's log luma against its events. Frames at which it fired count most.
        change = draft.events[:, :1]
        self.certainty = draft.events[:, 2:3].abs().add_(draft.events[:, 3:].abs())
        weight = self.certainty.square().add_(0.15)
        weight /= weight.sum(0, keepdim=True)
        self.swing = change - (change * weight).sum(0, keepdim=True)
        misfit = (self.lumas + (self.dark + 1e-3)).log_().sub_(self.swing).mul_(weight)
        self.origin = misfit.sum(0, keepdim=True)
        self.spread = (self.swing.square() * weight).sum(0, keepdim=True)
        self.mismatch = (misfit * self.swing).sum(0, keepdim=True) / (self.spread + 0.05)
        self.event_residual = (self.swing + self.origin).clamp_(max=0.2).exp_().sub_(self.dark + 1e-3).sub_(self.lumas)
        self.event_residual.mul_(draft.coverage)

        # The key frames' errors move with the scene, and add up along its trajectory as noise does not.
        self._trajectory, self._phases = draft.trajectory.unflatten(1, (-1, 2)), draft.phases.clamp(-0.5, 0.5)
        self.blur_length, self._within = extent(self._trajectory), draft.shares > 0
        self._tracked = torch.zeros_like(self.error).repeat(1, 2, 1, 1)
        power = torch.zeros_like(self._tracked)
        for rows in _pieces(draft.frames):
            sure = self.event_residual[rows] * self.certainty[rows].clamp(max=1)
            flow = enlarge(displacement(self._trajectory, self._phases[rows]), 4)
            seen = warp(torch.cat([sure, self.error.expand_as(sure)], 1), flow)
            self._tracked += _mix(draft.shares[rows], seen)
            power += _mix(draft.shares[rows], seen.square_())
        self.coherence = smooth_widely(halve(self._tracked.square()), 8) / (smooth_widely(halve(power), 8) + 1e-7)

    def tracked(self, rows: slice) -> Tensor:
        """The means of the event residual and of the error along the trajectory, as some of the frames see them."""
        phases = self._phases[rows]
        flow = back_to_middle(self._trajectory.expand(len(phases), -1, -1, -1, -1), phases)
        return warp(self._tracked, enlarge(flow, 4)).mul_(self._within[rows])


def _pieces(frames: Tensor) -> list[slice]:
    at_once = max(1, _CACHED_PIXELS // frames[0, 0].numel()) if frames.is_cpu else len(frames)
    return [slice(first, first + at_once) for first in range(0, len(frames), at_once)]


def _mix(shares: Tensor, frames: Tensor) -> Tensor:
    return torch.tensordot(shares.view(1, -1), frames, 1).float()


class Reconciler(nn.Module):
    def __init__(self, config: ReconcilerConfig) -> None:
        super().__init__()
        self.config = config
        self.exposure = Trunk(5, config.exposure_width, config.exposure_blocks, 6 + _MEMORY, stride=2, context=26)
        self.frame = Trunk(8, config.frame_width, config.frame_blocks, 13, stride=2, context=_MEMORY + 1)

    def forward(self, draft: Draft) -> Tensor:
        with torch.no_grad():
            whole = _Whole(draft)
            features, context = self._exposure_features(draft, whole)
        gates, memory = self.exposure(features, context).split([6, _MEMORY], 1)
        keep, spread, linear, colour, balance, slope = enlarge(gates, 2).split(1, 1)
        changes = torch.cat([self._frame_change(draft, whole, memory, slope, rows) for rows in _pieces(draft.frames)])
        missing = (keep + 0.5) * whole.error + spread * smooth(whole.error) + linear * whole.linear_light
        missing = missing - (balance + 0.5) * _mix(draft.shares, changes)
        if draft.frames.shape[1] > 1:
            missing = torch.addcmul(missing, colour + 0.3, whole.colour_error)
        motion_mask, portions = enlarge(draft.motion_mask, 4), draft.shares / draft.shares.square().sum()
        return torch.addcmul(draft.frames, changes, motion_mask).addcmul_(portions, missing * motion_mask)

    @staticmethod
    def _exposure_features(draft: Draft, whole: _Whole) -> tuple[list[Tensor], list[Tensor]]:
        signed = [whole.error, whole.linear_light, whole.grain]
        event_residual = whole.event_residual.abs().mean(0, keepdim=True)
        features = [
            *((plane * 50).clamp_(-4, 4) for plane in signed),
            (whole.mismatch * 5).clamp_(-4, 4) * draft.coverage,
            (event_residual * 3 / whole.step).clamp_(max=4),
        ]
        colour = whole.colour_error[:, :1].abs()
        sizes = halve(torch.cat([*map(torch.abs, signed), smooth(whole.error).abs(), colour, event_residual], 1))
        error, linear_light, grain = halve(whole.error), halve(whole.linear_light), whole.grain
        products = [error * linear_light, linear_light.square(), halve(whole.error * grain), halve(grain.square())]
        sums = smooth_widely(torch.cat(products, 1), 16)
        quarter = [whole.blur_length / 2, whole.blur_length * draft.shares.max()]
        context = [
            squash(torch.cat([sizes, smooth_widely(sizes, 16)], 1), 0.008),
            (sums[:, ::2] / (sums[:, 1::2] + 1e-6)).clamp_(-2, 2),
            enlarge(squash(torch.cat(quarter, 1), 3), 2),
            squash(halve(whole.spread), 0.1),
            whole.coherence * 4,
            squash(smooth_widely(sizes[:, -1:] / halve(whole.step), 16), 0.15),
            halve(whole.mean) * 2 - 1,
            halve(draft.coverage),
            draft.sensor * 3,
            draft.shares.amax(0, keepdim=True) * 5,
        ]
        return features, context

    def _frame_change(self, draft: Draft, whole: _Whole, memory: Tensor, slope: Tensor, rows: slice) -> Tensor:
        with torch.no_grad():
            own, event_residual, timing = whole.lumas[rows], whole.event_residual[rows], draft.events[rows, 1:]
            detail, (shared_event_residual, shared_error) = own - smooth(own), whole.tracked(rows).split(1, 1)
            mismatch = whole.swing[rows] * whole.mismatch * (own + whole.dark) * draft.coverage
            features = [
                (event_residual * 20).clamp_(-4, 4),
                (event_residual * 2 / whole.step).clamp_(-4, 4),
                (detail * 30).clamp_(-4, 4),
                ((own - whole.mean) * 10).clamp_(-4, 4),
                ((shared_event_residual + shared_error) * 60).clamp_(-4, 4),
                timing * 2,
            ]
        output = self.frame(features, [memory, draft.shares[rows] / draft.shares.max()])
        trust, residual = pixel_shuffle(output[:, :8]).split(1, 1)
        broad, sharpen, lag, follow_events, follow_error = enlarge(output[:, 8:], 2).split(1, 1)
        change = (trust / 2 + 0.1) * torch.addcmul(event_residual, slope, mismatch) + 0.02 * residual
        change = change.addcmul(broad, smooth(event_residual), value=0.5).addcmul(sharpen, detail, value=0.5)
        change = change.addcmul(follow_events, shared_event_residual).addcmul(follow_error, shared_error)
        return change.addcmul(lag, timing[:, :1] * whole.step, value=0.3)
