"""Scenes that can be drawn at any time: layers of photos with exact flow, or real footage."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import enlarge, luma, pixel_grid, resize, sample, shrink, smooth, smooth_widely
from evinterp.simulation.motion import FIELD_SCALE, Curves, Motion
from evinterp.simulation.rng import Rng
from evinterp.simulation.scenery import fence, panned, with_markings
from evinterp.simulation.sprites import Sprite
from evinterp.simulation.subjects import Cast

_LEAST_COVER = 0.35  # of a cell, for it to move with a layer; under a half, so that thin things keep their cells


class SceneMotion(NamedTuple):
    """At quarter size, for each of several starting times."""

    flows: Tensor
    order: Tensor  # which layer each cell shows at the start; 0 is the backdrop, and higher is nearer
    relative: Tensor  # the flows less the backdrop's


class Scene(Protocol):
    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        """RGB frames [time, 3, h, w] less `margin` pixels a side. 1 is white; highlights exceed it."""

    def motion(self, starts: Tensor, ends: Tensor) -> SceneMotion | None:
        """From each of some times to another, if it is known."""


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

    def render(self, times: Tensor, margin: int, channels: slice = slice(None)) -> Tensor:
        offsets = enlarge(_trim(self.displacement(times), margin // FIELD_SCALE), FIELD_SCALE)
        positions = offsets.add_(_trim(self.rest, margin))
        image = sample(self.texture[:, channels], positions, "reflection")
        if self.fade:
            image[:, -1:] *= ((times - self.fade[0]) * self.fade[1] + 0.5).clamp(0, 1).view(-1, 1, 1, 1)
        return image

    def draw(self, image: Tensor, times: Tensor, margin: int) -> None:
        drawn = self.render(times, margin)
        image.lerp_(drawn[:, :3], drawn[:, 3:])

    def opacity(self, times: Tensor, size: int) -> Tensor:
        return self.render(times, 0, slice(3, None))

    def flow(self, starts: Tensor, ends: Tensor, size: int) -> Tensor:
        """Finds, by fixed-point iteration, where each point's piece of texture is at the other times."""
        here, there = self.displacement(starts), self.displacement(ends)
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
    """A backdrop under a moving camera, and cut-outs with motions of their own."""

    def __init__(
        self,
        rng: Rng,
        photos: Sequence[Tensor],
        size: int,
        speeds: tuple[float, float],
        shimmer: float = 0,
        cut_outs: bool = True,
        unrest: float = 1,
        slant: float = 0,
    ) -> None:
        """`speeds` is the range that things move in, in pixels a period; `shimmer` is the chance of that.

        `unrest` and `slant` are as for `Motion`.
        """
        camera_speed = 0 if rng.chance(0.17) else rng.log_uniform(speeds[0], speeds[1] * 0.65)
        camera = Motion(rng, size, camera_speed, rng.log_uniform(0.003, 0.08), unrest, slant)
        self.size, self._camera = size, camera
        self.backdrop = _Layer(rng, _texture(rng, photos, size + 64), size, [camera], may_fade=False)
        self.layers: list[_Layer | Sprite] = []
        for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 2, 3]) or int(camera_speed == 0) if cut_outs else 0):
            colour = _texture(rng, photos, size)
            if rng.chance(0.2):
                colour = torch.lerp(colour, rng.uniform(0, 1.5) * (0.7 + 0.3 * rng.uniforms(1, 3, 1, 1)), 0.8)
            opacity = _shape(rng, size) * (rng.uniform(0.4, 1) if rng.chance(0.15) else 1)
            own = Motion(rng, size, rng.log_uniform(1.4, speeds[1] * 0.8), rng.log_uniform(0.02, 0.6), unrest)
            self.layers.append(_Layer(rng, torch.cat([colour, opacity], 1), size, [camera, own], may_fade=True))
        strength = rng.log_uniform(0.01, 0.15) if rng.chance(0.3) else 0
        self._light = strength * (1 + rng.field(1, size, rng.randint(2, 12)) * rng.random())
        self._light_curve = Curves(rng, 1) if strength else None
        self._shimmer = _Shimmer(rng, size) if shimmer and rng.chance(shimmer) else None
        self._sharpening = rng.uniform(0.3, 1.5) * rng.chance(0.35)

    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        image = self.backdrop.render(times, margin)
        for layer in self.layers:
            layer.draw(image, times, margin)
        if self._light_curve:
            image.mul_(1 + _trim(self._light, margin) * self._light_curve.at(times)[..., None, None])
        if self._shimmer:
            image = self._shimmer.add(image, times, margin)
        if self._sharpening:  # as most cameras do; it also leaves detail that no warp reproduces exactly
            image = torch.lerp(smooth(image), image, 1 + self._sharpening)
        return image.clamp_(min=0)

    def motion(self, starts: Tensor, ends: Tensor) -> SceneMotion:
        flows = behind = self.backdrop.flow(starts, ends, self.size)
        order, (distinct, rows) = torch.zeros_like(flows[:, :1]), starts.unique(return_inverse=True)
        for number, layer in enumerate(self.layers, 1):
            in_front = (shrink(layer.opacity(distinct, self.size), FIELD_SCALE) > _LEAST_COVER)[rows]
            flows = torch.where(in_front, layer.flow(starts, ends, self.size), flows)
            order.masked_fill_(in_front, number)
        return SceneMotion(flows, order, flows - behind)


class SubjectScene(LayeredScene):
    """Figures and small fast things before a backdrop, perhaps with a fence. Only an edited scene has overlays."""

    def __init__(self, rng: Rng, photos: Sequence[Tensor], size: int, fastest: float, edited: bool) -> None:
        travelling = rng.chance(0.3)  # the camera moves along with the subject, so that nearer ground passes faster
        speeds, slant = (10 if travelling else 1.5, fastest), travelling * rng.gauss(0.25, 0.25)
        unrest = rng.choice([0.3, 1]) if edited else 1
        super().__init__(rng, photos, size, speeds, cut_outs=rng.chance(0.25), unrest=unrest, slant=slant)
        self._sharpening = 0 if edited else self._sharpening  # it would reach across the edges of overlays
        ends = self._camera.at(torch.tensor([0.0, 1.0], device=rng.device))
        drift = -complex(*ends.diff(dim=0).mean((0, 2, 3)).tolist())

        def texture() -> np.ndarray:
            return _texture(rng, photos, 64)[0].permute(1, 2, 0).contiguous().cpu().numpy()

        # Without events, nothing could tell what happens between frames, so edited scenes move smoothly.
        cast = Cast(rng, size, texture, drift, erratic=not edited and rng.chance(0.85))
        if rng.chance(0.3):  # out of focus, or as plain as a sky
            soft = smooth_widely(self.backdrop.texture, rng.choice([2, 2, 4]))
            self.backdrop.texture = torch.lerp(soft, soft.mean((2, 3), keepdim=True), rng.choice([0, 0.8]))
            if rng.chance(0.5):
                self.backdrop.texture = with_markings(rng, self.backdrop.texture)
        if edited and rng.chance(0.35):
            self.backdrop.texture = panned(self.backdrop.texture, drift * rng.uniform(0.05, 0.3))
        if rng.chance(0.3):
            colour = torch.lerp(_texture(rng, photos, size), rng.uniforms(1, 1, 1, 1), 0.8)
            motions = [self._camera, Motion(rng, size, rng.log_uniform(0.3, fastest / 4) * rng.chance(0.5), 0.03)]
            self.layers.append(_Layer(rng, torch.cat([colour, fence(rng, size)], 1), size, motions, may_fade=False))
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2] if edited else [0, 0, 1, 1, 2])):
            self.layers += cast.figure(fastest)
        self.layers += [cast.projectile(fastest) for _ in range(rng.choice([0, 1, 1, 2, 3]) + (not edited))]
        self.layers += [
            make() for make, chance in ((cast.bars, 0.1), (cast.caption, 0.16)) if edited and rng.chance(chance)
        ]


class ReturningScene:
    """Another scene, played forwards and back within each period: a hop or a vibration, between equal frames."""

    def __init__(self, rng: Rng, scene: Scene) -> None:
        self.scene, self._reach, self._rate = scene, rng.log_uniform(0.08, 0.7), math.pi * rng.choice([1, 2, 2])

    def _times(self, times: Tensor) -> Tensor:
        return 0.4 + self._reach * (self._rate * times).sin()

    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        return self.scene.render(self._times(times), margin)

    def motion(self, starts: Tensor, ends: Tensor) -> SceneMotion | None:
        return self.scene.motion(self._times(starts), self._times(ends))


class FootageScene:
    """A clip (uint8, [frame, 3, h, w]) played so fast that `steps` of its frames fill one period.

    It has frames from time -1.5 to 2.5, and other times show the nearest. A shaking camera may be
    added, since small clips are often steady.
    """

    def __init__(self, rng: Rng, clip: Tensor, size: int, steps: int) -> None:
        self.steps, self.device = steps, rng.device
        side = min(size + 32, *clip.shape[2:])
        self.frames = busy_crop(rng, clip, 4 * steps + 1, side)
        self.direction = rng.choice([-1, 1])
        self.camera = Motion(rng, size, rng.log_uniform(0.5, 20) * rng.chance(0.6), 0.01)
        self.rest = pixel_grid(size, size, rng.device) + (side - size) // 2
        if rng.chance(0.5):
            self.rest = self.rest.transpose(2, 3).flip(rng.choice([2, 3]))

    def render(self, times: Tensor, margin: int = 0) -> Tensor:
        index = (((times - 0.5) * self.direction + 2) * self.steps).round().long().clamp(0, len(self.frames) - 1)
        positions = _trim(enlarge(self.camera.at(times), FIELD_SCALE) + self.rest, margin)
        return sample(self.frames[index.cpu()].to(self.device) / 255, positions, "reflection")

    def motion(self, starts: Tensor, ends: Tensor) -> None:
        return None


def busy_crop(rng: Rng, clip: Tensor, count: int, side: int) -> Tensor:
    """`count` frames of a clip, `side` pixels square, from the best of several places: where most moves."""

    def crop() -> Tensor:
        first, (top, left) = rng.randint(0, len(clip) - count), (rng.randint(0, n - side) for n in clip.shape[2:])
        return clip[first : first + count, :, top : top + side, left : left + side]

    def activity(frames: Tensor) -> float:
        middle = frames[:, 1, side // 6 : -side // 6 : 4, side // 6 : -side // 6 : 4]
        return float((middle[count * 3 // 8].float() - middle[count * 5 // 8]).square().mean())

    return max((crop() for _ in range(5)), key=activity)
