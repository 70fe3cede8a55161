"""What the deblurrer knows before any network runs: one blurry frame, its neighbours and its events."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.blur import KNOTS
from evinterp.ops.imaging import crop_planes, enlarge, inside, luma, targets, warp
from evinterp.ops.matching import FLOW_SCALE, dense_flows
from evinterp.ops.response import Response

INSTANTS = 13  # evenly from the exposure's start to its end; the middle and the knots are among them
PHASES = [index / (INSTANTS - 1) - 0.5 for index in range(INSTANTS)]
TIMED_PHASES = sorted([0, *KNOTS])
_FROM_EVENTS = "latents", "event_trajectory", "timing", "coverage", "threshold", "certainty"


class Exposure(NamedTuple):
    """Flows and trajectories are at a quarter of the frame's size, in full-size pixels."""

    blurry: Tensor
    neighbours: Tensor  # the previous and the next frame's luma, warped onto this one
    flows: Tensor  # to the previous and to the next frame, [batch, 4, h, w]
    known: Tensor  # which of those two exist, [batch, 2, 1, 1]
    shutter: Tensor  # the exposure as a share of the frame period, [batch, 1, 1, 1]
    latents: Tensor  # luma at each of PHASES by the event double integral
    event_trajectory: Tensor  # the flows between those latents at the knots, [batch, 8, h, w]
    timing: Tensor  # EventMaps.latest and .coming at mid-exposure
    coverage: Tensor
    threshold: Tensor
    certainty: Tensor  # at each knot, how near in time a pixel's events are, from 0 to 2
    outer_flows: Tensor  # on from each neighbour, for one more period away from this frame
    visible: Tensor  # where each neighbour shows what this frame does, at quarter size
    side_shutters: Tensor  # the neighbours' exposures, [batch, 2, 1, 1]

    def crop(self, top: int, left: int, height: int, width: int) -> "Exposure":
        return Exposure(*crop_planes(self, top, left, height, width))

    def with_events(self, latents: Tensor, timing: Tensor, coverage: Tensor, threshold: Tensor) -> "Exposure":
        """`timing` is [instant, 2, h, w], at TIMED_PHASES."""
        middle = latents[:, INSTANTS // 2, None]
        knots = [latents[:, PHASES.index(knot), None] for knot in KNOTS]
        trajectory = torch.cat(dense_flows(middle, knots, coarse=True), 1)
        index = TIMED_PHASES.index(0)
        return self._replace(
            latents=latents,
            event_trajectory=trajectory,
            timing=timing[index, None].clone(),
            coverage=coverage,
            threshold=threshold,
            certainty=torch.stack([each.abs().sum(0) for row, each in enumerate(timing) if row != index])[None],
        )

    def keeping_events(self, kept: Tensor) -> "Exposure":
        """Without the events of those samples for which `kept` is 0."""
        return self._replace(**{name: getattr(self, name) * kept for name in _FROM_EVENTS})


class Side(NamedTuple):
    """The previous or the next frame."""

    image: Tensor
    flow: Tensor  # to it
    shutter: float
    periods: float = 1  # how far away it is
    onward: Tensor | None = None  # from it, away from this frame, for one period


def frames_only(blurry: Tensor, sides: Sequence[Side | None], shutter: float) -> Exposure:
    own = luma(blurry)
    nothing = own.new_zeros(1, 2, own.shape[2] // FLOW_SCALE, own.shape[3] // FLOW_SCALE)
    seen = [warp(luma(side.image), enlarge(side.flow, FLOW_SCALE)) if side else own for side in sides]
    # With one neighbour, the motion is taken to be steady; beyond the last known flow, its change is.
    steps = [side.flow / side.periods if side else None for side in sides]
    flows = [
        step if step is not None else nothing if other is None else -other
        for step, other in zip(steps, steps[::-1], strict=True)
    ]
    outer = [
        warp(side.onward, side.flow / FLOW_SCALE) if side and side.onward is not None else flow + flows[0] + flows[1]
        for side, flow in zip(sides, flows, strict=True)
    ]
    visible = [inside(targets(side.flow / FLOW_SCALE), nothing.shape) if side else nothing[:, :1] for side in sides]
    zero, one = torch.zeros_like(own), own.new_ones(1, 1, 1, 1)
    return Exposure(
        blurry,
        neighbours=torch.cat(seen, 1),
        flows=torch.cat(flows, 1),
        known=own.new_tensor([side is not None for side in sides]).view(1, 2, 1, 1),
        shutter=one * shutter,
        latents=zero.expand(-1, INSTANTS, -1, -1),
        event_trajectory=nothing.repeat(1, len(KNOTS), 1, 1),
        timing=zero.expand(-1, 2, -1, -1),
        coverage=zero,
        threshold=one * 0,
        certainty=zero.expand(-1, len(KNOTS), -1, -1),
        outer_flows=torch.cat(outer, 1),
        visible=torch.cat(visible, 1),
        side_shutters=own.new_tensor([side.shutter if side else shutter for side in sides]).view(1, 2, 1, 1),
    )


def double_integral(blurry: Tensor, change: Tensor, response: Response) -> Tensor:
    """Sharp luma [batch, instant, h, w] from blurry luma (Pan et al. 2019).

    `change` is the log change that the events give at even instants, and is overwritten.
    """
    ratios = change.sub_(change[:, change.shape[1] // 2, None].clone()).clamp_(-5, 5).exp_()
    mean = (ratios.sum(1, keepdim=True) - (ratios[:, :1] + ratios[:, -1:]) / 2) / (ratios.shape[1] - 1)
    return ratios.mul_((blurry + response.dark) / mean).sub_(response.dark).clamp_(0, 1)
