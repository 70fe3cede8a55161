"""Tries every orientation, scale, roll and shift at thumbnail size, for one offset at a time."""

from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry
from evinterp.alignment.signals import THUMBNAIL, EventGrid, FramePair, detail, scaling, shrunk
from evinterp.events.stream import EventStream

_CANVAS = 80
_UPRIGHT_BONUS = 1.15  # most rigs are upright, which settles scenes that look the same turned
_FIELD_RATIOS = np.geomspace(0.42, 2.4, 23)  # the frames' longer side over the sensor's
_ROLLS = np.radians([-4, 0, 4])
_ORIENTATIONS = [
    np.array(rows) * signs for rows in ([[1, 0], [0, 1]], [[0, 1], [1, 0]]) for signs in product((1, -1), repeat=2)
]


def _onto_canvas(linear: np.ndarray, size: tuple[int, ...], centre: float) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, :2], matrix[:2, 2] = linear, centre - linear @ (np.array(size[1::-1]) - 1) / 2
    return matrix


def _spectrum(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    canvas = cv2.warpAffine(image, matrix[:2], (_CANVAS, _CANVAS))
    return np.fft.rfft2(canvas / (np.linalg.norm(canvas) + np.float32(1e-9)))


def _evened(image: np.ndarray) -> np.ndarray:
    fine = detail(image, 0.55)
    energy = cv2.blur(fine * fine, (7, 7))
    return fine / np.sqrt(energy + energy.mean() + np.float32(1e-12))


class GeometrySearch:
    def __init__(self, stream: EventStream, frame_size: tuple[int, int]) -> None:
        self.grid, self.frame_size = EventGrid(stream, THUMBNAIL), frame_size
        self._turned = [_onto_canvas(linear, self.grid.size, _CANVAS / 2 - 0.5) for linear in _ORIENTATIONS]
        self._placed: list[np.ndarray] = []  # from frame pixels to the canvas, for each scale and roll
        self._pairs: dict[float, FramePair] = {}
        self._frame_spectra = lru_cache(12)(self._compute_frame_spectra)

    def _compute_frame_spectra(self, start_us: float) -> np.ndarray:
        change, spectra, self._placed = shrunk(self._pairs[start_us].change(), 5 * THUMBNAIL), [], []
        for ratio in _FIELD_RATIOS:
            small = _evened(cv2.resize(change, self._scaled(ratio), interpolation=cv2.INTER_AREA))
            to_small = scaling(small.shape[1] / self.frame_size[1], small.shape[0] / self.frame_size[0])
            for cos, sin in zip(np.cos(_ROLLS), np.sin(_ROLLS), strict=True):
                matrix = _onto_canvas(np.array([[cos, -sin], [sin, cos]]), small.shape, _CANVAS / 2 - 0.5)
                spectra.append(_spectrum(small, matrix))
                self._placed.append(matrix @ to_small)
        return np.conj(spectra)

    def _scaled(self, ratio: float) -> tuple[int, int]:
        scale = ratio * max(self.grid.size) / max(self.frame_size)
        return max(round(self.frame_size[1] * scale), 1), max(round(self.frame_size[0] * scale), 1)

    def best(self, clock: Clock, pairs: list[FramePair]) -> tuple[float, Geometry]:
        """The geometry under which these pairs match their events best, and a score to rank it by."""
        self._pairs.update({pair.start_us: pair for pair in pairs})
        frames = [self._frame_spectra(pair.start_us) for pair in pairs]
        sums = [_evened(self.grid.between(*clock.window(pair))) for pair in pairs]
        best = -1.0, Geometry()
        for turned in self._turned:
            product_sum = sum(spectra * _spectrum(image, turned) for spectra, image in zip(frames, sums, strict=True))
            match = np.fft.irfft2(product_sum, (_CANVAS, _CANVAS))
            place = np.unravel_index(np.abs(match).argmax(), match.shape)
            score = abs(float(match[place])) / len(pairs) ** 0.7 * (_UPRIGHT_BONUS if turned is self._turned[0] else 1)
            if score > best[0]:
                shift = np.eye(3)
                shift[:2, 2] = (np.array([place[2], place[1]]) + _CANVAS // 2) % _CANVAS - _CANVAS // 2
                to_sensor = np.linalg.inv(turned @ self.grid.from_sensor) @ shift @ self._placed[place[0]]
                best = score, Geometry(to_sensor, bool(match[place] < 0))
        return best
