"""Scores of frames against the truth, on the 0-255 scale that papers use."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

HIGHEST_PSNR = 60.0


def _levels(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) * np.float32(255 / np.iinfo(image.dtype).max)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Wang et al. 2004, with their 11-pixel Gaussian window, averaged over the channels."""

    def local(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5)

    mean_a, mean_b = local(a), local(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    brightness = (2 * product + (0.01 * 255) ** 2) / (squares + (0.01 * 255) ** 2)
    structure = (2 * (local(a * b) - product) + (0.03 * 255) ** 2) / (
        local(a * a + b * b) - squares + (0.03 * 255) ** 2
    )
    margin = 5 if min(a.shape[:2]) > 10 else 0
    return float((brightness * structure)[margin : len(a) - margin, margin : a.shape[1] - margin].mean())


class Scorer:
    """Takes a method's frames in order. Flicker is the error in the change from one frame to the next."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[float, float, float]] = {}
        self._flicker: list[float] = []
        self._last_error: np.ndarray | None = None

    def add(self, image: np.ndarray, truth: np.ndarray, scored: bool) -> float:
        """Returns the interpolation error. Frames that were given count towards flicker only."""
        ours, real = _levels(image), _levels(truth)
        error = ours - real
        if self._last_error is not None:
            self._flicker.append(_root_mean_square(error - self._last_error))
        self._last_error, size = error, _root_mean_square(error)
        if scored:
            psnr = min(20 * np.log10(255 / (size + 1e-9)), HIGHEST_PSNR)
            self._rows[len(self._flicker)] = psnr, ssim(ours, real), size
        return size

    def rows(self, first: int) -> list[dict[str, float]]:
        """For each scored frame; those added are numbered from `first`."""
        return [{"frame": first + index} | _named(row) for index, row in self._rows.items()]

    def means(self) -> dict[str, float]:
        return _named([*np.mean(list(self._rows.values()), 0), float(np.mean(self._flicker or [0]))])


def mean_scores(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Of frames or of takes."""
    return {name: round(float(np.mean([row[name] for row in rows])), 4) for name in rows[0] if name != "frame"}


def _named(values: Iterable[float]) -> dict[str, float]:
    return {
        name: round(float(value), 4) for name, value in zip(("psnr", "ssim", "ie", "flicker"), values, strict=False)
    }
