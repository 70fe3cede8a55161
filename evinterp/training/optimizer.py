"""Orthogonalised momentum (Muon, Jordan et al. 2024) for inner convolutions, Adam for the rest.

torch's own Muon takes only matrices, and orthogonalises in bfloat16, which many CPUs lack.
"""

from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def _orthogonalise(matrix: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


class Optimizer:
    def __init__(self, network: nn.Module) -> None:
        named = dict(network.named_parameters())
        inner = {name for name, value in named.items() if value.ndim == 4 and "readout" not in name}
        self._inner = [value for name, value in named.items() if name in inner]
        self._momenta = [torch.zeros_like(value) for value in self._inner]
        self._adam = torch.optim.Adam([value for name, value in named.items() if name not in inner], betas=(0.9, 0.98))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for value, momentum in zip(self._inner, self._momenta, strict=True):
            if value.grad is not None:
                momentum.lerp_(value.grad, 0.07)
                update = _orthogonalise(value.grad.lerp(momentum, 0.93).flatten(1))
                # This scale gives the update the size that Adam's would have at the same rate.
                size = 0.2 * max(update.shape) ** 0.5
                value.mul_(1 - rate * 0.03).sub_(update.view(value.shape), alpha=rate * size)
        self._adam.param_groups[0]["lr"] = rate / 2
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state["adam"])
