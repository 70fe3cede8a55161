"""Seeded randomness, for numbers and for tensors on a device."""

import math
import random

import torch
from torch import Tensor
from torch.nn import functional as F


class Rng(random.Random):
    def __new__(cls, seed: int, device: torch.device) -> "Rng":
        return super().__new__(cls)

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__(seed)
        self.device = device
        self._generator = torch.Generator(device).manual_seed(seed)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def normals(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def uniforms(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device)

    def indices(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self._generator, device=self.device)

    def field(self, channels: int, size: int, cells: int) -> Tensor:
        """Smooth noise of about unit size with `cells` bumps a side, [1, channels, size, size]."""
        return F.interpolate(self.normals(1, channels, cells, cells), (size, size), mode="bicubic")
