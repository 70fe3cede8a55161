"""Reads and writes single images, with their alpha."""

import struct
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from evinterp.errors import reading
from evinterp.media import from_opencv

_TIFF_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_EXTRA_SAMPLES_TAG, _PREMULTIPLIED, _STRAIGHT = 338, 1, 2


def read_image(path: Path, alpha: bool = False) -> np.ndarray:
    """In the layout that `Frames` gives. With `alpha`, an image that has none is made opaque RGBA."""
    stored = alpha and has_alpha_channel(path)
    with reading(path, cv2.error):
        flags = cv2.IMREAD_UNCHANGED if stored else cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if image is None:
            raise ValueError("not a readable image")
        colour = from_opencv(image)
        if not alpha:
            return colour
        top = np.iinfo(colour.dtype).max
        result = np.full((*image.shape[:2], 4), top, image.dtype)
        result[..., :3] = colour
        if image.ndim == 3 and image.shape[2] % 2 == 0:
            result[..., 3] = image[..., -1]
            if _comes_premultiplied(path, image):
                result[..., :3] = np.rint(colour * (np.float32(top) / result[..., 3:].clip(1))).clip(0, top)
        return result


def write_png(path: Path, image: np.ndarray) -> None:
    if image.shape[2] > 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGBA2BGRA if image.shape[2] == 4 else cv2.COLOR_RGB2BGR)
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def has_alpha_channel(path: Path) -> bool:
    """By the header alone, so that a folder without alpha need not be decoded to find that out."""
    with reading(path), path.open("rb") as file:
        head = file.read(32)
        if head.startswith(b"\x89PNG"):
            return head[25] in (4, 6) or _png_has_transparent_colour(file)
        if head[8:16] in (b"WEBPVP8X", b"WEBPVP8L"):
            return bool(head[20 if head[15:16] == b"X" else 24] & 0x10)
        return _tiff_extra_sample(file) is not None


def _png_has_transparent_colour(file: BinaryIO) -> bool:
    file.seek(8)
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind in (b"tRNS", b"IDAT"):
            return kind == b"tRNS"
        file.seek(length + 4, 1)


def _tiff_extra_sample(file: BinaryIO) -> int | None:
    """What a TIFF file says of its channel after the colours; None for any other file."""
    file.seek(0)
    if (order := _TIFF_ORDERS.get(file.read(4))) is None:
        return None
    file.seek(*struct.unpack(order + "I", file.read(4)))
    (count,) = struct.unpack(order + "H", file.read(2))
    tags = dict(struct.iter_unpack(order + "H6xH2x", file.read(12 * count)))
    return tags.get(_EXTRA_SAMPLES_TAG)


def _comes_premultiplied(path: Path, image: np.ndarray) -> bool:
    """TIFF may be stored so, and OpenCV makes it so at 8 bits."""
    with path.open("rb") as file:
        kind = _tiff_extra_sample(file)
    return kind == _PREMULTIPLIED or (kind == _STRAIGHT and image.dtype == np.uint8)
