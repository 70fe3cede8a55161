"""DDD17 and DDD20: HDF5 rows that hold a DAVIS346's cAER packets."""

import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evinterp.events.source import Source
from evinterp.media import Events, stored_frames

SIZE = 260, 346
_EVENTS, _FRAME = 1, 2
_ROWS_PER_CHUNK = 256
_FRAME_HEADER = 36


def _packets(rows: Any, first: int, kind: int) -> list[tuple[int, int, bytes]]:
    """Row number, the clock's overflow in microseconds, and payload. Files end with unused, empty rows."""
    found = []
    for number, (_, header, payload) in enumerate(rows[first : first + _ROWS_PER_CHUNK], first):
        if len(header):
            packet_kind, _, _, _, overflows = struct.unpack_from("<hhiii", bytes(header))
            if packet_kind == kind:
                found.append((number, overflows << 31, bytes(payload)))
    return found


def _events(rows: Any, first: int) -> Events:
    words = [
        np.frombuffer(payload, "<u4").reshape(-1, 2) + np.array([0, overflow])
        for _, overflow, payload in _packets(rows, first, _EVENTS)
    ]
    data, t = np.concatenate([np.empty((0, 2), np.int64), *words]).T
    return Events(t, data >> 17, data >> 2 & 0x7FFF, data & 2 > 0)


def open_ddd(path: Path, rows: Any) -> Source:
    firsts = range(0, len(rows), _ROWS_PER_CHUNK)
    found = [
        (number, *(overflow + time for time in struct.unpack_from("<II", payload, 12)))
        for first in firsts
        for number, overflow, payload in _packets(rows, first, _FRAME)
    ]
    numbers, starts, ends = np.array(found, np.int64).reshape(-1, 3).T

    def image(index: int) -> np.ndarray:
        return np.frombuffer(bytes(rows[numbers[index]][2]), "<u2", offset=_FRAME_HEADER).reshape(SIZE)

    frames = stored_frames(path, (starts + ends) // 2, image, ends - starts)
    return Source(path, "HDF5 (DDD)", (partial(_events, rows, first) for first in firsts), SIZE, frames)
