"""Five blurry frames of a random scene, and their flows: what the deblurrer and the shutter reader learn from."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.blurred_flow import blurred_flow
from evinterp.ops.imaging import warp
from evinterp.ops.matching import flow_tensor, host_grey
from evinterp.simulation.filming import Phone, Take
from evinterp.simulation.optics import add_highlights, soften
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import LayeredScene, Scene, SubjectScene
from evinterp.simulation.sway import add_sway
from evinterp.training.pretrain.material import Material

FRAMES = 5
MIDDLE = 0.5  # a scene's time at the third frame's mid-exposure
_REACH = 26  # pixels


def layered_scene(rng: Rng, material: Material, size: int, sway_share: float, soft_share: float) -> Scene:
    """Everyday motion or, with a chance of `sway_share`, a camera that swings by up to tens of pixels a period."""
    scene: LayeredScene
    if rng.chance(sway_share):
        scene = LayeredScene(rng, material.photos, size, (1, rng.log_uniform(4, 40)), cut_outs=rng.chance(0.3))
        add_sway(rng, scene, rng.uniform(8, 70))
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
    exposed: Tensor  # the frames before noise and compression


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
    return Clip(list(phone.develop(rng, exposed).split(1)), takes, phone.camera.gamma, exposed)


def flow_between(rng: Rng, scene: Scene, clip: Clip, start: int, end: int, coarse: bool = False) -> Tensor:
    """DIS reaches further in a whole frame than in a small scene, so it is given a head start."""
    times = torch.tensor([[start], [end]], device=rng.device) + (MIDDLE - FRAMES // 2)
    motion, (first, second) = scene.motion(*times), (clip.frames[index] for index in (start, end))
    shift = first.new_zeros(1, 2, 1, 1)
    if motion is not None and rng.chance(0.95):
        usual = motion.flows.flatten(2).median(2).values[..., None, None]
        shift = (usual * (1 - _REACH / usual.norm().clamp(min=_REACH))).round()
        second = warp(second, shift.expand(1, 2, *second.shape[2:]))
    return flow_tensor(blurred_flow(host_grey(first), host_grey(second), coarse), rng.device) + shift
