"""Draws any instant of a restored exposure from its fixed ones, so that a picture does not depend on the factor."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference.frame import Picture
from evinterp.models.deblurrer.restoration import draw_instant


class Layer(NamedTuple):
    """The colour or the alpha."""

    sharp: Tensor
    corrections: Tensor  # at the knots


class Instants(NamedTuple):
    trajectory: Tensor
    colour: Layer
    alpha: tuple[Layer, Tensor] | None  # and as it was recorded

    def draw(self, phase: float) -> Picture:
        """Beyond the exposure's ends, the frame there."""

        def drawn(layer: Layer) -> Tensor:
            return draw_instant(layer.sharp, self.trajectory, layer.corrections, min(max(phase, -0.5), 0.5)).clamp_(
                0, 1
            )

        return Picture(drawn(self.colour), settled(drawn(self.alpha[0]), self.alpha[1]) if self.alpha else None)


def settled(alpha: Tensor, recorded: Tensor) -> Tensor:
    """What was clear, or covered, for the whole exposure is so at every instant."""
    return torch.where((recorded == 0) | (recorded == 1), recorded, alpha)


def instant_share(phase: float) -> float:
    return 0.0
