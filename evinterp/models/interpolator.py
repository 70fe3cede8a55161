"""TimeReplayer's interpolator: flows from a moment to both frames, refined, then a blend.

Each stage starts from a classical estimate and predicts how far to believe it, which takes far
less training and arithmetic than predicting flow outright. Flows are in full-size pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.adapter import CameraAdapter
from evinterp.models.event_flow import EventFlow, EventLock
from evinterp.models.imaging import (
    enlarge,
    shrink,
)
from evinterp.models.moment import Moment
from evinterp.models.pair import Evidence, Pair, Window
from evinterp.models.path_chooser import PathChooser
from evinterp.models.refiner import Refiner
from evinterp.models.synthesis import Synthesis

EVENT_FLOW_SCALES = (8, 4)


@dataclass(frozen=True)
class InterpolatorConfig:
    """Each stage's width and its number of residual pairs. A default also stands for files that lack the key."""

    path_width: int = 24
    path_pairs: int = 1
    flow_width: int = 24
    flow_pairs: int = 2
    flow_levels: int = 2  # how many of EVENT_FLOW_SCALES are used
    refine_width: int = 32
    refine_pairs: int = 2
    lock_width: int = 24
    lock_pairs: int = 1
    synthesis_width: int = 24
    synthesis_pairs: int = 1
    adapter_width: int = 32
    adapter_pairs: int = 0  # none: only tuned weights have an adapter


class Interpolation(NamedTuple):
    image: Tensor
    flows: list[Tensor]  # each stage's flows to frames 0 and 1, [batch, 4, h, w]
    warped: tuple[Tensor, Tensor]


class Interpolator(nn.Module):
    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.config = config
        self.path = PathChooser(config.path_width, config.path_pairs)
        self.event_flows = nn.ModuleList(EventFlow(config.flow_width, config.flow_pairs, side) for side in (0, 1))
        self.refiner = Refiner(config.refine_width, config.refine_pairs)
        self.lock = EventLock(config.lock_width, config.lock_pairs)
        self.synthesis = Synthesis(config.synthesis_width, config.synthesis_pairs)
        self.adapter = CameraAdapter(config.adapter_width, config.adapter_pairs) if config.adapter_pairs else None

    def forward(
        self, pair: Pair, time: Tensor, evidence: Evidence, window: Window, has_events: bool = True
    ) -> Interpolation:
        """The frame at `time` ([batch, 1, 1, 1]; the inputs are at 0 and 1) within `window`.

        `has_events=False` promises that the coverage is zero, and skips what then has no effect.
        """
        moment = Moment(pair, time, evidence, window)
        stages = [self.path(moment)]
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
