"""What the benchmark's camera sees: a function from a time in frame periods to an 8-bit RGB picture."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from evinterp.alignment.geometry import pixel_centres
from evinterp.ops.matching import host_flow
from evinterp.video.reader import open_frames
from tests.rigs import World

GENERATED = "still", "moving"


def open_scene(name, size, frames):
    """`name` is a video's path, or a generated wall with a disc in front of a `still` or a `moving` camera."""
    if name not in GENERATED:
        return Footage(Path(name), size, frames).at
    world = World(7, size, speed=2)
    if name == "still":
        world.swings[:3] = 0
    return world.at


class Footage:
    """A video's first frames, cropped and scaled to fill `size`. Between them it follows the flow."""

    def __init__(self, path, size, frames):
        video = open_frames(path).without_alpha()
        if len(video) < frames:
            raise SystemExit(f"{path}: has {len(video)} frames, not {frames}; lower --frames")
        self._images = [_filling(image, size) for image in video.read(0, frames)]
        self._flow = lru_cache(2)(self._find_flow)

    def at(self, time):
        index, phase = int(time), time % 1
        if not phase:
            return self._images[index]
        start, end = self._moved(index, index + 1, phase), self._moved(index + 1, index, 1 - phase)
        return cv2.addWeighted(start, 1 - phase, end, phase, 0)

    def _moved(self, index, towards, share):
        image = self._images[index]
        places = (pixel_centres(image.shape[:2]) - share * self._flow(index, towards)).astype(np.float32)
        return cv2.remap(image, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def _find_flow(self, index, towards):
        start, end = (cv2.cvtColor(self._images[each], cv2.COLOR_RGB2GRAY) for each in (index, towards))
        return cv2.resize(host_flow(start, end, coarse=True), start.shape[::-1])


def _filling(image, size):
    image = (image >> 8 * image.itemsize - 8).astype(np.uint8).repeat(3 // image.shape[2], 2)
    scale = max(np.divide(size, image.shape[:2]))
    height, width = np.rint(np.divide(size, scale)).astype(int)
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    part = image[top : top + height, left : left + width]
    return cv2.resize(part, size[::-1], interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
