"""Folders of images, as frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.media import Frames, all_alike, is_transparent
from evinterp.threads import on_host
from evinterp.timeline import DEFAULT_RATE
from evinterp.video.image_files import has_alpha_channel, read_image
from evinterp.video.names import natural_order
from evinterp.video.pool import THREADS

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm"}


def list_images(folder: Path) -> list[Path]:
    return natural_order(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)


def image_frames(path: Path, files: Sequence[Path], times_us: np.ndarray, alpha: bool = False) -> Frames | None:
    """None if there are no times."""
    if not len(times_us):
        return None
    load = partial(read_image, alpha=alpha)
    shape = load(files[0]).shape

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        return all_alike(path, on_host(load, files[start:stop], THREADS), start, shape)

    return Frames(path, (shape[0], shape[1]), times_us, read, has_alpha=alpha, files=files)


def open_folder(folder: Path) -> Frames:
    files = list_images(folder)
    alpha = any(on_host(_is_transparent, filter(has_alpha_channel, files), THREADS))
    if (frames := image_frames(folder, files, _assumed_times(len(files)), alpha)) is None:
        raise EvinterpError(f"{folder}: no images here; pass a video, or a folder of PNG, JPEG or TIFF files")
    return replace(frames, rate=DEFAULT_RATE, timed=False)


def untimed_frames(
    path: Path, size: tuple[int, int], count: int, read: Callable[[int, int], Iterator[np.ndarray]], alpha: bool
) -> Frames:
    return Frames(path, size, _assumed_times(count), read, rate=DEFAULT_RATE, timed=False, has_alpha=alpha)


def _assumed_times(count: int) -> np.ndarray:
    return np.rint(np.arange(count) * float(1e6 / DEFAULT_RATE)).astype(np.int64)


def _is_transparent(path: Path) -> bool:
    return is_transparent(read_image(path, alpha=True))
