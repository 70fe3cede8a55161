"""Changes the tempo of sound at its own pitch: a phase vocoder with phases locked to spectral peaks.

FFmpeg's atempo is early by 13 to 25 ms of input, depending on the sound, and slow motion multiplies that.
Here the middle of every window is taken from exactly the time that it stands for.
"""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from evinterp.media import SAMPLE_RATE

Tempo = float | Callable[[float], float]  # below 1 is slower; a changing one gives input seconds for output seconds

WINDOW = 2048  # 43 ms, which resolves the harmonics of a low voice
HOP = WINDOW // 4
_HANN = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
_OVERLAP_GAIN = float((_HANN**2).sum() / HOP)


def stretched(blocks: Iterator[np.ndarray], tempo: Tempo) -> Iterator[np.ndarray]:
    """Output sample n has the sound of input sample n * tempo. Both are endless runs of [channel, sample]."""
    source = _Samples(blocks)
    previous, turn = None, np.zeros(WINDOW // 2 + 1)
    pending = np.zeros((source.channels, WINDOW), np.float32)
    for middle in count(HOP - WINDOW // 2, HOP):
        heard = tempo(middle / SAMPLE_RATE) * SAMPLE_RATE if callable(tempo) else middle * tempo
        samples = source.take(round(heard) - WINDOW // 2 - HOP, WINDOW + HOP)
        hop_earlier, spectrum = np.fft.rfft(np.stack([samples[:, :WINDOW], samples[:, HOP:]]) * _HANN)
        if previous is not None:
            # Turn each partial so that it continues the last window. One turn for all channels keeps their balance.
            turn = (turn + np.angle((previous * hop_earlier.conj()).sum(0)))[_nearest_peaks(np.abs(spectrum).sum(0))]
        previous = spectrum
        pending += np.fft.irfft(spectrum * np.exp(1j * turn).astype(np.complex64)) * (_HANN / _OVERLAP_GAIN)
        if middle >= WINDOW // 2:
            yield pending[:, :HOP]
        pending = np.concatenate([pending[:, HOP:], np.zeros_like(pending[:, :HOP])], 1)


def _nearest_peaks(magnitudes: np.ndarray) -> np.ndarray:
    padded = np.concatenate([[-1], magnitudes, [-1]])
    peaks = np.flatnonzero((magnitudes > padded[:-2]) & (magnitudes >= padded[2:]))
    return peaks[np.searchsorted((peaks[:-1] + peaks[1:]) / 2, np.arange(len(magnitudes)))]


class _Samples:
    """Windows on a run of blocks, which must be asked for in order. Before the first block is silence."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._held, self._start = blocks, next(blocks), 0
        self.channels = len(self._held)

    def take(self, start: int, length: int) -> np.ndarray:
        while self._start + self._held.shape[1] < start + length:
            used = min(max(start - self._start, 0), self._held.shape[1])
            self._held, self._start = np.concatenate([self._held[:, used:], next(self._blocks)], 1), self._start + used
        samples = self._held[:, max(start - self._start, 0) : max(start + length - self._start, 0)]
        return samples if start >= 0 else np.pad(samples, ((0, 0), (length - samples.shape[1], 0)))
