"""A part of the picture, at another size, with the events following."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from evinterp.alignment.signals import scaling
from evinterp.errors import EvinterpError
from evinterp.media import LONGEST_SIDE, Frames
from evinterp.recording.recording import Recording
from evinterp.timeline import Number, parse_number

SMALLEST_SCALE, LARGEST_SCALE = 0.01, 4


@dataclass(frozen=True)
class Region:
    crop: tuple[int, ...] | None = None  # width, height, x and y, in upright frames
    scale: float = 1

    @classmethod
    def checked(cls, crop: str | None, scale: Number) -> "Region":
        match = re.fullmatch(r"([1-9]\d{0,5})x([1-9]\d{0,5})\+(\d{1,6})\+(\d{1,6})", str(crop), re.IGNORECASE)
        if crop is not None and not match:
            raise EvinterpError(f"--crop {crop}: give the size and the top left corner in pixels, as 640x360+100+50")
        factor = float(parse_number("--scale", scale, SMALLEST_SCALE, LARGEST_SCALE))
        return cls(tuple(map(int, match.groups())) if match else None, factor)

    def of(self, recording: Recording) -> Recording:
        """Alignment has seen the whole frames, so a calibration serves for any region."""
        if self == Region():
            return recording
        path, whole = recording.frames.path, recording.frames.size
        width, height, left, top = self.crop or (whole[1], whole[0], 0, 0)
        if left + width > whole[1] or top + height > whole[0]:
            raise EvinterpError(
                f"--crop {width}x{height}+{left}+{top}: reaches outside the {whole[1]}x{whole[0]} frames of {path}; "
                "move or shrink it"
            )
        size = self._scaled(height), self._scaled(width)
        if max(size) > LONGEST_SIDE:
            raise EvinterpError(f"--scale {self.scale:g}: makes a side of over {LONGEST_SIDE} pixels; lower it")

        def region(frames: Frames) -> Frames:
            def read(start: int, stop: int) -> Iterator[np.ndarray]:
                for image in frames.read(start, stop):
                    yield _resized(np.ascontiguousarray(image[top : top + height, left : left + width]), size)

            return replace(frames, size=size, read=read)

        to_whole = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]) @ scaling(width / size[1], height / size[0])
        geometry = replace(recording.geometry, to_sensor=recording.geometry.matrix @ to_whole)
        return replace(
            recording, frames=region(recording.frames), playback=region(recording.playback), geometry=geometry
        )

    def _scaled(self, side: int) -> int:
        """Even, which the usual pixel formats need."""
        return side if self.scale == 1 else 2 * max(round(side * self.scale / 2), 1)


def _resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == size:
        return image
    method = cv2.INTER_AREA if size[0] < len(image) else cv2.INTER_LINEAR
    if image.shape[2] < 4:
        return cv2.resize(image, size[::-1], interpolation=method).reshape(*size, -1)
    # Colours are weighted by alpha, since those under transparent pixels are arbitrary.
    weighted = image.astype(np.float32)
    weighted[..., :3] *= weighted[..., 3:]
    result: np.ndarray = cv2.resize(weighted, size[::-1], interpolation=method)
    result[..., :3] /= result[..., 3:].clip(1e-6)
    return np.rint(result).clip(0, np.iinfo(image.dtype).max).astype(image.dtype)
