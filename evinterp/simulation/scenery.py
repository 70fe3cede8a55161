"""What makes a setting hard to match: railings, markings on plain ground, and the blur of a fast pan."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.ops.imaging import pixel_grid
from evinterp.simulation.rng import Rng
from evinterp.simulation.sprites import streaked


def fence(rng: Rng, size: int) -> Tensor:
    """An opacity mask of evenly spaced bars within a band: crossed, or with rails and a post."""
    across, down = (pixel_grid(size, size, rng.device) - size / 2).split(1, 1)
    angle, spacing, width = rng.gauss(0, 0.2), rng.log_uniform(7, 50), rng.log_uniform(0.6, 3)
    x, y = across * math.cos(angle) + down * math.sin(angle), down * math.cos(angle) - across * math.sin(angle)
    x = x + (rng.gauss(0, 0.25) * x * x + rng.gauss(0, 0.15) * y * y) / size * rng.chance(0.5)  # perspective, a bow
    band = size * rng.uniform(0.15, 0.6) - (y - size * rng.uniform(-0.2, 0.2)).abs()
    parts = [width - (axis % spacing - spacing / 2).abs() for axis in (x, y)[: 1 + rng.chance(0.35)]]
    if rng.chance(0.6):
        parts.append(rng.uniform(2, 8) - band)
    if rng.chance(0.6):  # only this tells one bar from the next
        parts.append(width + rng.uniform(1, 6) - (x - size * rng.uniform(-0.45, 0.45)).abs())
    return (torch.minimum(torch.stack(parts).amax(0), band) + 0.5).clamp(0, 1)


def with_markings(rng: Rng, texture: Tensor) -> Tensor:
    """A few alike stripes, as on a road or a pitch."""
    size = texture.shape[-1]
    paint, angle = np.zeros((size, size), np.uint8), rng.uniform(0, 180)
    extent = rng.log_uniform(12, 120), rng.log_uniform(2, 26)
    for _ in range(rng.randint(2, 7)):
        corners = cv2.boxPoints(((rng.uniform(0, size), rng.uniform(0, size)), extent, angle + rng.gauss(0, 8)))
        cv2.fillPoly(paint, [corners.round().astype(np.int32)], 255, cv2.LINE_AA)
    opacity = torch.from_numpy(paint).to(rng.device) * (rng.uniform(0.25, 1) / 255)
    return torch.lerp(texture, rng.random() * (0.8 + 0.2 * rng.uniforms(1, 3, 1, 1)), opacity)


def panned(texture: Tensor, travel: complex) -> Tensor:
    """The texture as an exposure shows it, during which it moves by `travel` pixels."""
    blurred = streaked(texture[0].permute(1, 2, 0).cpu().numpy(), np.array([travel.real, travel.imag]))
    return torch.from_numpy(blurred).permute(2, 0, 1)[None].contiguous().to(texture.device)
