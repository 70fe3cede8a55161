"""DDD17 and DDD20: HDF5 rows that hold a DAVIS346's cAER packets."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evinterp.events import caer
from evinterp.events.source import Source
from evinterp.media import Events, stored_frames

SIZE = 260, 346
_ROWS_PER_CHUNK = 256


def _packets(rows: Any, first: int, kind: int) -> list[tuple[int, int, bytes]]:
    """Row number, the clock's overflow in microseconds, and payload. Files end with unused, empty rows."""
    found = []
    for number, (_, stored, payload) in enumerate(rows[first : first + _ROWS_PER_CHUNK], first):
        if len(stored) and (header := caer.PacketHeader.parse(bytes(stored))).kind == kind:
            found.append((number, header.base_us, bytes(payload)))
    return found


def _events(rows: Any, first: int) -> Events:
    packets = _packets(rows, first, caer.POLARITY)
    return caer.polarity_events(*caer.join_items([each[2] for each in packets], [each[1] for each in packets]))


def open_ddd(path: Path, rows: Any, count: int) -> Source:
    """`count` of the rows have been written."""
    firsts = range(0, count, _ROWS_PER_CHUNK)
    found = [
        (number, *caer.FrameHeader.parse(payload, base_us)[1:3])
        for first in firsts
        for number, base_us, payload in _packets(rows, first, caer.FRAME)
    ]
    numbers, starts, ends = np.array(found, np.int64).reshape(-1, 3).T

    def image(index: int) -> np.ndarray:
        return np.frombuffer(bytes(rows[numbers[index]][2]), "<u2", offset=caer.FRAME_HEADER_BYTES).reshape(SIZE)

    frames = stored_frames(path, (starts + ends) // 2, image, ends - starts)
    return Source(path, "HDF5 (DDD)", (partial(_events, rows, first) for first in firsts), SIZE, frames)
