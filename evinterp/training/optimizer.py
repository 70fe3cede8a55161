"""Orthogonalised momentum (Muon, Jordan et al. 2024) for inner convolutions, Adam for the rest.

torch's own Muon takes only matrices, and orthogonalises in bfloat16, which many CPUs lack.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

ADAPTER_RATE_SCALE = 5  # it starts from nothing, among stages that are only being adjusted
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
        self._inner: list[Tensor] = []
        self._rate_scales: list[float] = []
        outer = defaultdict[float, list[Tensor]](list)
        for name, value in network.named_parameters():
            rate_scale = ADAPTER_RATE_SCALE if name.startswith("adapter") else 1
            if value.ndim == 4 and "readout" not in name:
                self._inner.append(value)
                self._rate_scales.append(rate_scale)
            else:
                outer[rate_scale].append(value)
        self._momenta = [torch.zeros_like(value) for value in self._inner]
        self._group_rate_scales = list(outer)
        self._adam = torch.optim.Adam([{"params": values} for values in outer.values()], betas=(0.9, 0.98))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for value, momentum, rate_scale in zip(self._inner, self._momenta, self._rate_scales, strict=True):
            if value.grad is not None:
                momentum.lerp_(value.grad, 0.07)
                update = _orthogonalise(value.grad.lerp(momentum, 0.93).flatten(1))
                # This scale gives the update the size that Adam's would have at the same rate.
                size = 0.2 * max(update.shape) ** 0.5
                value.mul_(1 - rate * rate_scale * 0.03).sub_(update.view(value.shape), alpha=rate * rate_scale * size)
        for group, rate_scale in zip(self._adam.param_groups, self._group_rate_scales, strict=True):
            group["lr"] = rate * rate_scale / 2
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state["adam"])
