"""Prophesee's ECF codec, with which Metavision compresses each chunk of events in its HDF5 files."""

import struct
from typing import Any

import numpy as np

FILTER = 36559
_MOST_EVENTS = 65535
_RECORD = np.dtype([("x", "u2"), ("y", "u2"), ("p", "u1"), ("t", "i8")])


class EcfDataset:
    """Stands in for a dataset that the HDF5 library cannot decompress."""

    dtype = _RECORD

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, rows: slice) -> np.ndarray:
        (start, stop, _), (length,) = rows.indices(len(self)), self._dataset.chunks
        first = start - start % length
        chunks = [self._chunk(row, min(length, len(self) - row)) for row in range(first, stop, length)]
        return np.concatenate([np.empty(0, _RECORD), *chunks])[start - first : stop - first]

    def _chunk(self, row: int, count: int) -> np.ndarray:
        unfiltered, data = self._dataset.id.read_direct_chunk((row,))
        if unfiltered:
            return np.frombuffer(data, self._dataset.dtype, count)[list("xypt")].astype(_RECORD)
        if len(events := decode(data)) < count:
            raise ValueError("an ECF chunk holds too few events")
        return events[:count]


def decode(chunk: bytes) -> np.ndarray:
    """A header, then the times, then the places and polarities in one of three layouts."""
    info, origin = struct.unpack_from("<Iq", chunk)
    if (count := info >> 2) > _MOST_EVENTS:
        raise ValueError("an ECF chunk claims too many events")
    events, data = np.empty(count, _RECORD), np.frombuffer(chunk, np.uint8, offset=12)
    if not count:
        return events
    events["t"], data = _times(data, count, origin)
    if info & 2:
        packed = _unpack(_words(data, 4), count)
        events["y"], events["x"], events["p"] = packed >> 12 & 2047, packed >> 1 & 2047, packed & 1
        return events
    words = _words(data, 2)
    rows, lengths, used = _runs(words, 31, count, np.ones(len(words), bool))
    events["y"], words = np.repeat(rows >> 5, lengths)[:count], words[used:]
    if info & 1:
        packed = _unpack(words, count)
        events["x"], events["p"] = packed >> 1, packed & 1
        return events
    # A word is an x, and five bits that say which of the next five columns fired too.
    words = words[: _enough(1 + np.bitwise_count(words[:count] & 31), count)]
    word, step = np.nonzero(np.unpackbits((words << 2 | 128).astype(np.uint8)[:, None], axis=1))
    events["x"], data = ((words >> 5)[word] + step)[:count], data[2 * (used + len(words)) :]
    signs, lengths, _ = _runs(data, 127, count, np.ones(len(data), bool))
    events["p"] = np.repeat(signs >> 7, lengths)[:count]
    return events


def _words(data: np.ndarray, size: int) -> np.ndarray:
    return data[: len(data) - len(data) % size].view(f"<u{size}")


def _enough(lengths: np.ndarray, count: int) -> int:
    """How many of these runs it takes to hold `count` events."""
    if (used := int(np.searchsorted(np.cumsum(lengths, dtype=np.int64), count)) + 1) > len(lengths):
        raise ValueError("an ECF chunk ends early")
    return used


def _runs(codes: np.ndarray, mask: int, count: int, is_run: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The codes that make up `count` events, their run lengths, and the number of items that they take.

    The bits in `mask` are a length. Where all are set, the length is in the next two bytes instead.
    """
    width = 2 // codes.itemsize
    lengths = ((codes & mask) * is_run).astype(np.int32)
    long = np.flatnonzero(lengths[:-width] == mask)
    # A stored length can itself look like the start of a long run.
    real, places = np.ones(len(long), bool), long.tolist()
    for index in (np.flatnonzero(np.diff(long) <= width) + 1).tolist():
        real[index] = not any(
            real[before] and places[index] - places[before] <= width for before in range(max(0, index - width), index)
        )
    long = long[real]
    stored = long[:, None] + np.arange(1, width + 1)
    lengths[long] = codes[stored].view("<u2")[:, 0]
    is_code = np.ones(len(codes), bool)
    is_code[stored] = False
    at = np.flatnonzero(is_code)
    used = _enough(lengths[at], count)
    return codes[at[:used]], lengths[at[:used]], int(at[used]) if used < len(at) else len(codes)


def _times(data: np.ndarray, count: int, origin: int) -> tuple[np.ndarray, np.ndarray]:
    """A byte's upper half is a step in time; 15 makes its lower half a digit of a longer step, lowest first."""
    # Few chunks need more than two bytes for each time, and looking at the rest would double the work.
    head = data[: 2 * count + 64]
    try:
        codes, lengths, used = _runs(head, 15, count, head < 0xF0)
    except ValueError:
        used = len(head)
    if used == len(head):
        codes, lengths, used = _runs(data, 15, count, data < 0xF0)
    steps, digits = (codes >> 4).astype(np.int64), np.flatnonzero(codes >= 0xF0)
    firsts = np.maximum.accumulate(np.where(np.diff(digits, prepend=-2) > 1, digits, 0))
    steps[digits] = (codes[digits] & 15).astype(np.int64) << 4 * (digits - firsts)
    return np.repeat(origin + np.cumsum(steps), lengths)[:count], data[used:]


def _unpack(words: np.ndarray, count: int) -> np.ndarray:
    """Four values from every three words."""
    quarter = 2 * words.itemsize
    a, b, c = words[: 3 * -(-count // 4)].reshape(-1, 3).T

    def low(word: np.ndarray, quarters: int) -> np.ndarray:
        return word & (1 << quarters * quarter) - 1

    second, third = low(a, 1) | b >> 2 * quarter << quarter, low(b, 2) | c >> 3 * quarter << 2 * quarter
    return np.stack([a >> quarter, second, third, low(c, 3)], 1).reshape(-1)[:count]
