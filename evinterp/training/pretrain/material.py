"""The photos and footage that scenes are made from. Read with OpenCV, so that training needs no PyAV."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.errors import EvinterpError
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene, LayeredScene, Scene

HELD_OUT = 12  # one photo in this many, and this fraction of each clip's end, serve validation only
FOOTAGE_HEIGHTS = (240, 400)  # shrunk, ordinary footage moves as little per frame as high-speed footage
FOOTAGE_STEPS = 8
MOST_FOOTAGE_FRAMES = 600


@dataclass(frozen=True)
class Material:
    photos: list[Tensor]
    clips: list[Tensor]

    def scene(
        self, rng: Rng, size: int, footage_share: float, speeds: tuple[float, float], shimmer: float = 0
    ) -> Scene:
        if self.clips and rng.chance(footage_share):
            return FootageScene(rng, rng.choice(self.clips), size, FOOTAGE_STEPS)
        return LayeredScene(rng, self.photos, size, speeds, shimmer)

    def split(self) -> tuple["Material", "Material"]:
        """The part to train on and the part to validate on."""
        shortest = 4 * FOOTAGE_STEPS + 1
        clips = [(clip, max(shortest, len(clip) // HELD_OUT)) for clip in self.clips if len(clip) >= 2 * shortest]
        training = [photo for index, photo in enumerate(self.photos) if index % HELD_OUT]
        return (
            Material(training, [clip[:-held] for clip, held in clips]),
            Material(self.photos[::HELD_OUT], [clip[-held:] for clip, held in clips]),
        )


def load_material(photos: Path, footage: Path | None) -> Material:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = list(pool.map(cv2.imread, filter(cv2.haveImageReader, map(str, _files(photos)))))
        clips = list(chain.from_iterable(pool.map(_read_clip, _files(footage) if footage else [])))
    stills = [_to_tensor(image) for image in images if image is not None and min(image.shape[:2]) >= 32]
    if len(stills) < 2:
        raise EvinterpError(f"{photos}: fewer than two photos here; pass a folder of JPEG or PNG files")
    if footage and not clips:
        raise EvinterpError(f"{footage}: no videos here; pass a folder of video files, or leave --footage out")
    return Material(stills, clips)


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise EvinterpError(f"{folder}: no such folder; check the path")
    return sorted(path for path in folder.iterdir() if path.is_file())


def _to_tensor(bgr: np.ndarray) -> Tensor:
    return torch.from_numpy(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)


def _read_clip(path: Path) -> list[Tensor]:
    capture = cv2.VideoCapture(str(path))
    sizes: list[list[Tensor]] = [[] for _ in FOOTAGE_HEIGHTS]
    while len(sizes[0]) < MOST_FOOTAGE_FRAMES and (frame := capture.read()[1]) is not None:
        for frames, height in zip(sizes, FOOTAGE_HEIGHTS, strict=True):
            scale = height / min(frame.shape[:2])
            frames.append(_to_tensor(cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)))
    return [torch.stack(frames) for frames in sizes if frames]
