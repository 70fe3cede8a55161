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
from evinterp.models.interpolator.event_flow import EventFlow
from evinterp.models.interpolator.event_lock import EventLock
from evinterp.models.interpolator.event_search import EventSearch
from evinterp.models.interpolator.layering import LayerChooser, Layering, lone_layer
from evinterp.models.interpolator.matcher import Matcher, Matching
from evinterp.models.interpolator.moment import Moment
from evinterp.models.interpolator.motion import Motion, as_hints
from evinterp.models.interpolator.pair import Pair, Window
from evinterp.models.interpolator.refiner import Refiner
from evinterp.models.interpolator.synthesis import Synthesis
from evinterp.models.interpolator.trajectory import TrajectoryChooser
from evinterp.ops.imaging import enlarge, shrink

EVENT_FLOW_SCALES = (8, 4)


@dataclass(frozen=True)
class InterpolatorConfig:
    """Each stage's width and its number of residual blocks. The defaults are the shipped sizes.

    With no blocks, the matcher, the chain, the layers, the search, the edges or the adapter are left out.
    """

    matcher_width: int = 32
    matcher_blocks: int = 1
    chain_width: int = 32
    chain_blocks: int = 1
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
    adapter_width: int = 32
    adapter_blocks: int = 0  # only tuned weights have an adapter


class FoundMotion(NamedTuple):
    motion: Motion
    stages: list[Tensor]  # each stage's flows, for the loss
    layering: Layering | None


class Drawing(NamedTuple):
    image: Tensor
    flows: Tensor
    warped: tuple[Tensor, Tensor]


class Interpolation(NamedTuple):
    image: Tensor
    flows: list[Tensor]  # each stage's flows to frames 0 and 1, [batch, 4, h, w]
    warped: tuple[Tensor, Tensor]
    layering: Layering | None


class Interpolator(nn.Module):
    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.config = config
        self.matcher = Matcher(config.matcher_width, config.matcher_blocks) if config.matcher_blocks else None
        chained = bool(config.chain_blocks and config.matcher_blocks and config.layer_blocks)
        self.chain = ChainTracer(config.chain_width, config.chain_blocks) if chained else None
        self.trajectory = TrajectoryChooser(config.trajectory_width, config.trajectory_blocks)
        search = EventSearch(config.search_width, config.search_blocks) if config.search_blocks else None
        self.layering = (
            LayerChooser(config.layer_width, config.layer_blocks, search, chained) if config.layer_blocks else None
        )
        self.event_flows = nn.ModuleList(EventFlow(config.flow_width, config.flow_blocks, side) for side in (0, 1))
        self.refiner = Refiner(config.refine_width, config.refine_blocks)
        self.lock = EventLock(config.lock_width, config.lock_blocks)
        self.edges = EdgeSettler(config.edge_width, config.edge_blocks) if config.edge_blocks else None
        self.synthesis = Synthesis(config.synthesis_width, config.synthesis_blocks)
        self.adapter = CameraAdapter(config.adapter_width, config.adapter_blocks) if config.adapter_blocks else None

    def prepare(self, pair: Pair, shrinkage: float = 1) -> None:
        """The work on two frames that every moment between them shares, on copies `shrinkage` times smaller."""
        # In float16, near ties between candidates fall differently, and a GPU's frames drift from a CPU's.
        with torch.autocast(pair.gain.device.type, enabled=False):
            self.match(pair, shrinkage)

    def match(self, pair: Pair, shrinkage: float = 1) -> Matching | None:
        """Sets the pair's layers, and gives the matcher's workings for the loss."""
        matching = self.matcher(pair, shrinkage) if self.matcher else None
        pair.layers = matching.sides if matching else None
        return matching

    def follow(self, pair: Pair, integrated: Tensor, window: Window, shrinkage: float = 1) -> Chain | None:
        """The chain through `integrated_frames`, which cover `window`."""
        if not (self.chain and pair.layers):
            return None
        return self.chain(integrated, window.crop(pair.layers[0].background, 4), shrinkage)

    def find_motion(self, moment: Moment, has_events: bool, search: bool, chained: Tensor | None) -> FoundMotion:
        """`has_events=False` promises that the coverage is zero, and skips what then has no effect.

        `search` looks for what the events show off its path, and goes with `chained` where the network has a chain.
        """
        stages = [self.trajectory(moment)]
        layering, layers = None, torch.zeros_like(stages[0][:, :3])
        if self.layering and moment.pair.layers:
            layering = self.layering(moment, moment.pair.layers, stages[0], search, chained)
            layers = layering.choice.outputs
            stages.append(layering.flows)
        elif self.layering:
            layers = lone_layer(moment, stages[0])
        if has_events:
            stages.append(self._follow_events(moment, stages[-1]))
        flows, memory = self.refiner(moment, stages[-1], as_hints(layers))
        return FoundMotion(Motion(flows, memory, layers), [*stages, flows], layering)

    def draw(self, moment: Moment, motion: Motion, has_events: bool, layered: Tensor | None) -> Drawing:
        """`layered` is 1 for the cells whose motion has layers. None promises that the warps bring all there is."""
        if has_events:
            motion = motion._replace(flows=self.lock(moment, motion.flows, motion.memory))
        warped, stillness = moment.warp(moment.sources(motion.flows)), None
        if self.edges and self.layering:
            warped, stillness = self.edges(moment, motion, warped, layered)
        image = self.synthesis(moment, *warped, motion.memory, has_events and layered is not None)
        if stillness is not None:
            start, end = (moment.window.crop(key.image) for key in moment.pair.keys)
            image = image.lerp(start.lerp(end, moment.lateness), stillness)
        return Drawing(image, motion.flows, warped)

    def forward(self, moment: Moment, chained: Tensor | None) -> Interpolation:
        """Both halves at one moment, as in training."""
        motion, stages, layering = self.find_motion(moment, True, True, chained)
        image, flows, warped = self.draw(moment, motion, True, moment.time.new_ones(()))
        return Interpolation(image, [*stages, flows], warped, layering)

    def _follow_events(self, moment: Moment, flows: Tensor) -> Tensor:
        sides = []
        for estimator, flow in zip(self.event_flows, flows.split(2, 1), strict=True):
            for scale in EVENT_FLOW_SCALES[: self.config.flow_levels]:
                flow = flow + enlarge(estimator(moment, shrink(flow, scale // 4), scale), scale // 2)
            sides.append(flow)
        return torch.cat(sides, 1)
