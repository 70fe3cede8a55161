"""Encoders for Prophesee's formats, written a word at a time from their specifications."""

import struct
from itertools import groupby

import numpy as np


def evt2(t, x, y, p, triggers=()):
    """`triggers` are pairs of a time and a channel; each rises and falls."""
    times, words = [t], [p << 28 | (t & 63) << 22 | x << 11 | y]
    for time, channel in triggers:
        times.append([time, time])
        words.append([10 << 28 | (time & 63) << 22 | channel << 8 | level for level in (1, 0)])
    times, words = np.concatenate(times), np.concatenate(words)
    return (
        np.stack([8 << 28 | times >> 6 & 2**28 - 1, words], 1)[np.argsort(times, kind="stable")].astype("<u4").ravel()
    )


def _vectors(t, x, y, p):
    """Groups of events that share a time, a row and a polarity, in rising columns within 32 of the first."""
    group = []
    for time, column, row, on in zip(t.tolist(), x.tolist(), y.tolist(), p.tolist(), strict=True):
        if group and (time, row, on) == group[0] and group[-1] < column < group[1] + 32:
            group.append(column)
            continue
        if group:
            yield *group[0], group[1], sum(1 << each - group[1] for each in group[1:])
        group = [(time, row, on), column]
    yield *group[0], group[1], sum(1 << each - group[1] for each in group[1:])


def evt21(t, x, y, p):
    words = []
    for time, row, on, column, mask in _vectors(t, x, y, p):
        words += [(8 << 28 | time >> 6) << 32, (on << 28 | (time & 63) << 22 | column << 11 | row) << 32 | mask]
    return np.array(words, "<u8")


def evt3(t, x, y, p, repeat_highs=True):
    """Like a sensor, this leaves out what has not changed, and may repeat the time's high word."""
    words, last_time, last_row, base = [], -1, None, None
    for time, row, on, column, mask in _vectors(t, x, y, p):
        if time != last_time:
            words += [8 << 12 | time >> 12 & 4095] * (repeat_highs or time >> 12 != last_time >> 12)
            words.append(6 << 12 | time & 4095)
        words += [row] * (row != last_row)
        last_time, last_row = time, row
        if mask == 1:
            words.append(2 << 12 | on << 11 | column)
        else:
            words += [3 << 12 | on << 11 | column] * (base != (on, column))
            words += [4 << 12 | mask & 4095, 4 << 12 | mask >> 12 & 4095, 5 << 12 | mask >> 24]
            base = on, column + 32
    return np.array(words, "<u2")


def _runs(values):
    return [(value, len(list(run))) for value, run in groupby(values.tolist())]


def _packed(values, code, bits):
    """Four values in three words, of which `bits` is a quarter."""
    values, data = [*values.tolist(), 0, 0, 0], b""
    for first in range(0, len(values) - 3, 4):
        a, b, c, d = values[first : first + 4]
        words = a << bits | b % 2**bits, b >> bits << 2 * bits | c % 4**bits, c >> 2 * bits << 3 * bits | d
        data += struct.pack("<3" + code, *words)
    return data


def ecf(t, x, y, p, mode):
    data, now = bytearray(struct.pack("<Iq", len(t) << 2 | mode, t[0])), int(t[0])
    for time, count in _runs(t):
        step, now = time - now, time
        if step >= 15:
            data += bytes(0xF0 | int(digit, 16) for digit in reversed(f"{step:x}"))
            step = 0
        data += bytes([step << 4 | count]) if count < 15 else struct.pack("<BH", step << 4 | 15, count)
    if mode == 2:
        return bytes(data + _packed(y << 12 | x << 1 | p, "I", 8))
    for row, count in _runs(y):
        data += struct.pack("<H", row << 5 | count) if count < 31 else struct.pack("<HH", row << 5 | 31, count)
    if mode == 1:
        return bytes(data + _packed(x << 1 | p, "H", 4))
    words, before = [], None
    for column in x.tolist():
        if words and before < column <= (words[-1] >> 5) + 5:
            words[-1] |= 32 >> column - (words[-1] >> 5)
        else:
            words.append(column << 5)
        before = column
    data += np.array(words, "<u2").tobytes()
    for on, count in _runs(p):
        data += bytes([on << 7 | count]) if count < 127 else struct.pack("<BH", on << 7 | 127, count)
    return bytes(data)
