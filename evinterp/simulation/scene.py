"""Scenes that can be drawn at any time: layers of photos with exact flow, or real footage."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import enlarge, luma, pixel_grid, resize, sample, shrink, smooth
from evinterp.simulation.motion import FIELD_SCALE, Curves, Motion
from evinterp.simulation.rng import Rng


class Scene(Protocol):
    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        """RGB frames [time, 3, h, w] less `margin` pixels a side. 1 is white; highlights exceed it."""

    def flow(self, start: float, ends: Tensor) -> Tensor | None:
        """Quarter-size flows [end, 2, h, w] from one time to others, if they are known."""


def _trim(image: Tensor, margin: int) -> Tensor:
    return image[..., margin : image.shape[-2] - margin, margin : image.shape[-1] - margin]


def _texture(rng: Rng, photos: Sequence[Tensor], size: int) -> Tensor:
    """A random part of a photo (uint8, [3, h, w]), rescaled and recoloured."""
    photo = rng.choice(photos)
    side = min(round(size * rng.log_uniform(0.7, 2.2)), *photo.shape[1:])
    top, left = (rng.randint(0, extent - side) for extent in photo.shape[1:])
    image = resize(photo[None, :, top : top + side, left : left + side].to(rng.device) / 255, (size, size))
    if rng.chance(0.5):
        image = image.transpose(2, 3).flip(rng.choice([1, 2, 3]))
    if rng.chance(0.2):
        image = smooth(image)
    elif rng.chance(0.4):  # makes up for the softening of bilinear sampling
        image = torch.lerp(smooth(image), image, 1.7)
    image = torch.lerp(luma(image), image, rng.uniform(0.3, 1.1)) * rng.uniform(0.6, 1.3)
    if rng.chance(0.2):  # highlights that a camera clips and an event sensor still sees
        image = image + (image - 0.7).clamp(min=0) * rng.uniform(0, 3)
    return image.clamp(min=0).contiguous()


def _shape(rng: Rng, size: int) -> Tensor:
    """An opacity mask: blobs, a straight-edged solid, thin strands or spray."""
    kind = rng.random()
    outline = rng.field(1, size, rng.randint(3, 7)) + rng.field(1, size, rng.randint(10, 30)) * rng.uniform(0, 0.25)
    if kind < 0.45:
        mask = (outline - rng.uniform(0.2, 0.9)) * 25
    elif kind < 0.7:
        centre = size * (0.3 + 0.4 * rng.uniforms(1, 2, 1, 1))
        sides = torch.einsum(
            "kc,bchw->bkhw", F.normalize(rng.normals(5, 2)), pixel_grid(size, size, rng.device) - centre
        )
        mask = (size * (0.02 + 0.2 * rng.uniforms(1, 5, 1, 1)) - sides).amin(1, keepdim=True)
    elif kind < 0.82:
        mask = (rng.log_uniform(0.03, 0.2) - outline.abs()) * 25
    else:
        mask = (
            rng.field(1, size, rng.randint(size // 12, size // 3)) + outline.clamp(max=0.7) - rng.uniform(1, 1.8)
        ) * 3
    mask = (mask + 0.5).clamp(0, 1)
    return smooth(smooth(mask)) if rng.chance(0.3) else mask


class _Layer:
    def __init__(self, rng: Rng, texture: Tensor, size: int, motions: list[Motion], may_fade: bool) -> None:
        self.texture, self.motions = texture, motions
        angle = rng.gauss(0, 0.06)
        turn = torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]).to(rng.device)
        centred = pixel_grid(size, size, rng.device) - size / 2
        self.rest = torch.einsum("ij,bjhw->bihw", turn, centred) + texture.shape[-1] / 2 + rng.random()
        fades = may_fade and rng.chance(0.15)
        self.fade = (rng.uniform(0, 1), rng.choice([-1, 1]) * rng.log_uniform(2, 20)) if fades else None

    def displacement(self, times: Tensor) -> Tensor:
        return torch.stack([motion.at(times) for motion in self.motions]).sum(0)

    def render(self, times: Tensor, margin: int) -> Tensor:
        offsets = enlarge(_trim(self.displacement(times), margin // FIELD_SCALE), FIELD_SCALE)
        positions = offsets.add_(_trim(self.rest, margin))
        image = sample(self.texture.expand(len(times), -1, -1, -1), positions, "reflection")
        if self.fade:
            image[:, 3:] *= ((times - self.fade[0]) * self.fade[1] + 0.5).clamp(0, 1).view(-1, 1, 1, 1)
        return image

    def flow(self, start: Tensor, ends: Tensor) -> Tensor:
        """Finds, by fixed-point iteration, where each point's piece of texture is at the other times."""
        here, there = self.displacement(start), self.displacement(ends)
        grid = pixel_grid(*here.shape[-2:], here.device)
        flow = here - there
        for _ in range(4):
            flow = here - sample(there, grid + flow / FIELD_SCALE)
        return flow


class _Shimmer:
    """Fine detail that changes too fast for any warp to predict, as in leaves, water and compressed video."""

    def __init__(self, rng: Rng, size: int) -> None:
        self._fields = rng.field(6, size, round(size * rng.uniform(0.5, 1)))[0] * rng.log_uniform(0.1, 0.45)
        self._rates, self._phases = rng.uniforms(6) * 40, rng.uniforms(6) * 2 * math.pi

    def add(self, image: Tensor, times: Tensor, margin: int) -> Tensor:
        noise = torch.tensordot((times[:, None] * self._rates + self._phases).sin(), _trim(self._fields, margin), 1)
        brightness = luma(image)
        return image.addcmul_(noise[:, None], smooth((brightness - smooth(brightness)).abs()) + 0.002)


class LayeredScene:
    """A backdrop and up to three cut-outs, each with its own motion, under a moving camera."""

    def __init__(
        self, rng: Rng, photos: Sequence[Tensor], size: int, speeds: tuple[float, float], shimmer: float = 0
    ) -> None:
        """`speeds` is the range that things move in, in pixels a period; `shimmer` is the chance of that."""
        camera_speed = 0 if rng.chance(0.17) else rng.log_uniform(speeds[0], speeds[1] * 0.65)
        camera = Motion(rng, size, camera_speed, rng.log_uniform(0.003, 0.08))
        self.layers = [_Layer(rng, _texture(rng, photos, size + 64), size, [camera], may_fade=False)]
        for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 2, 3]) or int(camera_speed == 0)):
            colour = _texture(rng, photos, size)
            if rng.chance(0.2):
                colour = torch.lerp(colour, rng.uniform(0, 1.5) * (0.7 + 0.3 * rng.uniforms(1, 3, 1, 1)), 0.8)
            opacity = _shape(rng, size) * (rng.uniform(0.4, 1) if rng.chance(0.15) else 1)
            own = Motion(rng, size, rng.log_uniform(1.4, speeds[1] * 0.8), rng.log_uniform(0.02, 0.6))
            self.layers.append(_Layer(rng, torch.cat([colour, opacity], 1), size, [camera, own], may_fade=True))
        strength = rng.log_uniform(0.01, 0.15) if rng.chance(0.3) else 0
        self._light = strength * (1 + rng.field(1, size, rng.randint(2, 12)) * rng.random())
        self._light_curve = Curves(rng, 1) if strength else None
        self._shimmer = _Shimmer(rng, size) if shimmer and rng.chance(shimmer) else None
        self._sharpening = rng.uniform(0.3, 1.5) * rng.chance(0.35)

    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        image = self.layers[0].render(times, margin)
        for layer in self.layers[1:]:
            drawn = layer.render(times, margin)
            image.lerp_(drawn[:, :3], drawn[:, 3:])
        if self._light_curve:
            image.mul_(1 + _trim(self._light, margin) * self._light_curve.at(times)[..., None, None])
        if self._shimmer:
            image = self._shimmer.add(image, times, margin)
        if self._sharpening:  # as most cameras do; it also leaves detail that no warp reproduces exactly
            image = torch.lerp(smooth(image), image, 1 + self._sharpening)
        return image.clamp_(min=0)

    def flow(self, start: float, ends: Tensor) -> Tensor:
        time = ends.new_full((1,), start)
        flow = self.layers[0].flow(time, ends)
        for layer in self.layers[1:]:
            in_front = shrink(layer.render(time, 0)[:, 3:], FIELD_SCALE) > 0.4
            flow = torch.where(in_front, layer.flow(time, ends), flow)
        return flow


class FootageScene:
    """A clip (uint8, [frame, 3, h, w]) played so fast that `steps` of its frames fill one period.

    It has frames from time -1.5 to 2.5, and other times show the nearest. A shaking camera may be
    added, since small clips are often steady.
    """

    def __init__(self, rng: Rng, clip: Tensor, size: int, steps: int) -> None:
        self.steps, self.device = steps, rng.device
        first = rng.randint(0, len(clip) - 4 * steps - 1)
        clip = clip[first : first + 4 * steps + 1]
        side = min(size + 32, *clip.shape[2:])
        corners = [tuple(rng.randint(0, extent - side) for extent in clip.shape[2:]) for _ in range(3)]
        crops = [clip[..., top : top + side, left : left + side] for top, left in corners]
        self.frames = max(crops, key=lambda crop: _activity(crop[3 * steps // 2], crop[5 * steps // 2]))
        self.direction = rng.choice([-1, 1])
        self.camera = Motion(rng, size, rng.log_uniform(0.5, 20) * rng.chance(0.6), 0.01)
        self.rest = pixel_grid(size, size, rng.device) + (side - size) // 2
        if rng.chance(0.5):
            self.rest = self.rest.transpose(2, 3).flip(rng.choice([2, 3]))

    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        index = (((times - 0.5) * self.direction + 2) * self.steps).round().long().clamp(0, len(self.frames) - 1)
        positions = _trim(enlarge(self.camera.at(times), FIELD_SCALE) + self.rest, margin)
        return sample(self.frames[index.cpu()].to(self.device) / 255, positions, "reflection")

    def flow(self, start: float, ends: Tensor) -> None:
        return None


def _activity(first: Tensor, second: Tensor) -> float:
    return float((first[1, ::4, ::4].float() - second[1, ::4, ::4]).abs().mean())
