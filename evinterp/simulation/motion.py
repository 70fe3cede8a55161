"""Random motion fields that are known at every time. Time is in frame periods."""

import math

import torch
from torch import Tensor

from evinterp.ops.imaging import pixel_grid
from evinterp.simulation.rng import Rng

FIELD_SCALE = 4  # fields are smooth, so they are held at a quarter of the scene's size


class Curves:
    """Random curves through 0 at time 0.5, of about unit speed: a drift, swings and perhaps a jolt.

    With `unrest` 0 they are straight.
    """

    def __init__(self, rng: Rng, count: int, unrest: float = 1) -> None:
        self.drift = rng.normals(count) * 0.7
        self.rate = torch.tensor([rng.log_uniform(0.3, 1.6), rng.log_uniform(1.5, 4), rng.log_uniform(4, 14)])
        self.rate = self.rate.to(rng.device)[:, None]
        shake = rng.log_uniform(0.03, 1.0)
        speeds = torch.tensor([rng.uniform(0.1, 0.9), 0.7 * shake, 0.5 * shake * rng.random()]) * unrest
        self.swing = rng.normals(3, count) * speeds.to(rng.device)[:, None] / self.rate
        self.phase = rng.uniforms(3, count) * 2 * math.pi
        self.jolt_time = rng.uniform(-0.5, 1.5)
        self.jolt = rng.normals(count) * rng.chance(0.15 * unrest)

    def _absolute(self, times: Tensor) -> Tensor:
        swings = (self.swing * (self.rate * times[:, None, None] + self.phase).sin()).sum(1)
        return self.drift * times[:, None] + swings + self.jolt * (times[:, None] - self.jolt_time).abs()

    def at(self, times: Tensor) -> Tensor:
        """[time, count]"""
        return self._absolute(times) - self._absolute(times.new_full((1,), 0.5))


class Motion:
    """Shifts, turns, zooms, perspective and elastic bends, each following its own trajectory."""

    def __init__(
        self, rng: Rng, size: int, speed: float, elasticity: float, unrest: float = 1, slant: float = 0
    ) -> None:
        """`unrest` is as for `Curves`. Sideways shifts are larger by `slant` at the bottom than in the middle."""
        cells = size // FIELD_SCALE
        x, y = (pixel_grid(cells, cells, rng.device)[0] + 0.5) * (2 / cells) - 1
        zero = torch.zeros_like(x)
        turning = rng.log_uniform(0.02, 0.6) * min(1, 25 / (speed + 1e-3))
        rigid = [(x, y), (-y, x), (y / 2, x / 2), (x * x / 3, x * y / 3), (x * y / 3, y * y / 3)]
        # Depth makes a shift larger in some parts than in others.
        depth = 1 + rng.field(1, cells, rng.randint(2, 4))[0, 0] * rng.log_uniform(0.01, 0.15) * min(
            1, 20 / (speed + 1e-3)
        )
        shifts = torch.stack([depth + slant * y, zero, zero, depth * rng.uniform(0.4, 1)]).unflatten(0, (2, 2))
        bumps = rng.randint(3, 7)
        bends = rng.field(4, cells, bumps).view(2, 2, cells, cells) * min(elasticity, 25 / bumps / (speed + 1e-3))
        self._fields = speed * torch.cat([shifts, turning * torch.stack([torch.stack(f) for f in rigid]), bends])
        self._curves = Curves(rng, len(self._fields), unrest)
        # Leaves, water and a video's own artefacts tremble by a fraction of a pixel, too fast to track.
        flutter = rng.log_uniform(0.05, 0.5) * rng.chance(0.3 * min(unrest, 1))
        self._flutter = rng.normals(6, 2, cells, cells) * (flutter / 2) if flutter else None
        self._flutter_rate, self._flutter_phase = rng.uniforms(6) * 20, rng.uniforms(6) * 2 * math.pi

    def at(self, times: Tensor) -> Tensor:
        """How far each point must look to find its texture, [time, 2, size / 4, size / 4]."""
        shift = torch.tensordot(self._curves.at(times), self._fields, 1)
        if self._flutter is not None:
            shift += torch.tensordot(
                (times[:, None] * self._flutter_rate + self._flutter_phase).sin(), self._flutter, 1
            )
        return shift
