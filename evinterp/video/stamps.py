"""Turns a container's time stamps into frame times. Stamps count ticks, and are NaN where missing."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from evinterp.timeline import JITTER

LONGEST_DROPOUT_S = 10  # FFmpeg too takes a longer step in a transport stream for a new clock
LONGEST_SLIP_S = 0.5  # a program stream's stamps can land on a frame nearby, which is no new clock
DEEPEST_REORDERING = 32  # packets; H.264 and HEVC hold back at most 16 frames, or twice as many fields


def stray_stamps(dts: np.ndarray) -> np.ndarray:
    """Single damaged stamps: those outside their two neighbours, which are in order themselves."""
    stray = np.zeros(len(dts), bool)
    before, stamp, after = dts[:-2], dts[1:-1], dts[2:]
    if (steps := np.diff(dts))[steps > 0].size:
        close = (before < after) & (after - before < 3 * np.median(steps[steps > 0]))
        stray[1:-1] = close & ((stamp < before) | (stamp > after))
    return stray


def split_at_jumps(dts: np.ndarray, key: np.ndarray, tick: Fraction) -> list[range]:
    """The runs of packets between jumps of a transport stream's clock."""
    rows = np.flatnonzero(~np.isnan(dts))
    steps = np.diff(dts[rows])
    longest = max(float(LONGEST_DROPOUT_S / tick), 10 * np.median(steps)) if len(steps) else 0
    starts = [0]
    for place in np.flatnonzero((steps < 0) | (steps > longest)):
        row, step = int(rows[place + 1]), steps[place]
        restarts = key[row] and dts[row] <= np.nanmin(dts[starts[-1] : row])  # after a part shorter than a slip
        if abs(step) * tick > LONGEST_SLIP_S or restarts:
            starts.append(row)
    return _runs(starts[1:], len(dts))


def split_at_restarts(pts: np.ndarray, key: np.ndarray) -> list[range]:
    """The runs of packets between key frames that are stamped before the frames which they follow."""
    rows = np.flatnonzero(key[1:-1]) + 1
    both_earlier = np.maximum(pts[rows], pts[rows + 1]) < pts[np.maximum(rows - 2, 0)]  # so not one damaged stamp
    return _runs(rows[(pts[rows] < pts[rows - 1]) & (both_earlier | (pts[rows] <= pts[0]))].tolist(), len(pts))


def _runs(starts: list[int], count: int) -> list[range]:
    return [range(start, stop) for start, stop in pairwise([0, *starts, count])]


def filled(stamps: np.ndarray, period: float) -> np.ndarray:
    """Increasing stamps: missing and repeated ones are spread between their neighbours, or a period apart."""
    known = np.flatnonzero(~np.isnan(stamps))
    places = np.arange(len(stamps))
    if not len(known):
        return places * period
    values, firsts = np.unique(np.sort(stamps[known]), return_index=True)
    known = known[firsts]
    return np.interp(places, known, values) + (places - places.clip(known[0], known[-1])) * period


def unrounded(stamps: np.ndarray, period: float) -> np.ndarray | None:
    """Stamps whose ticks are too coarse for the frame period, put back on its grid; None if that is not the case.

    Matroska counts milliseconds, so at 2000 fps every two frames share a stamp.
    """
    if period * JITTER >= 1 or not period % 1:
        return None
    places, elapsed = np.arange(len(stamps)), stamps - stamps[0]
    # Each frame takes the earliest free slot that is less than a tick before its stamp.
    earliest = np.floor((elapsed - 1) / period + 1e-6).clip(-1) + 1
    times = (np.maximum.accumulate(earliest - places) + places) * period
    return stamps[0] + times if (np.abs(times - elapsed) <= 1).all() else None
