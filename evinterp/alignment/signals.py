"""What is compared: changes between frames, and sums of events, in memory that does not grow with length."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from evinterp.events.hot_pixels import nearest_pixels
from evinterp.events.stream import EventStream
from evinterp.media import Frames

THUMBNAIL = 48  # pixels along the longer side
WORKING_SIZE = 480
KEPT_PAIRS = 128
LOOKAHEAD = 5  # frame periods
_LOG = np.log(np.arange(256, dtype=np.float32) / 255 + 0.05)


def scaling(x: float, y: float) -> np.ndarray:
    """The homography between the pixel coordinates of an image and of a resized copy."""
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def shrunk(image: np.ndarray, longer_side: float) -> np.ndarray:
    scale = min(longer_side / max(image.shape[:2]), 1)
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    while image.shape[1] >= 4 * size[0] and not (image.shape[0] % 2 or image.shape[1] % 2):  # halving is the quick case
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def small_grey(image: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image[..., 0]
    return shrunk(grey if grey.dtype == np.uint8 else (grey // 256).astype(np.uint8), WORKING_SIZE)


@dataclass(frozen=True)
class FramePair:
    """Two neighbouring frames, small and grey. Times are on the video's clock."""

    start_us: float
    end_us: float
    first: np.ndarray
    second: np.ndarray
    activity: float = 0.0

    def change(self) -> np.ndarray:
        return cv2.LUT(self.second, _LOG) - cv2.LUT(self.first, _LOG)


class VideoSignal:
    """Every pair's activity, and the busiest pair from each of some stretches of the video."""

    def __init__(self, frames: Frames, times_us: np.ndarray) -> None:
        self.size, self.times_us = frames.size, times_us
        self.period_us = float(np.median(np.diff(times_us)))
        self.activity = np.zeros(len(frames) - 1)
        kept: dict[int, FramePair] = {}
        previous = None
        for index, image in enumerate(frames.read(0, len(frames)), -1):
            grey = small_grey(image)
            thumbnail = shrunk(cv2.LUT(grey, _LOG), THUMBNAIL)
            if previous is not None:
                change = thumbnail - previous[1]
                self.activity[index] = activity = float(np.abs(change - change.mean()).mean())
                slot = index * KEPT_PAIRS // len(self.activity)
                if slot not in kept or activity > kept[slot].activity:
                    kept[slot] = FramePair(
                        float(times_us[index]), float(times_us[index + 1]), previous[0], grey, activity
                    )
            previous = grey, thumbnail
        self.pairs = list(kept.values())


class EventGrid:
    """Sums events over square cells of the sensor, about `longer_side` of them across."""

    def __init__(self, stream: EventStream, longer_side: int) -> None:
        self.stream, facts = stream, stream.facts
        self.cell = max(math.ceil(max(facts.size) / longer_side), math.ceil(1.5 * (facts.pitch or 0)))
        self.size = math.ceil(facts.size[0] / self.cell), math.ceil(facts.size[1] / self.cell)
        self.from_sensor = scaling(1 / self.cell, 1 / self.cell)

    def sums(self, edges_us: np.ndarray, lookahead_us: float = 0) -> np.ndarray:
        """Signed sums [bin, height, width] between successive edges.

        When brightness turns, a pixel does not report crossing its last level again, so plain sums
        run late. With `lookahead_us`, the last event before each turn is left out as well, which makes
        the sums the same forwards and backwards in time. Bins must then be short.
        """
        edges = np.rint(np.concatenate([edges_us, edges_us[-1:] + lookahead_us])).astype(np.int64)
        total, (height, width) = (
            np.zeros((len(edges) - 1, self.size[0] * self.size[1]), np.float32),
            self.stream.facts.size,
        )
        next_sign, last_event = np.zeros(height * width, np.float32), np.zeros(height * width, np.int32)
        for block in self.stream.between(edges[0], edges[-1], backwards=True):
            bounds = np.searchsorted(block.t, edges)
            for row in np.flatnonzero(np.diff(bounds))[::-1]:
                events = block[bounds[row] : bounds[row + 1]]
                weights = signs = events.p * np.float32(2) - 1
                if lookahead_us:
                    pixels = nearest_pixels(events, width)
                    if row < len(total) - 1:
                        order = np.arange(len(events), dtype=np.int32)
                        last_event[pixels] = order
                        weights = np.where(last_event[pixels] == order, (signs + next_sign[pixels]) / 2, signs)
                    next_sign[pixels[::-1]] = signs[::-1]
                if row < len(total) - 1:
                    x, y = (
                        (axis + 0.5).astype(np.int16) if axis.dtype.kind == "f" else axis
                        for axis in (events.x, events.y)
                    )
                    np.add.at(total[row], (y // self.cell).astype(np.intp) * self.size[1] + x // self.cell, weights)
        return total[:-1].reshape(-1, *self.size)

    def between(self, start_us: float, end_us: float, precise: bool = False) -> np.ndarray:
        return self.sums(
            np.linspace(start_us, end_us, 9 if precise else 2), precise * LOOKAHEAD * (end_us - start_us)
        ).sum(0)

    def activity(self, period_us: float) -> np.ndarray:
        """The activity in windows a period long, starting every half period from the first event."""
        first, last = self.stream.facts.span_us
        count, found = max(math.ceil((last - first) / period_us * 2) - 1, 1), []
        for start in range(0, count, 512):
            halves = self.sums(first + np.arange(start, min(start + 512, count) + 2) * period_us / 2)
            windows = halves[1:] + halves[:-1]
            found.append(np.abs(windows - windows.mean((1, 2), keepdims=True)).mean((1, 2)))
        return np.concatenate(found)


def detail(image: np.ndarray, blur: float = 0.8) -> np.ndarray:
    """Band-passed and softly limited, so that flicker, noise and a few strong edges do not decide a match."""
    fine = cv2.GaussianBlur(image, (0, 0), blur)
    fine = fine - cv2.blur(fine, (round(12 * blur) | 1,) * 2)
    limit = 3 * float(np.sqrt(np.square(fine).mean())) + 1e-9
    return np.tanh(fine / limit) * np.float32(limit)
