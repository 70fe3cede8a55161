"""Finds light that flickers faster than the frames can show, from the events."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from evinterp.events.stream import EventStream
from evinterp.media import Events

STEPS = 24  # in a cycle
CELL = 8  # sensor pixels along the side of a cell, within which the flicker is the same
_LEAST_CYCLES = 4  # fewer could be a few flashes
_LEAST_SWING = 0.35  # a pixel's events in half a cycle; removing less costs more detail than it saves
_LEAST_AREA = 0.25  # of the picture; anything smaller is a lamp or a screen that is meant to be seen blinking
_LEAST_UNISON = 0.5  # light rises everywhere at once, while a vibration darkens as much as it brightens
_MOST_BINS = 2**14


@dataclass(frozen=True)
class Flicker:
    origin_us: int
    cycle_us: float
    imbalance: float  # a positive event is 1 + this many thresholds, and a negative one 1 - this
    mean: np.ndarray  # [step, cell]: the sum of a pixel's events by the end of each step, in thresholds
    fired: np.ndarray  # the same, for a pixel that fired in that step
    lit: np.ndarray  # [cell]: whether it flickers

    def steps(self, times_us: np.ndarray) -> np.ndarray:
        return _steps(times_us, self.origin_us, self.cycle_us)


class Light(NamedTuple):
    flicker: Flicker | None = None  # what is strong enough to remove
    faint_per_us: float = 0  # the events of each polarity that fainter flicker leaves in a pixel


class Grid:
    """Numbers squares of `side` sensor pixels."""

    def __init__(self, stream: EventStream, side: float) -> None:
        self.side, self.size = side * (stream.facts.pitch or 1), stream.facts.size
        self.shape = math.ceil(self.size[0] / self.side), math.ceil(self.size[1] / self.side)
        self.count, self._pixels = math.prod(self.shape), side**2

    def of(self, events: Events) -> np.ndarray:
        side = np.float32(self.side)
        return (events.y / side).astype(np.intp) * self.shape[1] + (events.x / side).astype(np.intp)

    def pixels(self) -> np.ndarray:
        """How many each square holds; the last row and column may be cut short."""
        rows, columns = (np.minimum(self.size[i] / self.side - np.arange(self.shape[i]), 1) for i in (0, 1))
        return np.outer(rows, columns).ravel() * self._pixels

    def median(self, planes: np.ndarray) -> np.ndarray:
        """For [plane, square]. It removes small things, and keeps the edges of shadows."""
        images = planes.astype(np.float32).reshape(-1, *self.shape)
        return np.stack([cv2.medianBlur(image, 5).ravel() for image in images])


def find_flicker(
    stream: EventStream, start_us: int, end_us: int, period_us: float, fade: Callable[[], float] = lambda: 0
) -> Light:
    """The change of light that repeats, over much of the picture, in less than two frame periods.

    `fade` gives the signed events that a pixel owes to a real fade, per microsecond; it is called only if needed.
    """
    if end_us <= start_us:
        return Light()
    # Bins of 250 us resolve mains flicker at any frame rate.
    bins = int(np.clip((end_us - start_us) / min(period_us / 64, 250), 1, _MOST_BINS))
    bin_us = (end_us - start_us) / bins
    counts = _counts_in_time(stream.between(start_us, end_us), np.linspace(start_us, end_us, bins + 1))
    cells = Grid(stream, CELL)
    cycle = _cycle(counts[1] - counts[0], min(2 * period_us / bin_us, bins / _LEAST_CYCLES))
    if cycle is None:
        return Light()
    cycles = int(bins / cycle)
    steps = (np.arange(bins) / cycle * STEPS).astype(int)
    by_step = np.stack([np.bincount(steps, each, (cycles + 1) * STEPS)[: cycles * STEPS] for each in counts])
    by_step = by_step.reshape(2, cycles, STEPS)
    # Only what both rises and falls, in most cycles, is flicker: not a fade, a flash or a sensor that pauses.
    signed = by_step[1] - by_step[0]
    usual = signed.mean(0)
    swing = np.median(np.minimum(signed[:, usual > 0].sum(1), -signed[:, usual < 0].sum(1)))
    swing, cycle_us = max(float(swing / cells.pixels().sum()), 0), cycle * bin_us
    flicker = None
    if swing > _LEAST_SWING * _LEAST_AREA:
        # Unequal thresholds make every cycle leave a surplus of one polarity. Only the frames tell that from a fade.
        negative, positive = by_step.sum((1, 2)) / cells.pixels().sum()
        imbalance = (negative - positive + fade() * cycles * cycle_us) / (negative + positive)
        flicker = _fold(stream, cells, start_us, cycle_us, cycles, float(np.clip(imbalance, -0.5, 0.5)))
    if flicker:
        swing = float(np.ptp(flicker.mean[:, ~flicker.lit], axis=0).max(initial=0))
    return Light(flicker, min(swing, _LEAST_SWING) / cycle_us)


def _counts_in_time(blocks: Iterable[Events], edges_us: np.ndarray) -> np.ndarray:
    """[polarity, bin]."""
    counts, edges_us = np.zeros((2, len(edges_us) - 1)), edges_us.round().astype(np.int64)
    for events in blocks:
        bounds = np.searchsorted(events.t, edges_us)
        positive = np.diff(np.searchsorted(np.flatnonzero(events.p), bounds))
        counts += np.diff(bounds) - positive, positive
    return counts


def _cycle(rate: np.ndarray, longest: float) -> float | None:
    """The length, in bins, of the strongest rhythm in the brightness of which `rate` is the slope."""
    size = 2 ** math.ceil(math.log2(16 * len(rate)))  # padding places the peak to a small part of a cycle
    spectrum = np.abs(np.fft.rfft((rate - rate.mean()) * np.hanning(len(rate)), size))
    peaks = 1 + np.flatnonzero((spectrum[1:-1] > spectrum[:-2]) & (spectrum[1:-1] >= spectrum[2:]))
    # A slower light that the frames show is kept, with its overtones; so those down to half the rate compete.
    peaks = peaks[(peaks >= size / longest / 2) & (peaks <= size / 4)]
    if not len(peaks):
        return None
    peaks = peaks[spectrum[peaks] > spectrum[peaks].max() / 2]  # a pulsed lamp's overtones are as strong as its rate
    cycle = size / peaks[np.argmax(spectrum[peaks] / peaks)]
    return float(cycle) if cycle <= longest else None


def _steps(times_us: np.ndarray, origin_us: int, cycle_us: float) -> np.ndarray:
    return np.floor((times_us - origin_us) * (STEPS / cycle_us)).astype(np.intp)


def _fold(
    stream: EventStream, cells: Grid, origin_us: int, cycle_us: float, cycles: int, imbalance: float
) -> Flicker | None:
    """Each cell's mean cycle, if enough of them flicker together."""
    counts = np.zeros(2 * STEPS * cells.count, np.int64)
    for events in stream.between(origin_us, origin_us + round(cycles * cycle_us)):
        planes = _steps(events.t, origin_us, cycle_us) % STEPS + STEPS * events.p
        np.add.at(counts, planes * cells.count + cells.of(events), 1)
    negative, positive = counts.reshape(2, STEPS, -1) / (cycles * cells.pixels())
    rate = positive * (1 + imbalance) - negative * (1 - imbalance)
    mean = np.cumsum(rate - rate.mean(0), 0)
    mean -= mean.mean(0)
    # A pixel that has just fired is ahead of the others by half a threshold, less what they gain in a step.
    direction = (positive - negative) / (positive + negative + 1e-3)
    fired = mean + direction * (1 - np.minimum(np.abs(rate), 1)) / 2
    mean, fired = cells.median(mean), cells.median(fired)
    swings = np.ptp(mean, axis=0)
    lit = swings > _LEAST_SWING
    if lit.mean() < _LEAST_AREA or np.ptp(mean.mean(1)) < _LEAST_UNISON * swings.mean():
        return None
    return Flicker(origin_us, cycle_us, imbalance, mean, fired, lit)
