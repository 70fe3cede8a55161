"""TimeReplayer's interpolator: flows from a moment to both frames, refined, then a blend.

Each stage starts from a classical estimate and predicts how far to believe it, which takes far
less training and arithmetic than predicting flow outright. Flows are in full-size pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.adapter import CameraAdapter
from evinterp.models.interpolator.event_flow import EventFlow, EventLock
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.pair import Evidence, KeyFrame, Pair, Window
from evinterp.models.interpolator.refiner import Refiner
from evinterp.models.interpolator.synthesis import Synthesis
from evinterp.models.interpolator.trajectory import TrajectoryChooser
from evinterp.ops.imaging import (
    enlarge,
    shrink,
)

EVENT_FLOW_SCALES = (8, 4)


@dataclass(frozen=True)
class InterpolatorConfig:
    """Each stage's width and its number of residual blocks. The defaults are the shipped sizes."""

    trajectory_width: int = 24
    trajectory_blocks: int = 1
    flow_width: int = 24
    flow_blocks: int = 2
    flow_levels: int = 1  # how many of EVENT_FLOW_SCALES are used
    refine_width: int = 32
    refine_blocks: int = 2
    lock_width: int = 24
    lock_blocks: int = 1
    synthesis_width: int = 16
    synthesis_blocks: int = 1
    adapter_width: int = 32
    adapter_blocks: int = 0  # none: only tuned weights have an adapter


class Interpolation(NamedTuple):
    image: Tensor
    flows: list[Tensor]  # each stage's flows to frames 0 and 1, [batch, 4, h, w]
    warped: tuple[Tensor, Tensor]


class Interpolator(nn.Module):
    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.config = config
        self.trajectory = TrajectoryChooser(config.trajectory_width, config.trajectory_blocks)
        self.event_flows = nn.ModuleList(EventFlow(config.flow_width, config.flow_blocks, side) for side in (0, 1))
        self.refiner = Refiner(config.refine_width, config.refine_blocks)
        self.lock = EventLock(config.lock_width, config.lock_blocks)
        self.synthesis = Synthesis(config.synthesis_width, config.synthesis_blocks)
        self.adapter = CameraAdapter(config.adapter_width, config.adapter_blocks) if config.adapter_blocks else None

    def prepare(self, start: KeyFrame, end: KeyFrame) -> Pair:
        """The work on two frames that every moment between them shares."""
        return Pair(start, end)

    def forward(
        self, pair: Pair, time: Tensor, evidence: Evidence, window: Window, has_events: bool = True
    ) -> Interpolation:
        """The frame at `time` ([batch, 1, 1, 1]; the inputs are at 0 and 1) within `window`.

        `has_events=False` promises that the coverage is zero, and skips what then has no effect.
        """
        moment = Moment(pair, time, evidence, window)
        stages = [self.trajectory(moment)]
        if has_events:
            sides = []
            for estimator, flow in zip(self.event_flows, stages[0].split(2, 1), strict=True):
                for scale in EVENT_FLOW_SCALES[: self.config.flow_levels]:
                    flow = flow + enlarge(estimator(moment, shrink(flow, scale // 4), scale), scale // 2)
                sides.append(flow)
            stages.append(torch.cat(sides, 1))
        flows, memory = self.refiner(moment, stages[-1])
        stages.append(flows)
        if has_events:
            stages.append(self.lock(moment, flows, memory))
        image, warped = self.synthesis(moment, stages[-1], memory)
        return Interpolation(image, stages, warped)
