"""What a lens and lamps add to a layered scene: soft focus, and highlights far beyond white."""

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import LayeredScene
from evinterp.simulation.sprites import Sprite


def defocused(rng: Rng, images: list[Tensor]) -> list[Tensor]:
    """All through one random lens. Unlike motion blur, this is to be kept."""
    radius = rng.log_uniform(1.2, 10)
    offsets = np.arange(-int(1.5 * radius) - 1, int(1.5 * radius) + 2)
    distance = np.hypot(offsets[:, None], offsets)
    kernel = np.exp(-2 * (distance / radius) ** 2) if rng.chance(0.6) else (radius + 0.5 - distance).clip(0, 1)

    def through_lens(image: Tensor) -> Tensor:
        planes = [cv2.filter2D(plane, -1, kernel / kernel.sum()) for plane in image.flatten(0, 1).cpu().numpy()]
        return torch.from_numpy(np.stack(planes)).view_as(image).to(image.device)

    return list(map(through_lens, images))


def soften(rng: Rng, scene: LayeredScene) -> None:
    """Puts the backdrop, or everything, out of focus."""
    layers = [each for each in [scene.backdrop, *scene.layers * rng.chance(0.6)] if not isinstance(each, Sprite)]
    for layer, texture in zip(layers, defocused(rng, [each.texture for each in layers]), strict=True):
        layer.texture = texture


def add_highlights(rng: Rng, scene: LayeredScene) -> None:
    """Makes the backdrop's brightest parts brighter than white, or hangs lamps in it, perhaps at night."""
    texture = scene.backdrop.texture
    if rng.chance(0.5):
        brightness = texture.mean(1, keepdim=True)
        lit = ((brightness - brightness[..., ::4, ::4].quantile(rng.uniform(0.9, 0.995))) * 20).clamp(0, 1)
        scene.backdrop.texture = texture * (1 + lit * rng.log_uniform(0.2, 1.5))
    else:
        scene.backdrop.texture = texture * rng.log_uniform(0.3, 1.1) + _lamps(rng, texture.shape[-1])


def _lamps(rng: Rng, size: int) -> Tensor:
    lamps = np.zeros((size, size, 3), np.float32)
    for _ in range(rng.randint(3, 25)):
        warmth, power, radius = rng.gauss(0, 0.25), rng.log_uniform(0.6, 4), rng.log_uniform(1, 9)
        colour = [power * max(share, 0.1) for share in (1 + warmth, 1 + rng.gauss(0, 0.1), 1 - warmth)]
        axes = round(radius), round(radius * rng.log_uniform(0.4, 2.5))
        cv2.ellipse(lamps, (rng.randrange(size), rng.randrange(size)), axes, rng.uniform(0, 180), 0, 360, colour, -1)
    glowing = cv2.GaussianBlur(lamps, (0, 0), 0.7) + cv2.GaussianBlur(lamps, (0, 0), 3) * rng.uniform(0, 0.4)
    return torch.from_numpy(glowing).permute(2, 0, 1)[None].to(rng.device)
