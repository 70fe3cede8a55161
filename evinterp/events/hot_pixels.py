"""Pixels that fire by themselves, told from those that see a small blinking light."""

from collections.abc import Iterable

import cv2
import numpy as np

from evinterp.media import Events

_ENOUGH_EVENTS = 128  # of each busy pixel, to judge it by; a long recording is then read only in part
_FEWEST_CYCLES = 6
_STEADY = 0.1  # the usual deviation of a light's period, as a share of it


def nearest_pixels(events: Events, width: int) -> np.ndarray:
    x, y = (np.rint(axis).astype(np.int16) if axis.dtype.kind == "f" else axis for axis in (events.x, events.y))
    pixels = np.multiply(y, width, dtype=np.int32)  # narrow arithmetic and one widening are quickest
    pixels += x
    return pixels.astype(np.intp)


def find_hot_pixels(activity: np.ndarray, chunks: Iterable[Events]) -> np.ndarray:
    """A mask of the pixels that are far busier than their neighbours, and do not blink."""
    counts = activity.astype(np.float32)
    around = (cv2.boxFilter(counts, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) - counts) / 8
    hot = counts > 30 + 6 * np.maximum(around, counts.mean())
    if not hot.any():
        return hot
    wanted = np.where(hot, np.minimum(activity, _ENOUGH_EVENTS), 0).ravel()
    watched, busy, parts = hot.ravel().copy(), np.flatnonzero(hot), []
    for events in chunks:
        pixels = nearest_pixels(events, activity.shape[1])
        at = np.flatnonzero(watched[pixels])
        parts.append((pixels[at], events.t[at], events.p[at]))
        np.subtract.at(wanted, pixels[at], 1)
        watched[busy] = wanted[busy] > 0
        if not watched[busy].any():
            break
    pixels, t, p = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(pixels, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(pixels[order])) + 1):
        hot.flat[pixels[own[0]]] = not _blinks(t[own], p[own])
    return hot


def _blinks(t: np.ndarray, on: np.ndarray) -> bool:
    """A light gives both polarities, in bursts or at a steady rate. A hot pixel gives one, or both at random."""
    share, turns = on.mean(), np.flatnonzero(on[1:] != on[:-1]) + 1
    if not 0.2 <= share <= 0.8:
        return False
    chance = 2 * share * (1 - share)  # that two events in a row differ
    if len(turns) < chance * (len(on) - 2.5 * np.sqrt(len(on))):
        return True
    periods = np.diff(t[turns[::2]])
    return len(periods) >= _FEWEST_CYCLES and bool(
        np.median(np.abs(periods - np.median(periods))) < _STEADY * np.median(periods)
    )
