"""What the interpolator knows before any network runs: about a pair of frames, and about one moment."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import halve, luma, sample, smooth, splat, targets, warp
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.response import Response, fit_response

SCALES = (1, 2, 4, 8)
SIZE_MULTIPLE = 16


class Window(NamedTuple):
    """The part of the frames to draw, in multiples of SIZE_MULTIPLE. Warps may read beyond it."""

    top: int
    left: int
    height: int
    width: int

    def origin(self, scale: int) -> tuple[int, int]:
        return self.top // scale, self.left // scale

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


def pyramid(image: Tensor) -> dict[int, Tensor]:
    levels = {1: image}
    for scale in SCALES[1:]:
        levels[scale] = halve(levels[scale // 2])
    return levels


class Pair:
    """Two frames, at times 0 and 1, and the work on them that every output frame shares."""

    def __init__(self, start: KeyFrame, end: KeyFrame) -> None:
        self.keys = start, end
        self.lumas = [pyramid(luma(key.image)) for key in self.keys]
        self._motion = [
            torch.cat([key.inward * sign, (key.inward + key.outward) * key.has_neighbour], 1)
            for key, sign in zip(self.keys, (1, -1), strict=True)
        ]
        self._priority = [self._match_quality(side) for side in (0, 1)]

    @torch.no_grad()
    def _match_quality(self, side: int) -> Tensor:
        own, other = self.lumas[side][FLOW_SCALE], self.lumas[1 - side][FLOW_SCALE]
        error = smooth((own - warp(other, self.keys[side].inward / FLOW_SCALE)).abs())
        return 1 / (1 + (error * 40) ** 2)

    def motion_at(self, side: int, time: Tensor) -> Tensor:
        """One frame's velocity and acceleration, carried in straight lines to `time`: [batch, 4, h, w].

        Where two parts land on one spot, the better match is taken to be in front.
        """
        motion = self._motion[side]
        travel = motion[:, :2] * ((time - side) / FLOW_SCALE)
        sums, weights = splat(motion, travel, self._priority[side])
        behind = warp(motion, -travel)
        carried = (smooth(sums) + behind * 1e-3) / (smooth(weights) + 1e-3)
        # Reading the field again at the origin that this implies restores the sub-pixel detail.
        again = warp(motion, carried[:, :2] * ((side - time) / FLOW_SCALE))
        return torch.lerp(carried, again, 1 / (1 + (again - carried)[:, :2].square().sum(1, keepdim=True)))

    def warp_luma(self, side: int, flow: Tensor, window: Window, scale: int) -> tuple[Tensor, Tensor]:
        """A frame's luma at 1/scale, warped by a flow in full-size pixels, and the positions read."""
        positions = targets(flow.detach() / scale, window.origin(scale))
        return sample(self.lumas[side][scale].detach(), positions), positions


@dataclass(frozen=True)
class Evidence:
    """What the events say about one moment. It means nothing where `coverage` is 0."""

    coverage: Tensor
    response: Response
    estimate: Tensor  # the luma predicted by adding up events from each frame, mixed by `share`
    counts: Tensor  # log change by positive and by negative events, to frame 0 and then to frame 1
    timing: Tensor  # EventMaps.latest and .coming
    share: Tensor  # how much of the pair's change has happened
    misfit: Tensor  # by how much integration from frame 0 misses frame 1, in luma


class EventPair:
    """The events between two frames, given as maps at the frames' times, and the response they imply."""

    def __init__(
        self,
        lumas: tuple[Tensor, Tensor],
        maps: tuple[EventMaps, EventMaps],
        coverage: Tensor,
        response: Response | None = None,
    ) -> None:
        self.maps, self.coverage = maps, coverage
        self.response = response or fit_response(
            halve(lumas[0]), halve(lumas[1]), maps[1].since(maps[0]).each(halve), halve(coverage)
        )
        # The log luma at which each frame would put the events' origin; they agree for a perfect sensor.
        self.origins = (
            self.response.log(lumas[0]) - self.response.change(maps[0]),
            self.response.log(lumas[1]) - self.response.change(maps[1]),
        )
        brightness = (lumas[0] + lumas[1]) / 2 + self.response.dark
        self.misfit = ((self.origins[1] - self.origins[0]) * brightness * coverage).detach()

    def at(self, maps: EventMaps, lateness: Tensor, window: Window | None = None) -> Evidence:
        """The evidence for the moment of `maps`; `lateness` is the weight that time gives frame 1."""

        def crop(image: Tensor) -> Tensor:
            return window.crop(image) if window else image

        maps, coverage = maps.each(crop), crop(self.coverage)
        change = self.response.change(maps)
        first, second = (self.response.luma(crop(origin) + change) for origin in self.origins)
        differences = [maps[polarity] - crop(key[polarity]) for key in self.maps for polarity in (0, 1)]
        counts = torch.cat(differences, 1).abs_().mul_(self.response.threshold)
        before, after = counts[:, 0:1] + counts[:, 1:2], counts[:, 2:3] + counts[:, 3:4]
        share = (before + 0.6 * lateness) / (before + after).add_(0.6)
        estimate = torch.lerp(first, second, share)
        return Evidence(coverage, self.response, estimate, counts, maps.timing(), share, crop(self.misfit))


def lateness(time: Tensor) -> Tensor:
    """Frame 1's weight in the time-weighted blend: `time` itself between the frames."""
    return time.abs() / (time.abs() + (1 - time).abs())
