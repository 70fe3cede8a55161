"""What the interpolator's stages share about one output frame."""

import torch
from torch import Tensor

from evinterp.models.interpolator.pair import Evidence, Pair, Window, lateness, pyramid
from evinterp.ops.imaging import enlarge, halve, inside, sample, targets

MEMORY = 8  # channels that the refiner hands to the later stages


class Moment:
    """One output frame's inputs, with the events' maps at each size that a stage works at."""

    def __init__(self, pair: Pair, time: Tensor, evidence: Evidence, window: Window) -> None:
        self.pair, self.time, self.evidence, self.window = pair, time, evidence, window
        self.lateness = lateness(time)
        self.between = (time >= 0) & (time <= 1)
        self.exposure = pair.gain ** (self.lateness - 0.5)  # from balanced luma to the brightness that events show
        self.estimate = pyramid(evidence.estimate.detach())
        self.coverage = pyramid(evidence.coverage)
        self.counts = {2: evidence.counts}
        self.timing = {2: halve(evidence.timing)}
        self.misfit = {2: halve(evidence.misfit.abs())}
        for levels in (self.counts, self.timing, self.misfit):
            levels[4] = halve(levels[2])
            levels[8] = halve(levels[4])
        response = evidence.response
        constants = self.lateness * 2 - 1, time - self.lateness, response.threshold * 3, response.fit
        self.constants = torch.cat(torch.broadcast_tensors(*constants), 1)

    def warp_luma(self, side: int, flow: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        """A frame's warped luma, and where the warp stayed inside the frame."""
        seen, positions = self.pair.warp_luma(side, flow, self.window, scale)
        return seen.mul_(self.exposure), inside(positions, self.pair.lumas[side][scale].shape)

    def sources(self, flows: Tensor) -> list[Tensor]:
        """Where each of the window's pixels lies in each frame."""
        return [targets(flow, self.window.origin(1)) for flow in enlarge(flows, 4).split(2, 1)]

    def warp(self, sources: list[Tensor]) -> tuple[Tensor, Tensor]:
        first, second = (sample(key.image, each) for key, each in zip(self.pair.keys, sources, strict=True))
        return first, second

    def event_residual(self, seen: Tensor, scale: int) -> Tensor:
        """How much brighter the events say this moment is than `seen`."""
        return (self.estimate[scale] - seen) * self.coverage[scale]

    def odds(self, memory: Tensor) -> Tensor:
        """The log odds that frame 1, not frame 0, shows each point."""
        return torch.logit(self.lateness, 1e-3) + 2 * memory[:, :1]

    def apart(self, velocity: Tensor) -> Tensor:
        """The flows to both frames for steady motion."""
        return torch.cat([velocity * -self.time, velocity * (1 - self.time)], 1)
