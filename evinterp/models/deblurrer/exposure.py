"""What the deblurrer knows before any network runs: one blurry frame, its neighbours and its events."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.blur import KNOTS
from evinterp.ops.imaging import crop_planes, enlarge, luma, warp
from evinterp.ops.matching import FLOW_SCALE, dense_flows
from evinterp.ops.response import Response

INSTANTS = 13  # evenly from the exposure's start to its end; the middle and the knots are among them
PHASES = [index / (INSTANTS - 1) - 0.5 for index in range(INSTANTS)]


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

    def crop(self, top: int, left: int, height: int, width: int) -> "Exposure":
        return Exposure(*crop_planes(self, top, left, height, width))

    def without_events(self) -> "Exposure":
        nothing = torch.zeros_like(self.coverage)
        return self._replace(
            latents=nothing.expand_as(self.latents),
            event_trajectory=torch.zeros_like(self.event_trajectory),
            timing=nothing.expand_as(self.timing),
            coverage=nothing,
            threshold=torch.zeros_like(self.threshold),
        )

    def with_events(self, latents: Tensor, timing: Tensor, coverage: Tensor, threshold: Tensor) -> "Exposure":
        middle = latents[:, INSTANTS // 2, None]
        knots = [latents[:, PHASES.index(knot), None] for knot in KNOTS]
        trajectory = torch.cat(dense_flows(middle, knots, coarse=True), 1)
        return self._replace(
            latents=latents, event_trajectory=trajectory, timing=timing, coverage=coverage, threshold=threshold
        )


def frames_only(
    blurry: Tensor, sides: list[tuple[Tensor, Tensor] | None], shutter: float, spans: tuple[float, float] = (1, 1)
) -> Exposure:
    """`sides` has the previous and the next frame, each with the flow to it, where they exist.

    `spans` says how many periods away they are.
    """
    own = luma(blurry)
    nothing = own.new_zeros(1, 2, own.shape[2] // FLOW_SCALE, own.shape[3] // FLOW_SCALE)
    seen = [warp(luma(side[0]), enlarge(side[1], FLOW_SCALE)) if side else own for side in sides]
    # With one neighbour, the motion is taken to be steady.
    steps = [side[1] / span if side else None for side, span in zip(sides, spans, strict=True)]
    flows = [
        step if step is not None else nothing if other is None else -other
        for step, other in zip(steps, steps[::-1], strict=True)
    ]
    known = own.new_tensor([side is not None for side in sides]).view(1, 2, 1, 1)
    zero, one = torch.zeros_like(own), own.new_ones(1, 1, 1, 1)
    latents, trajectory = zero.expand(-1, INSTANTS, -1, -1), nothing.repeat(1, len(KNOTS), 1, 1)
    return Exposure(
        blurry,
        torch.cat(seen, 1),
        torch.cat(flows, 1),
        known,
        one * shutter,
        latents,
        trajectory,
        zero.expand(-1, 2, -1, -1),
        zero,
        one * 0,
    )


def double_integral(blurry: Tensor, change: Tensor, response: Response) -> Tensor:
    """Sharp luma [batch, instant, h, w] from blurry luma (Pan et al. 2019).

    `change` is the log change that the events give at even instants, and is overwritten.
    """
    ratios = change.sub_(change[:, change.shape[1] // 2, None].clone()).clamp_(-5, 5).exp_()
    mean = (ratios.sum(1, keepdim=True) - (ratios[:, :1] + ratios[:, -1:]) / 2) / (ratios.shape[1] - 1)
    return ratios.mul_((blurry + response.dark) / mean).sub_(response.dark).clamp_(0, 1)
