"""AEDAT 2.0, from jAER and v2e: big-endian pairs of an address and a time.

Coordinates are turned as jAER turns them for display. It counts rows from the bottom, and mirrors the
columns of events but not those of frames.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evinterp.errors import Unusable
from evinterp.events import binary
from evinterp.events.source import CHUNK_EVENTS, Source
from evinterp.media import Events, stored_frames

MAGIC = b"#!AER-DAT2"
_RECORD = np.dtype([("address", ">u4"), ("t", ">u4")])
_SAMPLE = 1 << 31  # of a frame or of the IMU
_RESET_READ, _SIGNAL_READ = 0, 1
_RISING_OR_PULSE = 0, 3, 4  # 0 in files from before jAER told the edges apart
DAVIS_SIZES = {"128": (128, 128), "240": (180, 240), "208": (192, 208), "346": (260, 346), "640": (480, 640)}


class _Layout(NamedTuple):
    x_shift: int
    x_mask: int
    y_shift: int
    y_mask: int
    polarity_mask: int
    on: int
    trigger_mask: int

    def place(self, addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = addresses >> self.x_shift & self.x_mask, addresses >> self.y_shift & self.y_mask
        return x.astype(np.int16), y.astype(np.int16)


_DAVIS = _Layout(12, 1023, 22, 511, 1 << 11, 1 << 11, 1 << 10)
_DVS128 = _Layout(1, 127, 8, 127, 1, 0, 1 << 15)
_DVS640 = _Layout(1, 1023, 11, 1023, 1, 1, 0)


class _Readout(NamedTuple):
    """One pass of the converter over a frame's pixels."""

    first: int  # record numbers
    last: int
    start_us: int
    end_us: int
    corners: tuple[int, int, int, int]  # x and y of the first sample, and of the last
    samples: int

    @property
    def window(self) -> tuple[int, int, int, int] | None:
        """Left, bottom, width and height, if no sample is missing."""
        x, y, last_x, last_y = self.corners
        width, height = abs(last_x - x) + 1, abs(last_y - y) + 1
        whole = width * height == self.samples and min(width, height) > 2
        return (min(x, last_x), min(y, last_y), width, height) if whole else None


class _File:
    def __init__(self, path: Path) -> None:
        lines, self.position = binary.read_header(path, "#", "#End Of ASCII Header")
        self.path, self.blocks = path, range((path.stat().st_size - self.position) // 8)[::CHUNK_EVENTS]
        chip = next((line.rpartition(".")[2].split()[-1] for line in lines if line.startswith("# AEChip:")), None)
        self.layout, self.size = _known_chip(chip) if chip else self._unnamed_chip()
        self.name = f"AEDAT 2 ({chip})" if chip else "AEDAT 2"

    def records(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        records = binary.read_words(self.path, self.position + 8 * first, _RECORD, count)
        return records["address"].astype(np.uint32), records["t"].astype(np.uint32)

    def timed(self, first: int, near_us: int) -> tuple[np.ndarray, np.ndarray]:
        """Addresses, and times that are unwound to lie nearest `near_us`."""
        addresses, t = self.records(first, CHUNK_EVENTS)
        return addresses, (t - np.uint32(near_us % 2**32)).view(np.int32) + np.int64(near_us)

    def _unnamed_chip(self) -> tuple[_Layout, tuple[int, int]]:
        """v2e and other converters name no chip. The bits that the addresses use show the layout."""
        tops = np.zeros(3, np.int64)
        for first in self.blocks:
            addresses, _ = self.records(first, CHUNK_EVENTS)
            if len(addresses := addresses[addresses < _SAMPLE]):
                # Percentiles, so that a damaged address does not decide.
                tops = np.maximum(tops, np.percentile([addresses, *_DAVIS.place(addresses)], 99.9, 1, method="higher"))
        if tops[0] < 2**21:
            return (_DVS128, DAVIS_SIZES["128"]) if tops[0] < 2**16 else (_DVS640, DAVIS_SIZES["640"])
        for height, width in DAVIS_SIZES.values():
            if tops[1] < width and tops[2] < height:
                return _DAVIS, (height, width)
        raise Unusable("names no chip, and its addresses suit no DAVIS or DVS; convert it to AEDAT4 with DV")

    def events(self, first: int, near_us: int) -> Events:
        addresses, t = self.timed(first, near_us)
        at = np.flatnonzero(addresses & (_SAMPLE | self.layout.trigger_mask) == 0)
        addresses, (height, width) = addresses[at], self.size
        x, y = self.layout.place(addresses)
        return Events(t[at], width - 1 - x, height - 1 - y, addresses & self.layout.polarity_mask == self.layout.on)

    def image(self, reset: _Readout, signal: _Readout) -> np.ndarray:
        """A pixel's voltage falls from its reset level as light arrives."""
        left, bottom, width, height = signal.window or (0, 0, 0, 0)
        levels = np.zeros((2, height, width), np.int32)
        for kind, readout in ((_RESET_READ, reset), (_SIGNAL_READ, signal)):
            for first in range(readout.first, readout.last + 1, CHUNK_EVENTS):
                addresses, _ = self.records(first, min(CHUNK_EVENTS, readout.last + 1 - first))
                samples = addresses[_samples(addresses, kind)]
                x, y = _DAVIS.place(samples)
                levels[kind, y - bottom, x - left] = samples & 1023
        return ((levels[0] - levels[1]).clip(0)[::-1] << 6).astype(np.uint16)


def _known_chip(chip: str) -> tuple[_Layout, tuple[int, int]]:
    name = chip.lower()
    if match := re.match(rf"(?:davis|dvs(?=240))\D*({'|'.join(DAVIS_SIZES)})", name):
        return _DAVIS, DAVIS_SIZES[match[1]]
    if name.startswith("sbret"):  # the DAVIS240's earlier name
        return _DAVIS, DAVIS_SIZES["240"]
    if name in ("dvs128", "tmpdiff128", "dvs640"):
        return _DVS640 if name == "dvs640" else _DVS128, DAVIS_SIZES[name[-3:]]
    raise Unusable(f"is from the chip {chip[:40]}, not from a DAVIS, DVS128 or DVS640; export its events as text")


def _samples(addresses: np.ndarray, kind: int) -> np.ndarray:
    return np.flatnonzero(addresses & (_SAMPLE | 3 << 10) == _SAMPLE | kind << 10)


def _extend(readouts: list[_Readout], numbers: np.ndarray, addresses: np.ndarray, t: np.ndarray) -> None:
    """Adds samples of one kind. A new readout starts where both coordinates jump."""
    x, y = _DAVIS.place(addresses)
    before = readouts[-1].corners[2:] if readouts else (-9, -9)
    jumps = (np.abs(np.diff(x, prepend=before[0])) > 1) & (np.abs(np.diff(y, prepend=before[1])) > 1)
    starts = np.union1d([0], np.flatnonzero(jumps)).tolist()
    for first, stop in zip(starts, [*starts[1:], len(x)], strict=True):
        ends = [first, stop - 1]
        (start, end), (start_us, end_us) = numbers[ends].tolist(), t[ends].tolist()
        corners = int(x[first]), int(y[first]), int(x[stop - 1]), int(y[stop - 1])
        readout = _Readout(start, end, start_us, end_us, corners, stop - first)
        if not jumps[first]:
            begun = readouts.pop()
            corners = *begun.corners[:2], *corners[2:]
            readout = begun._replace(last=end, end_us=end_us, corners=corners, samples=begun.samples + stop - first)
        elif readouts and readouts[-1].window is None:
            readouts.pop()
        readouts.append(readout)


def _pairs(resets: list[_Readout], signals: list[_Readout]) -> Iterator[tuple[_Readout, _Readout]]:
    """Each whole signal readout with the reset readout of its own frame."""
    latest = np.searchsorted([reset.first for reset in resets], [signal.first for signal in signals]) - 1
    for index, signal, earlier in zip(latest.tolist(), signals, [-1, *latest.tolist()], strict=False):
        if index > earlier and signal.window and resets[index].window == signal.window:
            yield resets[index], signal


def _exposure(reset: _Readout, signal: _Readout) -> tuple[int, int]:
    """Its middle and its length. A rolling shutter interleaves the two readouts, and a global one exposes between."""
    if reset.last > signal.first:
        return (reset.start_us + signal.end_us) // 2, signal.start_us - reset.start_us
    return (reset.end_us + signal.start_us) // 2, signal.start_us - reset.end_us


def open_aedat2(path: Path) -> Source:
    file, chunks = _File(path), list[partial[Events]]()
    source, near_us = Source(path, file.name, chunks, file.size), None
    resets, signals = readouts = list[_Readout](), list[_Readout]()
    for first in file.blocks:
        near_us = int(np.median(file.records(first, 99)[1])) if near_us is None else near_us
        addresses, t = file.timed(first, near_us)
        chunks.append(partial(file.events, first, near_us))
        near_us = int(np.median(t[-99:]))
        special = np.flatnonzero(addresses & file.layout.trigger_mask > 0)
        special = special[addresses[special] < _SAMPLE]
        source.triggers.add(t[special[np.isin(addresses[special] & 7, _RISING_OR_PULSE)]])
        for kind in (_RESET_READ, _SIGNAL_READ) if file.layout is _DAVIS else ():
            if len(at := _samples(addresses, kind)):
                _extend(readouts[kind], first + at, addresses[at], t[at])
    pairs = list(_pairs(resets, signals))
    windows = [signal.window for _, signal in pairs if signal.window]
    usual = max(set(windows), key=lambda window: window[2] * window[3], default=None)
    pairs = [pair for pair in pairs if pair[1].window == usual]  # a readout that is cut can look like a small window
    times, exposures = np.array([_exposure(*pair) for pair in pairs], np.int64).reshape(-1, 2).T
    frames = stored_frames(path, times, lambda index: file.image(*pairs[index]), exposures)
    source.place_frames(frames, [(usual[0], file.size[0] - usual[1] - usual[3])] if usual else [])
    return source
