"""Tells a scene cut from motion. It works on host arrays, beside the flow estimator."""

import cv2
import numpy as np

from evinterp.ops.matching import FLOW_SCALE

_SIDE = 160  # pictures are judged at about this size
_BAR_LEVELS = 3  # the most that a codec makes a bar vary
_LEAST_DIFFERENCE = 0.25  # frames more alike than this may be blended without harm; unrelated ones differ by about 1
_CHANCE_LIKENESS = 0.42  # flow can make unrelated pictures agree up to about 0.37
_CHANCE_OVERLAP = 5.3  # the best of some ten thousand wrong shifts stands out by 3 to 4.6


def is_cut(start: np.ndarray, end: np.ndarray, forward: np.ndarray, backward: np.ndarray) -> bool:
    """For 8-bit grey frames and the flows between them. The quickest test comes first, and clears most pairs."""
    first, second = (
        cv2.resize(image, forward.shape[1::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
        for image in (start, end)
    )
    inside = _inside_bars(first, second)
    return (
        _difference(first[inside], second[inside]) > _LEAST_DIFFERENCE
        and _likeness(first, second, forward, backward, inside) < _CHANCE_LIKENESS
        and _overlap(first[inside], second[inside]) < _CHANCE_OVERLAP
    )


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """Against the frames' contrast."""
    contrast = np.sqrt((first.var() + second.var()) / 2) + 2
    return float(np.abs(cv2.blur(first - second, (3, 3))).mean() / contrast)


def _likeness(
    first: np.ndarray, second: np.ndarray, forward: np.ndarray, backward: np.ndarray, inside: tuple[slice, slice]
) -> float:
    """The correlation of the frames' aligned detail, counted where the flows both ways agree."""
    (height, width), (rows, columns) = first.shape, inside
    places = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32) + forward / FLOW_SCALE
    places = places[inside].clip((columns.start, rows.start), (columns.stop - 1, rows.stop - 1)).astype(np.float32)
    aligned, returning = (
        cv2.remap(each, places[..., 0], places[..., 1], cv2.INTER_LINEAR) for each in (second, backward)
    )
    mutual = np.linalg.norm(forward[inside] + returning, axis=2) < 1.5 + 0.1 * np.linalg.norm(forward[inside], axis=2)
    own, other = _detail(first[inside]), _detail(aligned)
    return float((own * other * mutual).mean() / np.sqrt((own * own).mean() * (other * other).mean() + 1e-12))


def _inside_bars(first: np.ndarray, second: np.ndarray) -> tuple[slice, slice]:
    """The rows and the columns that are not one flat tone in both frames, less the bars' soft edges."""
    both, inside = np.stack([first, second]), []
    for others in (0, 2), (0, 1):
        varied = np.ptp(both, others) > _BAR_LEVELS
        start, stop = int(varied.argmax()), len(varied) - int(varied[::-1].argmax())
        start, stop = start + (start > 0), stop - (stop < len(varied))
        inside.append(slice(start, stop) if stop - start >= 4 else slice(0, len(varied)))
    return inside[0], inside[1]


def _detail(image: np.ndarray) -> np.ndarray:
    """Levelled, so that a dark part counts as much as a bright caption."""
    detail = cv2.GaussianBlur(image, (0, 0), 0.8) - cv2.GaussianBlur(image, (0, 0), 3.5)
    return detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 3.5) + 0.1 * (detail * detail).mean() + 1e-6)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Finds a pan that is too fast for the flow: how far phase correlation peaks, in standard deviations."""
    scale = min(_SIDE / max(first.shape), 1)
    size = max(round(first.shape[1] * scale), 2), max(round(first.shape[0] * scale), 2)
    a, b = (np.fft.rfft2(_detail(cv2.resize(each, size, interpolation=cv2.INTER_AREA))) for each in (first, second))
    cross = a * b.conj()
    scores = np.fft.irfft2(cross / (np.abs(cross) + 0.3 * np.abs(cross).mean() + 1e-9), size[::-1])
    smoothed = cv2.GaussianBlur(np.fft.fftshift(scores), (0, 0), 0.7)
    # Captions and logos match where they are, even across a cut; and the flow finds any shift this small.
    smoothed[max(size[1] // 2 - 3, 0) : size[1] // 2 + 4, max(size[0] // 2 - 3, 0) : size[0] // 2 + 4] = 0
    return float(smoothed.max() / (smoothed.std() + 1e-12))
