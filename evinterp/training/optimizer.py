"""Orthogonalised momentum (Muon, Jordan et al. 2024) for inner convolutions, Adam for the rest.

torch's own Muon takes only matrices, and orthogonalises in bfloat16, which many CPUs lack.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from evinterp.training.graphs import has_graphs

ADAPTER_RATE_SCALE = 35  # it starts from nothing, among stages that are only being adjusted
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def _orthogonalise(matrices: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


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
        groups, capturable = (
            [{"params": values} for values in outer.values()],
            has_graphs(next(network.parameters()).device),
        )
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.98), capturable=capturable)

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        alike = defaultdict[tuple[torch.Size, float], list[tuple[Tensor, Tensor]]](list)
        for value, momentum, rate_scale in zip(self._inner, self._momenta, self._rate_scales, strict=True):
            if value.grad is not None:
                alike[value.shape, rate_scale].append((value, value.grad.lerp(momentum.lerp_(value.grad, 0.07), 0.93)))
        for (shape, rate_scale), members in alike.items():
            updates = _orthogonalise(torch.stack([direction for _, direction in members]).flatten(2))
            # This scale gives the update the size that Adam's would have at the same rate.
            updates = updates.view(-1, *shape) * (rate * (rate_scale * 0.2 * max(updates.shape[1:]) ** 0.5))
            kept = 1 - rate * (rate_scale * 0.03)
            for (value, _), update in zip(members, updates, strict=True):
                value.mul_(kept).sub_(update)
        for group, rate_scale in zip(self._adam.param_groups, self._group_rate_scales, strict=True):
            group["lr"] = rate * rate_scale / 2
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        # The settings are those for this device, which need not be the one that saved the state.
        self._adam.load_state_dict(self._adam.state_dict() | {"state": state["adam"]["state"]})
