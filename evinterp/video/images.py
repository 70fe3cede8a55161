"""Folders of images, as frames."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from evinterp.errors import EvinterpError, reading
from evinterp.media import Frames, stored_frames
from evinterp.timeline import DEFAULT_RATE

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm"}


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """2.png before 10.png, without hidden files."""

    def key(path: Path) -> list[int | str]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    return sorted((path for path in paths if not path.name.startswith(".")), key=key)


def list_images(folder: Path) -> list[Path]:
    return natural_order(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)


def _decode(path: Path) -> np.ndarray:
    with reading(path, cv2.error):
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        if image is None:
            raise ValueError("not a readable image")
    return image


def image_frames(path: Path, files: Sequence[Path], times_us: np.ndarray) -> Frames | None:
    frames = stored_frames(path, times_us, lambda index: _decode(files[index]))
    return replace(frames, files=files) if frames else None


def open_folder(folder: Path) -> Frames:
    files = list_images(folder)
    frames = image_frames(folder, files, np.rint(np.arange(len(files)) * float(1e6 / DEFAULT_RATE)).astype(np.int64))
    if frames is None:
        raise EvinterpError(f"{folder}: no images here; pass a video, or a folder of PNG, JPEG or TIFF files")
    return replace(frames, rate=DEFAULT_RATE, timed=False)


def write_png(path: Path, image: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())
