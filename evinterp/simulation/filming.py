"""Films a scene with the shutter open: motion blur of any length, then a phone's noise and compression."""

import math
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor

from evinterp.ops.blur import even_phases
from evinterp.ops.imaging import enlarge, length, luma, smooth, warp
from evinterp.simulation.camera import Camera
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import Scene

_FINEST_STEP = 1.5  # pixels; closer copies merge into a streak


class Take:
    """One exposure of a scene, around time `middle`, from at most `most_instants` pictures of it.

    With `ghosted`, it is the mean of exactly that many, as where frames of high-speed footage are averaged.
    """

    def __init__(
        self, rng: Rng, scene: Scene, middle: float, shutter: float, most_instants: int, ghosted: bool = False
    ) -> None:
        now = torch.full((1,), middle, device=rng.device)
        motion = None if ghosted else scene.motion(now, now + 0.05)
        self._chord = None if motion is None else motion.flows * (shutter / 0.05)
        self._length = 0 if self._chord is None else float(length(self._chord).max())
        count = most_instants if motion is None else min(math.ceil(self._length / _FINEST_STEP) | 1, most_instants)
        self.phases = even_phases(count, rng.device)
        self.instants = scene.render(middle + self.phases * shutter)

    def exposed(self, gamma: float) -> Tensor:
        """[1, 3, h, w]. Light adds up as value ** gamma, and is clipped only then; with gamma 1, before."""
        light = self.instants.clamp(max=1) if gamma == 1 else self.instants.clamp(min=1e-4).log_().mul_(gamma).exp_()
        light, copies = light.mean(0, keepdim=True), len(light)
        while self._chord is not None and self._length / copies > _FINEST_STEP:
            copies *= 3
            smear = enlarge(self._chord / copies, 4)
            light = (warp(light, smear) + warp(light, -smear) + light) / 3
        return light.pow(1 / gamma).clamp_(max=1)


@dataclass(frozen=True)
class Phone:
    """A camera whose noise may be coarse and follow the light, and whose codec may smooth its blocks' edges."""

    camera: Camera
    shot_noise: float
    quality: int  # of WebP, which is coded much as H.264's key frames are; 0 for none

    @classmethod
    def draw(cls, rng: Rng) -> "Phone":
        if rng.chance(0.3):
            return cls(Camera(gamma=1, noise=0, quantiser=0), 0, 0)
        gamma, kind = rng.uniform(1.8, 2.5) if rng.chance(0.85) else 1.0, rng.random()
        noise = rng.log_uniform(0.002, 0.016) * rng.chance(0.75)
        camera = Camera(gamma, noise, rng.log_uniform(0.01, 0.07) * (kind < 0.2))
        quality = 100 - round(rng.log_uniform(5, 45)) if kind > 0.45 else 0
        return cls(camera, rng.log_uniform(0.005, 0.04) * rng.chance(0.2), quality)

    def develop(self, rng: Rng, frames: Tensor) -> Tensor:
        if self.shot_noise:
            frames = frames + smooth(rng.normals(*frames.shape)) * (luma(frames) + 0.1).sqrt() * (1.5 * self.shot_noise)
        frames = self.camera.develop(rng, frames)
        return torch.stack([self._compressed(frame) for frame in frames]) if self.quality else frames

    def _compressed(self, frame: Tensor) -> Tensor:
        bgr = (frame.flip(0) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()
        decoded = cv2.imdecode(
            cv2.imencode(".webp", bgr, [cv2.IMWRITE_WEBP_QUALITY, self.quality])[1], cv2.IMREAD_COLOR
        )
        return torch.from_numpy(decoded).to(frame.device).permute(2, 0, 1).flip(0) / 255
