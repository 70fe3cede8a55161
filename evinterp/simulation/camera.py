"""A frame camera: exposure, clipping, noise and compression."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import enlarge, halve, luma
from evinterp.simulation.rng import Rng


@dataclass(frozen=True)
class Camera:
    gamma: float  # light adds up as value ** gamma; 1 is how benchmarks average frames
    noise: float
    quantiser: float  # the step of block-transform compression; 0 for none

    @classmethod
    def draw(cls, rng: Rng) -> "Camera":
        return cls(
            gamma=rng.uniform(1.8, 2.4) if rng.chance(0.6) else 1.0,
            noise=rng.log_uniform(0.002, 0.02) * rng.chance(0.65),
            quantiser=rng.log_uniform(0.01, 0.06) * rng.chance(0.4),
        )

    def expose(self, instants: Tensor) -> Tensor:
        """The frame [..., 3, h, w] that gathers the light of `instants` [..., time, 3, h, w]."""
        if self.gamma == 1:
            return instants.clamp(max=1).mean(-4)
        light = instants.clamp(min=1e-4).log().mul_(self.gamma).exp_()
        return light.mean(-4).pow(1 / self.gamma).clamp(max=1)

    def develop(self, rng: Rng, frames: Tensor) -> Tensor:
        """Frames [count, 3, h, w] as a file would hold them."""
        if self.noise:
            frames = frames + rng.normals(len(frames), rng.choice([1, 3]), *frames.shape[2:]) * self.noise
        if self.quantiser:
            brightness = luma(frames)
            frames = _quantise_blocks(brightness, self.quantiser) + enlarge(halve(frames - brightness), 2)
        return (frames.clamp(0, 1) * 255).round() / 255


@lru_cache
def _cosine_basis(device: torch.device) -> Tensor:
    index = torch.arange(8, device=device)
    waves = F.normalize((index[:, None] * (index + 0.5) * math.pi / 8).cos())
    return torch.kron(waves, waves).view(64, 1, 8, 8)


def _quantise_blocks(image: Tensor, step: float) -> Tensor:
    basis = _cosine_basis(image.device)
    return F.conv_transpose2d((F.conv2d(image, basis, stride=8) / step).round() * step, basis, stride=8)
