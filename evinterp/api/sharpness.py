"""How fast a recording moves and how much that blurs it, to tell whether it can serve as sharp truth."""

from typing import NamedTuple

import cv2
import numpy as np

from evinterp.api.pictures import as_rgb
from evinterp.inference.jobs import Shutter
from evinterp.inference.networks import Networks
from evinterp.ops.matching import host_flow
from evinterp.recording.recording import Recording

PLACES, RUN = 3, 5  # how many stretches are looked at, and their frames
SMALLEST_SIDE = 16


class Motion(NamedTuple):
    speed_px: float  # from one frame to the next
    blur_px: float


def measure_motion(recording: Recording, networks: Networks) -> Motion:
    """The medians over a few stretches, so that one jolt does not speak for a clip."""
    count = len(recording.frames)
    if count < 2 or min(recording.frames.size) < SMALLEST_SIDE:
        return Motion(0, 0)
    run = min(RUN, count)
    firsts = np.linspace(0, count - run, min(PLACES, count // run)).round().astype(int).tolist()
    found = [_motion(recording.select(range(first, first + run)), networks) for first in firsts]
    return Motion(*np.median(found, 0).tolist())


def _motion(stretch: Recording, networks: Networks) -> Motion:
    middle = (len(stretch.frames) - 1) // 2
    speed = _speed(*stretch.frames.read(middle, middle + 2))
    length_us = Shutter().lengths(stretch, networks)[middle]
    return Motion(speed, speed * float(length_us / np.diff(stretch.frames.times_us)[middle]))


def _speed(start: np.ndarray, end: np.ndarray) -> float:
    """That of the fastest quarter of the picture's detail. Flow on plain areas is a guess, and blurs nothing."""
    first, second = (cv2.cvtColor(as_rgb(image), cv2.COLOR_RGB2GRAY) for image in (start, end))
    speeds = np.linalg.norm(host_flow(first, second), axis=2)
    small = cv2.resize(first, speeds.shape[::-1], interpolation=cv2.INTER_AREA)
    detail = np.abs(cv2.Laplacian(small, cv2.CV_32F))
    return float(np.percentile(speeds[detail >= np.median(detail)], 75))
