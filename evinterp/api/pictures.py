"""Labelled panels, event overlays and plots, for the pictures that commands leave to look at."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from evinterp.files import Output
from evinterp.media import over_black
from evinterp.video.image_files import write_png

_BAR = 22
BRIGHTER, DARKER = (255, 70, 40), (30, 130, 255)


def as_rgb(image: np.ndarray) -> np.ndarray:
    image = over_black(image) if image.shape[2] == 4 else image
    image = image if image.dtype == np.uint8 else (image >> 8).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def label(canvas: np.ndarray, text: str, x: int, y: int) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.48, (235, 235, 235), 1, cv2.LINE_AA)


def side_by_side(panels: Mapping[str, np.ndarray], height: int | None = None) -> np.ndarray:
    columns = []
    for title, image in panels.items():
        image = as_rgb(image)
        if height:
            image = cv2.resize(
                image, (max(round(image.shape[1] * height / len(image)), 1), height), interpolation=cv2.INTER_AREA
            )
        column = np.pad(image, ((_BAR, 0), (0, 2), (0, 0)), constant_values=24)
        label(column, title, 5, _BAR - 7)
        columns.append(column)
    return np.hstack(columns)


def with_events(image: np.ndarray, sums: np.ndarray, full: float | None = None) -> np.ndarray:
    """Signed event sums over a dimmed grey copy of the image; `full` events saturate the colour."""
    grey, size = cv2.transform(as_rgb(image), np.full((3, 3), 0.6 / 3)), np.abs(sums, dtype=np.float32)
    strength = (size / float(full or np.percentile(size, 98) + 1e-6)).clip(max=1)
    colour = np.array([DARKER, BRIGHTER], np.uint8).take(sums > 0, 0)
    return cv2.blendLinear(grey, colour, 1 - strength, strength)


def plot(points: Sequence[tuple[float, float]], unit: str, height: int) -> np.ndarray:
    canvas, margin = np.full((height, height * 4 // 3, 3), 36, np.uint8), 48
    values = np.array(points)
    low, high = values.min(0), values.max(0)
    scaled = (values - low) / (high - low + 1e-12) * (canvas.shape[1] - 2 * margin, 2 * margin - height) + (
        margin,
        height - margin,
    )
    places = scaled.round().astype(np.int32)
    cv2.polylines(canvas, [places], False, DARKER, 2, cv2.LINE_AA)
    for x, y in places.tolist():
        cv2.circle(canvas, (x, y), 3, BRIGHTER, -1, cv2.LINE_AA)
    label(canvas, f"{high[1]:.2f}", 4, margin)
    label(canvas, f"{low[1]:.2f}", 4, height - margin)
    label(canvas, f"{low[0]:+.1f} {unit}", margin - 20, height - 18)
    label(canvas, f"{high[0]:+.1f} {unit}", canvas.shape[1] - margin - 40, height - 18)
    return canvas


def save_picture(output: Output, image: np.ndarray) -> None:
    with output.staged() as draft:
        write_png(draft, image)
