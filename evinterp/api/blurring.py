"""Blurry frames made from sharp high-rate ones, for `eval` to restore."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError, temporary_folder_error
from evinterp.media import DisplayInfo, Frames
from evinterp.timeline import DEFAULT_RATE
from evinterp.video.reader import open_frames
from evinterp.video.writer import Destination

USUAL_SKIP = {"camera": 7, "mean": 6}  # by the kind of blur: 240 fps becomes 30; the papers average seven frames
USUAL_SHUTTER = 225  # five frames of eight, an odd number, so that a true frame lies at mid-exposure
GAMMA = 2.2
NOISE = 1.5 / 255  # a standard deviation, as in a well-lit phone video
CRF = 17  # about the bit rate that cameras record at


@dataclass(frozen=True)
class Blur:
    """Of every `step` sharp frames, the first `exposed` make one blurry frame."""

    step: int
    exposed: int
    like_a_camera: bool

    @classmethod
    def of(cls, kind: str, step: int, share: float | None) -> "Blur":
        """`share` is how much of the period the camera's shutter is open."""
        if kind == "mean":
            return cls(step, step, False)
        exposed = round(step * (USUAL_SHUTTER / 360 if share is None else share))
        if share is not None and not 2 <= exposed <= step:
            raise EvinterpError(
                f"--shutter or --exposure: lasts {exposed} of every {step} frames, and a blur takes from 2 to {step}; "
                "change it, or raise --skip"
            )
        return cls(step, max(exposed, 2), True)

    @property
    def degrees(self) -> float:
        return 360 * self.exposed / self.step

    @property
    def note(self) -> str:
        if not self.like_a_camera:
            return f"blur made as the exact mean of every {self.step} frames"
        return (
            f"blur made from {self.exposed} of every {self.step} frames ({self.degrees:.0f}° shutter), "
            "in linear light, with noise and compression"
        )

    def count(self, sharp: int) -> int:
        """How many blurry frames so many sharp ones make."""
        return (sharp - self.exposed) // self.step + 1

    def apply(self, sharp: Frames, scratch: Path) -> Frames:
        """The result may read from a file in `scratch`."""
        starts = np.arange(self.count(len(sharp))) * self.step
        firsts, lasts = sharp.times_us[starts], sharp.times_us[starts + self.exposed - 1]

        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            images = sharp.read(start * self.step, (stop - 1) * self.step + self.exposed)
            for index in range(start, stop):
                exposure = islice(images, self.exposed)
                yield _photographed(exposure, seed=index) if self.like_a_camera else _mean(exposure)
                for _ in islice(images, self.step - self.exposed):  # the shutter is closed
                    pass

        blurry = replace(sharp, times_us=firsts + (lasts - firsts) // 2, read=read, exposures_us=None, rate=None)
        return _compressed(blurry, scratch / "blurry.mkv") if self.like_a_camera else blurry


def _mean(images: Iterator[np.ndarray]) -> np.ndarray:
    first = next(images)
    total, count = first.astype(np.float32), 1
    for image in images:
        total += image
        count += 1
    mean: np.ndarray = np.rint(total / count).astype(first.dtype)
    return mean


def _photographed(images: Iterator[np.ndarray], seed: int) -> np.ndarray:
    """A sensor adds up light, not coded values, so bright things streak over dark ones."""
    first = next(images)
    top = np.iinfo(first.dtype).max
    light_of = np.linspace(0, 1, top + 1, dtype=np.float32) ** GAMMA
    light, count = light_of[first], 1
    for image in images:
        light += light_of[image]
        count += 1
    noise = np.random.default_rng(seed).standard_normal(first.shape, np.float32) * NOISE
    coded: np.ndarray = np.rint(((light / count) ** (1 / GAMMA) + noise).clip(0, 1) * top).astype(first.dtype)
    return coded


def _compressed(frames: Frames, path: Path) -> Frames:
    try:
        destination = Destination.plan(path, "", [], overwrite=True, crf=CRF)
        destination.write(frames.read(0, len(frames)), DEFAULT_RATE, DisplayInfo())
    except EvinterpError as error:
        if str(error).startswith(str(path)) and isinstance(error.__cause__, OSError):  # its remedy names --output
            raise temporary_folder_error(frames.path, error.__cause__) from error
        raise
    stored, grey = open_frames(path), next(frames.read(0, 1)).shape[2] == 1

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        """Grey is stored as colour, as in any video."""
        return (np.ascontiguousarray(image[..., :1]) if grey else image for image in stored.read(start, stop))

    return replace(frames, read=read)
