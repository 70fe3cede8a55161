"""A hand-held camera's sway, which blurs each frame in another direction."""

import math

import torch
from torch import Tensor

from evinterp.ops.imaging import pixel_grid
from evinterp.simulation.motion import FIELD_SCALE, Motion
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import LayeredScene
from evinterp.simulation.sprites import Sprite


class Sway(Motion):
    """Two shifts and a roll, each the sum of a slow swing and a faint tremor. Hands swing 1 to 7 times a second."""

    def __init__(self, rng: Rng, size: int, speed: float) -> None:
        cells = size // FIELD_SCALE
        x, y = (pixel_grid(cells, cells, rng.device)[0] + 0.5) * (2 / cells) - 1 + rng.normals(2, 1, 1)
        one, roll = torch.ones_like(x), rng.log_uniform(0.01, 0.15)
        self._fields = torch.stack(
            [torch.stack(axes) for axes in ((one, 0 * one), (0 * one, one), (-y * roll, x * roll))]
        )
        swing, tremor = rng.log_uniform(0.2, 1.4), rng.log_uniform(1.5, 6)
        self._rates = x.new_tensor([[swing], [tremor]]) * (0.75 + 0.5 * rng.uniforms(2, 3))
        speeds = x.new_tensor([[speed], [speed * rng.log_uniform(0.005, 0.25)]]) * (0.5 + 0.7 * rng.uniforms(2, 3))
        self._reaches, self._phases = speeds / self._rates, rng.uniforms(2, 3) * 2 * math.pi

    def at(self, times: Tensor) -> Tensor:
        swings = ((times[:, None, None] - 0.5) * self._rates + self._phases).sin() - self._phases.sin()
        return torch.tensordot((swings * self._reaches).sum(1), self._fields, 1)


def add_sway(rng: Rng, scene: LayeredScene, speed: float) -> None:
    sway = Sway(rng, scene.size, speed)
    for layer in scene.backdrop, *scene.layers:
        if not isinstance(layer, Sprite):
            layer.motions.append(sway)
