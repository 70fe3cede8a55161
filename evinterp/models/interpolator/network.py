"""TimeReplayer's interpolator: flows from a moment to both frames, refined, then a blend.

Each stage starts from a classical estimate and predicts how far to believe it, which takes far
less training and arithmetic than predicting flow outright. Flows are in full-size pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.adapter import CameraAdapter
from evinterp.models.interpolator.chain import Chain, ChainTracer
from evinterp.models.interpolator.edges import EdgeSettler
from evinterp.models.interpolator.event_flow import EventFlow, EventLock
from evinterp.models.interpolator.event_search import EventSearch
from evinterp.models.interpolator.layering import LayerChooser, Layering
from evinterp.models.interpolator.matcher import Matcher, Matching
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.pair import Evidence, KeyFrame, Pair, Window
from evinterp.models.interpolator.refiner import Refiner
from evinterp.models.interpolator.synthesis import Synthesis
from evinterp.models.interpolator.trajectory import TrajectoryChooser
from evinterp.ops.imaging import enlarge, shrink

EVENT_FLOW_SCALES = (8, 4)


@dataclass(frozen=True)
class InterpolatorConfig:
    """Each stage's width and its number of residual blocks. The defaults are the shipped sizes.

    With no blocks, the matcher, its updates, the chain, the layers, the search, the edges, the adapter or the pyramids
    of the refiner and the synthesis are left out.
    """

    encoder_width: int = 24
    matcher_width: int = 32
    matcher_blocks: int = 1
    update_blocks: int = 0
    chain_width: int = 32
    chain_blocks: int = 0
    trajectory_width: int = 24
    trajectory_blocks: int = 1
    layer_width: int = 32
    layer_blocks: int = 1
    search_width: int = 16
    search_blocks: int = 2
    flow_width: int = 24
    flow_blocks: int = 2
    flow_levels: int = 1  # how many of EVENT_FLOW_SCALES are used
    refine_width: int = 32
    refine_blocks: int = 2
    lock_width: int = 24
    lock_blocks: int = 1
    edge_width: int = 24
    edge_blocks: int = 2
    synthesis_width: int = 16
    synthesis_blocks: int = 1
    pyramid_blocks: int = 0
    adapter_width: int = 32
    adapter_blocks: int = 0  # only tuned weights have an adapter


class Interpolation(NamedTuple):
    image: Tensor
    flows: list[Tensor]  # each stage's flows to frames 0 and 1, [batch, 4, h, w]
    warped: tuple[Tensor, Tensor]
    layering: Layering | None


class Interpolator(nn.Module):
    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.config = config
        matcher_sizes = config.encoder_width, config.matcher_width, config.matcher_blocks, config.update_blocks
        self.matcher = Matcher(*matcher_sizes) if config.matcher_blocks else None
        chained = bool(config.chain_blocks and config.matcher_blocks and config.layer_blocks)
        self.chain = ChainTracer(config.chain_width, config.chain_blocks) if chained else None
        self.trajectory = TrajectoryChooser(config.trajectory_width, config.trajectory_blocks)
        search = EventSearch(config.search_width, config.search_blocks) if config.search_blocks else None
        self.layering = (
            LayerChooser(config.layer_width, config.layer_blocks, search, chained) if config.layer_blocks else None
        )
        self.event_flows = nn.ModuleList(EventFlow(config.flow_width, config.flow_blocks, side) for side in (0, 1))
        self.refiner = Refiner(config.refine_width, config.refine_blocks, config.pyramid_blocks)
        self.lock = EventLock(config.lock_width, config.lock_blocks)
        self.edges = EdgeSettler(config.edge_width, config.edge_blocks) if config.edge_blocks else None
        self.synthesis = Synthesis(config.synthesis_width, config.synthesis_blocks, config.pyramid_blocks)
        self.adapter = CameraAdapter(config.adapter_width, config.adapter_blocks) if config.adapter_blocks else None

    def prepare(self, start: KeyFrame, end: KeyFrame) -> Pair:
        """The work on two frames that every moment between them shares."""
        # In float16, near ties between candidates fall differently, and a GPU's frames drift from a CPU's.
        with torch.autocast(start.image.device.type, enabled=False):
            return self.match(start, end)[0]

    def match(self, start: KeyFrame, end: KeyFrame) -> tuple[Pair, Matching | None]:
        """As `prepare`, with the matcher's workings for the loss."""
        pair = Pair(start, end)
        matching = self.matcher(pair) if self.matcher else None
        pair.layers = matching.sides if matching else None
        return pair, matching

    def follow(self, pair: Pair, integrated: Tensor, window: Window) -> Chain | None:
        """The chain through `integrated_frames`, which cover `window`."""
        return self.chain(integrated, window.crop(pair.layers[0].background, 4)) if self.chain and pair.layers else None

    def forward(
        self,
        pair: Pair,
        time: Tensor,
        evidence: Evidence,
        window: Window,
        has_events: bool = True,
        chained: Tensor | None = None,
    ) -> Interpolation:
        """The frame at `time` ([batch, 1, 1, 1]; the inputs are at 0 and 1) within `window`.

        `has_events=False` promises that the coverage is zero, and skips what then has no effect.
        """
        moment = Moment(pair, time, evidence, window)
        stages = [self.trajectory(moment)]
        layering, hints = None, torch.zeros_like(stages[0][:, :3])
        if self.layering and pair.layers:
            layering = self.layering(moment, pair.layers, stages[0], has_events, chained)
            hints = layering.hints
            stages.append(layering.flows)
        if has_events:
            stages.append(self._follow_events(moment, stages[-1]))
        flows, memory = self.refiner(moment, stages[-1], hints)
        stages.append(flows)
        if has_events:
            stages.append(self.lock(moment, flows, memory))
        warped, stillness = moment.warp(moment.sources(stages[-1])), None
        if self.edges and layering:
            warped, stillness = self.edges(moment, stages[-1], memory, layering, warped)
        image = self.synthesis(moment, *warped, memory)
        if stillness is not None:
            start, end = (window.crop(key.image) for key in pair.keys)
            image = image.lerp(start.lerp(end, moment.lateness), stillness)
        return Interpolation(image, stages, warped, layering)

    def _follow_events(self, moment: Moment, flows: Tensor) -> Tensor:
        sides = []
        for estimator, flow in zip(self.event_flows, flows.split(2, 1), strict=True):
            for scale in EVENT_FLOW_SCALES[: self.config.flow_levels]:
                flow = flow + enlarge(estimator(moment, shrink(flow, scale // 4), scale), scale // 2)
            sides.append(flow)
        return torch.cat(sides, 1)
