"""What the interpolator knows before any network runs: about a pair of frames, and about one moment."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, luma, sample, shrink, smooth, squash, targets, warp
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.motion_fields import carry
from evinterp.ops.response import Response

SCALES = (1, 2, 4, 8)
SIZE_MULTIPLE = 16
_BRIGHTEST_BAR = 0.08  # black at video level 16, or with compression noise
_SLIGHTEST_FLASH = 0.04  # in log luma; a wrong flow alone can suggest this much


class Window(NamedTuple):
    """The part of the frames to draw, in multiples of SIZE_MULTIPLE. Warps may read beyond it."""

    top: int
    left: int
    height: int
    width: int

    def origin(self, scale: int) -> tuple[int, int]:
        return self.top // scale, self.left // scale

    def placed_in(self, region: "Window") -> "Window":
        """For a window that counts from a region's corner: the same one, counted from the frame's."""
        return self._replace(top=self.top + region.top, left=self.left + region.left)

    def crop(self, image: Tensor, scale: int = 1) -> Tensor:
        top, left = self.origin(scale)
        return image[..., top : top + self.height // scale, left : left + self.width // scale]


class KeyFrame(NamedTuple):
    """An input frame in [0, 1], with its dense flows to the other frame and to its outer neighbour.

    `has_neighbour` is [batch, 1, 1, 1]: 1 if `outward` is known, 0 if it is to be ignored.
    """

    image: Tensor
    inward: Tensor
    outward: Tensor
    has_neighbour: Tensor

    def crop(self, window: Window) -> "KeyFrame":
        flows = window.crop(self.inward, FLOW_SCALE), window.crop(self.outward, FLOW_SCALE)
        return KeyFrame(window.crop(self.image), *flows, self.has_neighbour)


def pyramid(image: Tensor) -> dict[int, Tensor]:
    levels = {1: image}
    for scale in SCALES[1:]:
        levels[scale] = halve(levels[scale // 2])
    return levels


class LayeredFlow(NamedTuple):
    """What the matcher finds for one frame, at quarter size."""

    flow: Tensor  # to the other frame
    background: Tensor  # the same, for the scene's dominant motion
    trust: Tensor  # the chance that the flow is right
    visible: Tensor  # the chance that the other frame shows this cell
    depth: Tensor  # from -5 to 5; higher is nearer


class Pair:
    """Two frames, at times 0 and 1, and the work on them that every output frame shares."""

    def __init__(self, start: KeyFrame, end: KeyFrame) -> None:
        self.keys = start, end
        self.lumas = [pyramid(luma(key.image)) for key in self.keys]
        self.layers: tuple[LayeredFlow, LayeredFlow] | None = None  # set by a network that has a matcher
        self.gain = _exposure_gain(self.lumas[0][FLOW_SCALE], self.lumas[1][FLOW_SCALE], start.inward)
        self.balanced_lumas = [pyramid(self._balanced(side, self.lumas[side][1])) for side in (0, 1)]
        self._motion = [
            torch.cat([key.inward * sign, (key.inward + key.outward) * key.has_neighbour], 1)
            for key, sign in zip(self.keys, (1, -1), strict=True)
        ]
        self._priority = [self._match_quality(side) for side in (0, 1)]

    def _balanced(self, side: int, image: Tensor) -> Tensor:
        """A frame at the exposure halfway between the two, clipped as the brighter one is: for matching only."""
        gain = self.gain ** (0.5 - side)
        return torch.minimum(image.detach() * gain, torch.minimum(gain, 1 / gain))

    @cached_property
    def colours(self) -> list[Tensor]:
        """Both frames, balanced, at half size and in three channels."""
        halves = [self._balanced(side, halve(key.image.detach())) for side, key in enumerate(self.keys)]
        return [image.expand(-1, 3, -1, -1) for image in halves]

    @cached_property
    def quarters(self) -> list[Tensor]:
        return [shrink(key.image.detach(), FLOW_SCALE) for key in self.keys]

    @cached_property
    def change(self) -> Tensor:
        """How much each pixel differs between the frames, from -1.5 to 1.5."""
        start, end = (key.image.detach() for key in self.keys)
        return squash((start - end).abs_().mean(1, keepdim=True), 0.015) - 1.5

    @cached_property
    def bars(self) -> Tensor:
        """1 in the rows and columns that are black in both frames, from a border inwards."""
        lit = (torch.maximum(self.lumas[0][1], self.lumas[1][1]).detach() > _BRIGHTEST_BAR).float()
        lines = [(lit.amax(5 - axis, keepdim=True), axis) for axis in (2, 3)]
        rows, columns = (line.cumsum(axis) * line.flip(axis).cumsum(axis).flip(axis) == 0 for line, axis in lines)
        return (rows | columns).float()

    @torch.no_grad()
    def _match_quality(self, side: int) -> Tensor:
        own, other = self.balanced_lumas[side][FLOW_SCALE], self.balanced_lumas[1 - side][FLOW_SCALE]
        error = smooth((own - warp(other, self.keys[side].inward / FLOW_SCALE)).abs())
        return 1 / (1 + (error * 40) ** 2)

    def motion_at(self, side: int, time: Tensor) -> Tensor:
        """One frame's velocity and acceleration, carried in straight lines to `time`: [batch, 4, h, w].

        Where two parts land on one spot, the better match is taken to be in front.
        """
        return carry(self._motion[side], time - side, self._priority[side])

    def warp_luma(self, side: int, flow: Tensor, window: Window, scale: int) -> tuple[Tensor, Tensor]:
        """A frame's balanced luma at 1/scale, warped by a flow in full-size pixels, and the positions read."""
        positions = targets(flow.detach() / scale, window.origin(scale))
        return sample(self.balanced_lumas[side][scale], positions), positions


@torch.no_grad()
def _exposure_gain(start: Tensor, end: Tensor, flow: Tensor) -> Tensor:
    """How much brighter a flash or a fade has made the second frame, [batch, 1, 1, 1]; 1 for a slight change."""
    end = warp(end, flow / FLOW_SCALE)
    ratios = ((end.clamp(min=0) + 0.005) / (start.clamp(min=0) + 0.005)).log()
    # Black and clipped pixels say nothing about the gain.
    usable = (torch.minimum(start, end) > 0.02) & (torch.maximum(start, end) < 0.9)
    median = torch.zeros_like(ratios[..., :1, :1])
    for spread in (1, 0.1, 0.03, 0.02):
        weight = usable / ((ratios - median).abs() + spread)
        median = (weight * ratios).mean((2, 3), keepdim=True) / (weight.mean((2, 3), keepdim=True) + 1e-3)
    return (median * (median.abs() / _SLIGHTEST_FLASH - 1).clamp(0, 1)).exp()


@dataclass(frozen=True)
class Evidence:
    """What the events say about one moment. It means nothing where `coverage` is 0."""

    coverage: Tensor
    response: Response
    estimate: Tensor  # the luma predicted by adding up events from each frame, mixed by `share`
    counts: Tensor  # at half size, log change by positive and by negative events, to frame 0 and then to frame 1
    timing: Tensor  # EventMaps.latest and .coming
    share: Tensor  # how much of the pair's change has happened
    misfit: Tensor  # by how much integration from frame 0 misses frame 1, in luma

    @classmethod
    def blank(cls, response: Response, lateness: Tensor, window: Window) -> "Evidence":
        """For moments without events."""
        zeros = lateness.new_zeros(len(lateness), 2, window.height, window.width)
        nothing, counts = zeros[:, :1], zeros.new_zeros(len(zeros), 4, window.height // 2, window.width // 2)
        return cls(nothing[:1], response, nothing, counts, zeros, lateness, nothing[:1])


class EventPair:
    """The events between two frames, given as maps at the frames' times, and the response."""

    def __init__(
        self,
        lumas: tuple[Tensor, Tensor],
        maps: tuple[EventMaps, EventMaps],
        coverage: Tensor,
        response: Response,
    ) -> None:
        self.maps, self.coverage = maps, coverage
        self.response = response.between(*maps)
        # The log luma at which each frame would put the events' origin; they agree for a perfect sensor.
        self.origins = (
            response.log(lumas[0]) - response.change(maps[0]),
            response.log(lumas[1]) - response.change(maps[1]),
        )
        brightness = (lumas[0] + lumas[1]) / 2 + self.response.dark
        self.misfit = ((self.origins[1] - self.origins[0]) * brightness * coverage).detach()
        self._fired = [each.positive + each.negative for each in maps]

    @cached_property
    def _counts(self) -> Tensor:
        return torch.cat([_halved_counts(each) for each in self.maps], 1)

    def estimate(self, maps: EventMaps, lateness: Tensor, window: Window) -> tuple[Tensor, Tensor]:
        """`Evidence.estimate` and `.share` for the moment of `maps`, which cover `window`."""
        change, fired = self.response.change(maps), maps.positive + maps.negative
        first, second = (self.response.luma(window.crop(origin) + change) for origin in self.origins)
        before, after = ((fired - window.crop(each)).abs_() for each in self._fired)
        unit = 0.6 / self.response.threshold  # with fewer events than this, time decides
        share = (before + unit * lateness).div_(after.add_(before).add_(unit))
        return torch.lerp(first, second, share), share

    def at(self, maps: EventMaps, lateness: Tensor, window: Window | None = None) -> Evidence:
        """The evidence for the moment of `maps`; `lateness` is the weight that time gives frame 1."""
        window = window or Window(0, 0, *self.coverage.shape[2:])
        maps = maps.each(window.crop)
        estimate, share = self.estimate(maps, lateness, window)
        counts = (_halved_counts(maps).repeat(1, 2, 1, 1) - window.crop(self._counts, 2)).abs_()
        coverage, misfit, response = window.crop(self.coverage), window.crop(self.misfit), self.response
        return Evidence(coverage, response, estimate, counts.mul_(response.threshold), maps.timing(), share, misfit)


def _halved_counts(maps: EventMaps) -> Tensor:
    return torch.cat([halve(maps.positive), halve(maps.negative)], 1)


def lateness(time: Tensor) -> Tensor:
    """Frame 1's weight in the time-weighted blend: `time` itself between the frames."""
    return time.abs() / (time.abs() + (1 - time).abs())
