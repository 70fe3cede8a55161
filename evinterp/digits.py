"""Reads the plainest tables of numbers a digit place at a time, several times as fast as `np.loadtxt`."""

import re
from collections.abc import Sequence

import numpy as np

_MOST_DIGITS = 19  # as in a date in nanoseconds
_ZERO, _MINUS = ord("0"), ord("-")


def read_plain_columns(text: str, delimiter: str | None, width: int, columns: Sequence[int]) -> list[np.ndarray] | None:
    """Each column as int64, or as float64 if it has a decimal point.

    None unless every line has `width` numbers, one delimiter between them, and points where the first line has them.
    """
    line, number = text[: text.find("\n") + 1], r"-?[0-9]+(\.[0-9]+)?"
    between = re.escape(delimiter) if delimiter else "[ \t]"
    if not re.fullmatch(f"{number}({between}{number}){{{width - 1}}}\n", line):
        return None
    marks = re.sub("[-0-9]", "", line)
    data = np.frombuffer(b"0" * _MOST_DIGITS + text.encode() + b"\n" * (text[-1] != "\n"), np.uint8)
    body = data[_MOST_DIGITS:]
    ends = np.flatnonzero((body - _ZERO > 9) & (body != _MINUS))
    lengths = np.diff(ends, prepend=-1) - 1
    if body.take(ends).tobytes() != marks.encode() * (len(ends) // len(marks)) or not lengths.all():
        return None
    firsts = [match.start() for match in re.finditer(r"\.?[^.]", marks)]  # each column's first run of digits

    def run(index: int) -> tuple[np.ndarray, np.ndarray]:
        return ends[index :: len(marks)].copy(), lengths[index :: len(marks)].copy()

    result = []
    for first in (firsts[column] for column in columns):
        end, length = run(first)
        negative = body.take(end - length) == _MINUS
        if (values := _whole_numbers(data, end, length - negative)) is None:
            return None
        if marks[first] == ".":
            end, length = run(first + 1)
            if (fraction := _whole_numbers(data, end, length)) is None:
                return None
            values = values + fraction / (10.0 ** np.arange(_MOST_DIGITS + 1)).take(length)
        result.append(np.where(negative, -values, values) if negative.any() else values)
    return result


def _whole_numbers(data: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    """Of the digits before `ends`, which count from the end of the padding. None if any is no int64."""
    if lengths.min() < 1 or (longest := int(lengths.max())) > _MOST_DIGITS:
        return None
    values, lengths = np.zeros(len(ends), np.uint64), lengths.astype(np.uint8)
    for place in range(longest, 0, -1):
        digits = (data[_MOST_DIGITS - place :].take(ends) - _ZERO) * (lengths >= place)
        if digits.max() > 9:
            return None
        values *= 10
        values += digits
    return values.view(np.int64) if values.max() < 2**63 else None
