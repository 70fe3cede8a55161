"""The video's clock against the events', and the offsets worth a closer look."""

from dataclasses import dataclass, replace

import numpy as np

from evinterp.alignment.signals import FramePair, VideoSignal
from evinterp.events.stream import EventStream

FEWEST_PAIRS = 3
NEARBY_US = 10e6  # over this long, drift stays well below a frame period


@dataclass(frozen=True)
class Clock:
    """Event time = offset + (1 + drift) * video time, which is 0 at the first frame."""

    offset_us: float
    drift: float = 0.0

    def to_events(self, video_us: np.ndarray) -> np.ndarray:
        return round(self.offset_us) + np.rint(video_us * (1 + self.drift)).astype(np.int64)

    def window(self, pair: FramePair) -> tuple[int, int]:
        start, end = self.to_events(np.array([pair.start_us, pair.end_us])).tolist()
        return start, end

    def shifted(self, by_us: float) -> "Clock":
        return replace(self, offset_us=self.offset_us + by_us)

    def shared(self, video: VideoSignal, stream: EventStream) -> list[FramePair]:
        """The kept pairs during which the sensor was recording."""
        return [pair for pair in video.pairs if stream.covers(*self.window(pair), share=0.7)]


def busiest(pairs: list[FramePair], count: int) -> list[FramePair]:
    """The busiest pair from each of `count` stretches."""
    groups = np.array_split(np.arange(len(pairs)), min(count, len(pairs)))
    return [max((pairs[index] for index in group), key=lambda pair: pair.activity) for group in groups]


def central(pairs: list[FramePair], count: int) -> list[FramePair]:
    """Busy pairs from near the middle, to which one offset applies whatever the drift."""
    middle = pairs[len(pairs) // 2].start_us
    reach = max(NEARBY_US, sorted(abs(pair.start_us - middle) for pair in pairs)[:FEWEST_PAIRS][-1])
    return busiest([pair for pair in pairs if abs(pair.start_us - middle) <= reach], count)


def likely_offsets(video: VideoSignal, event_activity: np.ndarray, first_event_us: int) -> np.ndarray:
    """Offsets half a period apart, ordered by how well the two recordings' activity rises and falls together."""
    period = video.period_us
    rate = video.activity * period / np.diff(video.times_us)
    even = np.interp(np.arange(max(round(video.times_us[-1] / period), 1)) * period, video.times_us[:-1], rate)
    offsets, scores = [], []
    for phase in range(min(2, len(event_activity))):
        signals = [np.sqrt(signal) for signal in (even, event_activity[phase::2])]
        level, overlap = _correlations(*signals)
        change, _ = _correlations(*(np.diff(signal, prepend=signal[0]) for signal in signals))
        enough = overlap >= min(FEWEST_PAIRS, len(even))
        offsets.append((first_event_us + (np.arange(1 - len(even), len(signals[1])) + phase / 2) * period)[enough])
        scores.append(((np.arctanh(0.95 * level) + np.arctanh(0.95 * change) + 0.2) * np.sqrt(overlap))[enough])
    return np.concatenate(offsets)[np.argsort(-np.concatenate(scores), kind="stable")]


def _correlations(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's coefficient over the overlap at every lag of `a` along `b`, and that overlap's length."""
    size = len(a) + len(b) - 1

    def sums(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        padded = 1 << size.bit_length()
        return np.fft.irfft(np.fft.rfft(u[::-1], padded) * np.fft.rfft(v, padded), padded)[:size]

    a, b = (
        (signal - signal.mean()) / (signal.std() + 1e-12) for signal in (a.astype(np.float64), b.astype(np.float64))
    )
    one_a, one_b = np.ones_like(a), np.ones_like(b)
    count, sum_a, sum_b = np.rint(sums(one_a, one_b)), sums(a, one_b), sums(one_a, b)
    spreads = (sums(a * a, one_b) - sum_a**2 / count) * (sums(one_a, b * b) - sum_b**2 / count)
    return ((sums(a, b) - sum_a * sum_b / count) / np.sqrt(spreads.clip(1e-6))).clip(-1, 1), count
