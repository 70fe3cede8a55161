"""A picture of a recording's event rate, with its exposures and gaps."""

import cv2
import numpy as np

from evinterp.api.pictures import BRIGHTER, DARKER, label
from evinterp.events.stream import EventStream
from evinterp.media import Frames

COLUMNS, ROWS, MARGIN = 1000, 300, 70
EXPOSURE, GAP = (70, 150, 80), BRIGHTER
_BAND = 14


def rate_plot(stream: EventStream, frames: Frames | None) -> np.ndarray:
    first, last = stream.facts.span_us
    column_us, counts = (last + 1 - first) / COLUMNS, np.zeros(COLUMNS)
    for events in stream.between(first, last + 1):
        counts += np.bincount(((events.t - first) / column_us).astype(np.intp), minlength=COLUMNS)
    canvas = np.full((ROWS + 2 * MARGIN + 2 * _BAND, COLUMNS + 2 * MARGIN, 3), 36, np.uint8)
    chart = canvas[MARGIN:-MARGIN, MARGIN:-MARGIN]
    chart[:ROWS] = 20
    chart[:ROWS][np.arange(ROWS)[::-1, None] < counts / max(counts.max(), 1) * ROWS] = DARKER

    def columns(spans_us: np.ndarray) -> np.ndarray:
        """A mask of those that any of the spans touches."""
        starts, ends = ((spans_us - first) // column_us + (0, 1)).clip(0, COLUMNS).astype(np.intp).T
        return np.cumsum(np.bincount(starts, minlength=COLUMNS + 1) - np.bincount(ends, minlength=COLUMNS + 1))[:-1] > 0

    legend = {"events": DARKER, "gaps": GAP}
    chart[ROWS + _BAND :, columns(stream.facts.gaps_us)] = GAP
    if frames:
        half = 0 if frames.exposures_us is None else frames.exposures_us // 2
        chart[ROWS : ROWS + _BAND, columns(np.stack([frames.times_us - half, frames.times_us + half], 1))] = EXPOSURE
        legend["frames" if frames.exposures_us is None else "exposures"] = EXPOSURE
    for place, (name, colour) in enumerate(legend.items()):
        left = MARGIN + COLUMNS - 110 * (len(legend) - place)
        cv2.rectangle(canvas, (left, MARGIN - 20), (left + 10, MARGIN - 10), colour, -1)
        label(canvas, name, left + 16, MARGIN - 10)
    label(canvas, f"The top is {counts.max() / column_us * 1e6:,.0f} events a second", MARGIN, MARGIN - 10)
    for column in range(0, COLUMNS + 1, COLUMNS // 5):
        label(canvas, f"{column * column_us / 1e6:.4g} s", MARGIN + column - 12, len(canvas) - MARGIN + 22)
    return canvas
