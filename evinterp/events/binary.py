"""Files of binary words after a header of text lines, as Prophesee's and the older AEDAT are."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_LARGEST_HEADER = 2**24  # jAER stores all its preferences there
_LONGEST_LINE = 2**20


def read_header(path: Path, start: str, last: str) -> tuple[list[str], int]:
    """The lines that match `start`, up to one that matches `last`, and the position of the data.

    Many files have no last line, and their data may begin with the same character; so a line must be text.
    """
    lines, position = list[str](), 0
    with path.open("rb") as file:
        while position < _LARGEST_HEADER and (stored := file.readline(_LONGEST_LINE)):
            line = stored.decode(errors="replace")
            if not re.match(start, line) or not re.fullmatch(r"[^\x00-\x08\x0a-\x1f]+\r?\n", line):
                break
            if "\ufffd" in line[:8]:
                break
            lines.append(line.strip())
            position += len(stored)
            if re.fullmatch(last, lines[-1]):
                break
    return lines, position


def read_words(path: Path, position: int, kind: np.dtype | str, count: int) -> np.ndarray:
    """Up to `count` words. Part of one at the end of the file is left out."""
    size = np.dtype(kind).itemsize
    with path.open("rb") as file:
        file.seek(position)
        data = file.read(count * size)
    return np.frombuffer(data, kind, len(data) // size)


def block_positions(path: Path, position: int, block_bytes: int) -> range:
    return range(position, path.stat().st_size, block_bytes)


def blocks(path: Path, position: int, kind: np.dtype | str, count: int) -> Iterator[np.ndarray]:
    for start in block_positions(path, position, count * np.dtype(kind).itemsize):
        yield read_words(path, start, kind, count)
