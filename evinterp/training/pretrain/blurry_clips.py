"""Five blurry frames of a random scene, and their flows: what the deblurrer and the shutter reader learn from."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.imaging import pixel_grid, warp
from evinterp.ops.matching import dense_flow
from evinterp.simulation.filming import Phone, Take
from evinterp.simulation.optics import add_highlights, soften
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import LayeredScene, Scene, SubjectScene
from evinterp.training.pretrain.material import Material

FRAMES = 5
MIDDLE = 0.5  # a scene's time at the third frame's mid-exposure
_EASY_SHIFT = 12  # pixels


def layered_scene(rng: Rng, material: Material, size: int, heavy_share: float, soft_share: float) -> Scene:
    """Everyday motion or, with a chance of `heavy_share`, a camera that swings by tens of pixels a period."""
    scene: LayeredScene
    if rng.chance(heavy_share):
        unrest = rng.uniform(0.3, 1)
        scene = LayeredScene(rng, material.photos, size, (35, 105), cut_outs=rng.chance(0.25), unrest=unrest)
    elif rng.chance(0.15):
        scene = SubjectScene(rng, material.photos, size, 36, edited=rng.chance(0.5))
    else:
        scene = LayeredScene(rng, material.photos, size, (7, 48), shimmer=0.3, cut_outs=rng.chance(0.8))
    if rng.chance(0.35):
        add_highlights(rng, scene)
    if rng.chance(soft_share):
        soften(rng, scene)
    return scene


def draw_shutters(rng: Rng, usual: float) -> list[float]:
    """Mostly one for all frames. Automatic exposure ramps it, or steps to another."""
    if rng.chance(0.75):
        return [usual] * FRAMES
    if rng.chance(0.6):
        slope = rng.gauss(0, 0.15)
        return [min(max(usual + slope * (index - FRAMES // 2), 0), 1) for index in range(FRAMES)]
    other, first = rng.random() * rng.chance(0.7), rng.randint(3, FRAMES - 1)
    return ([usual] * first + [other] * (FRAMES - first))[:: rng.choice([-1, 1])]


class Clip(NamedTuple):
    frames: list[Tensor]
    takes: list[Take]
    gamma: float


def film_clip(rng: Rng, scene: Scene, shutters: list[float], instants: list[int], ghosted: bool) -> Clip:
    """Each frame is made from at most its number of `instants`."""
    phone = Phone.draw(rng)
    takes = [
        Take(rng, scene, MIDDLE + index - FRAMES // 2, shutter, count, ghosted)
        for index, (shutter, count) in enumerate(zip(shutters, instants, strict=True))
    ]
    exposed = torch.cat([take.exposed(phone.camera.gamma) for take in takes])
    if rng.chance(0.15):  # the light flickers, or the camera changes its gain
        gains = 1 + rng.normals(FRAMES, 1, 1, 1) * rng.log_uniform(0.005, 0.05)
        gains[FRAMES // 2] = 1
        exposed = exposed * gains
    return Clip(list(phone.develop(rng, exposed).split(1)), takes, phone.camera.gamma)


def flow_between(rng: Rng, scene: Scene, clip: Clip, start: int, end: int, coarse: bool = False) -> Tensor:
    """DIS reaches further in a whole frame than in a small scene, so it is given a head start."""
    times = torch.tensor([[start], [end]], device=rng.device) + (MIDDLE - FRAMES // 2)
    motion, image = scene.motion(*times), clip.frames[end]
    shift = None if motion is None else motion.flows.flatten(2).median(2).values[..., None, None]
    if shift is None or shift.norm() < _EASY_SHIFT or rng.chance(0.05):
        return dense_flow(clip.frames[start], image, coarse)
    shift = (shift + rng.normals(1, 2, 1, 1) * 2).round()
    moved = warp(image, shift + torch.zeros_like(pixel_grid(*image.shape[2:], image.device)))
    return dense_flow(clip.frames[start], moved, coarse) + shift
