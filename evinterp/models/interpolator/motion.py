"""What the motion stages find for one moment, and how that is carried to moments nearby."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.interpolator.moment import MEMORY
from evinterp.ops.imaging import warp
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.motion_fields import carry, nearness


class Motion(NamedTuple):
    """At quarter size."""

    flows: Tensor  # to frames 0 and 1
    memory: Tensor
    layers: Tensor  # logits of the visibility in each frame and of the depth order

    @classmethod
    def of(cls, planes: Tensor) -> "Motion":
        return cls(*planes.split([4, MEMORY, 3], 1))

    @property
    def hints(self) -> Tensor:
        return as_hints(self.layers)


def as_hints(layers: Tensor) -> Tensor:
    """From -1 to 1, for the later stages."""
    return (layers / 2).tanh()


def carried(knots: Sequence[tuple[float, Motion]], time: float) -> Motion:
    """The motion at a time, from that at one other time or at two around it."""
    (first, first_fit), *others = (_moved(motion, knot, time) for knot, motion in knots)
    if not others:
        return Motion.of(first)
    (second, second_fit), share = others[0], (time - knots[0][0]) / (knots[1][0] - knots[0][0])
    # Where the two bring different layers, the one whose source really moves here wins, and else the nearer.
    apart = 1 - nearness(second[:, 2:4] - second[:, :2] - first[:, 2:4] + first[:, :2], 3)
    odds = 2 * (second_fit / first_fit).log() + apart * (second[:, -1:] - first[:, -1:])
    return Motion.of(torch.lerp(first, second, (odds + math.log(share / (1 - share))).sigmoid()))


def _moved(motion: Motion, knot: float, time: float) -> tuple[Tensor, Tensor]:
    """Each point goes along the parabola through its places in both frames. Also, how surely a point arrives."""
    to_start, to_end = motion.flows.split(2, 1)
    way = to_start * ((time - knot) * (time - 1) / knot) + to_end * ((time - knot) * time / (1 - knot))
    arrival = carry(way, way.new_ones(()), 100 * motion.layers[:, 2:].clamp(-5, 5).exp())
    way, planes = warp(torch.cat([way, *motion], 1), arrival / -FLOW_SCALE).split([2, 7 + MEMORY], 1)
    planes[:, :4] -= arrival.repeat(1, 2, 1, 1)
    return planes, nearness(way - arrival, 1)
