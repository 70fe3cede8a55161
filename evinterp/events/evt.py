"""Prophesee's EVT 2.0, 2.1 and 3.0 encodings.

A word's top four bits are its kind. Some kinds set the time or the row for the words that follow, so
each event looks its state up by counting the words of that kind before it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import cv2
import numpy as np

from evinterp.events.source import Source
from evinterp.media import Events

BLOCK_BYTES = 2**19
ROW, OTHER_ROW, SINGLE, VECTOR_BASE, VECTOR_12, VECTOR_8, TIME_LOW = range(7)  # in EVT 3.0
TIME_HIGH, TRIGGER = 8, 10
_UNKNOWN = -(2**14)  # a row or a column, which stays negative whatever is added to it
_NO_TIME = -(2**40)
_LONGEST_WAIT = 2**20  # words that are held back until the next time word shows whether theirs is sound
_FAR_TICKS = 64  # a time word this far from an unbroken run of them is suspect
_LONGEST_BURST = 256  # of faulty time words


def latest(is_kind: np.ndarray, at: np.ndarray, before: int, values: np.ndarray) -> np.ndarray:
    """For each word `at`, the value of the last word of a kind up to it; `before` where there is none."""
    if not len(values):
        return np.full(len(at), before, values.dtype)
    counts: np.ndarray = cv2.integral(is_kind.view(np.uint8)[None])[1, 1:]  # far quicker than `np.cumsum`
    return np.concatenate([np.array([before], values.dtype), values]).take(counts.take(at))


def _set_bits(masks: np.ndarray) -> np.ndarray:
    """The place of every bit that is set, mask by mask."""
    bits = np.unpackbits(masks.astype(masks.dtype.newbyteorder("<")).view(np.uint8), bitorder="little")
    return (np.flatnonzero(bits.view(bool)) & 8 * masks.itemsize - 1).astype(np.int16)


class TimeHighs:
    """The upper bits of the time, with faulty words repaired and the counter's wraps unwound."""

    def __init__(self, bits: int) -> None:
        self._bits, self._modulus = bits, 1 << bits
        self._recent = np.empty(0, np.int64)
        self.last, self.repaired = _NO_TIME, 0

    def unwind(self, stored: np.ndarray, ends: bool) -> np.ndarray:
        """Unless the data `ends`, the last word is only looked at, and must be given again."""
        values, known = np.concatenate([self._recent, stored.astype(np.int64)]), len(self._recent)
        self._repair(values, known, ends)
        values = values if ends else values[:-1]
        if len(values) == known:
            return values[:0]
        # As in OpenEB, any fall of half the range is a wrap, so the words next to it may be lost.
        falls = np.diff(values, prepend=values[0])[known:] <= -self._modulus // 2
        unwound = values[known:] + ((np.cumsum(falls) + max(self.last, 0) // self._modulus) << self._bits)
        self._recent, self.last = values[-2:], int(unwound[-1])
        return unwound

    def _repair(self, values: np.ndarray, known: int, ends: bool) -> None:
        """A sound word lies between its neighbours."""
        if len(values) < 3:
            return
        steps = np.diff(values) % self._modulus
        if not known and steps[0] > _FAR_TICKS and steps[1] <= 1:
            self._flip_into(values, 0, int(values[1]) - 1, 1)
        strays = (np.flatnonzero(self._strays(values[:-2], values[1:-1], values[2:])) + 1).tolist()
        for index, following in zip(strays, [*strays[1:], None], strict=False):
            before, middle, after = values[index - 1 : index + 2]
            if index < known or not self._strays(before, middle, after):
                continue
            if not self._flip_into(values, index, before, (after - before) % self._modulus) and following != index + 1:
                values[index] = before
                self.repaired += 1
        self._bridge_bursts(values)
        steps = np.diff(values[-3:]) % self._modulus
        if ends and len(values) > known and steps[1] > _FAR_TICKS and steps[0] <= 1:
            self._flip_into(values, -1, int(values[-2]), 1)

    def _bridge_bursts(self, values: np.ndarray) -> None:
        """Damage gives several false words in a row, after which an unbroken run goes on where it left off."""
        steps = np.diff(values) % self._modulus
        for last in (np.flatnonzero((steps[:-1] <= 1) & (steps[1:] > 1)) + 1).tolist():
            later = (values[last + 1 : last + _LONGEST_BURST] - values[last]) % self._modulus
            resumed = np.flatnonzero((later[:-1] <= _FAR_TICKS) & (np.diff(later) % self._modulus <= 1))
            if len(resumed) and later[: resumed[0]].max(initial=0) > _FAR_TICKS:
                values[last + 1 : last + 1 + resumed[0]] = values[last]
                self.repaired += int(resumed[0])

    def _strays(self, before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> np.ndarray:
        room = (after - before) % self._modulus
        return (room <= self._modulus // 16) & ((middle - before) % self._modulus > room)

    def _flip_into(self, values: np.ndarray, index: int, lowest: int, room: int) -> bool:
        """Flips one bit of a word, if that brings it within `room` above `lowest`."""
        flipped = values[index] ^ 1 << np.arange(self._bits)
        if len(fitting := flipped[(flipped - lowest) % self._modulus <= room]):
            values[index] = fitting[0]
            self.repaired += 1
        return bool(len(fitting))


class Addresses:
    """EVT 3.0's rows, single events and vectors of events."""

    def __init__(self) -> None:
        self._row, self._column, self._on = _UNKNOWN, _UNKNOWN, False

    def decode(self, kinds: np.ndarray, payloads: np.ndarray) -> list[np.ndarray]:
        """For each event: its word, x, y and polarity. x or y is negative if the word that sets it is missing."""
        counts, x, on = (kinds == SINGLE).view(np.uint8), (payloads & 2047).view(np.int16), payloads >= 2048
        vectors = np.flatnonzero((kinds >= VECTOR_BASE) & (kinds <= VECTOR_8))
        widths = np.array([0, 12, 8])[kinds[vectors] - VECTOR_BASE]
        masks, is_base, advance = (
            payloads[vectors] & ((1 << widths) - 1).astype(np.uint16),
            widths == 0,
            widths.cumsum(),
        )
        everyone, bases = np.arange(len(vectors)), vectors[is_base]
        ends = latest(is_base, everyone, self._column, x[bases] - advance[is_base]) + advance
        x[vectors], on[vectors] = (ends - widths).clip(None, 4096), latest(is_base, everyone, self._on, on[bases])
        counts[vectors] = np.bitwise_count(masks)
        if len(vectors):
            self._column, self._on = int(ends[-1]) if ends[-1] >= 0 else _UNKNOWN, bool(on[vectors[-1]])
        firing = np.flatnonzero(counts.view(np.int8) > 0)
        words = np.repeat(firing, counts[firing]) if len(vectors) else firing
        x[kinds == OTHER_ROW] = _UNKNOWN  # this kind is for grey levels
        is_row = kinds <= OTHER_ROW
        rows = x.take(np.flatnonzero(is_row))
        y = latest(is_row, words, self._row, rows)
        self._row = int(rows[-1]) if len(rows) else self._row
        x = x.take(words)
        if len(vectors):
            x[np.flatnonzero(kinds.take(words) != SINGLE)] += _set_bits(masks)
        return [words, x, y, on.take(words)]


class Decoder:
    """Decodes one stream, and gives its triggers and faults to `source`."""

    word: str
    _high_bits: int

    def __init__(self, source: Source) -> None:
        self._source, self._highs = source, TimeHighs(self._high_bits)

    def decode(self, blocks: Iterable[np.ndarray]) -> Iterator[Events]:
        held, skipped = np.empty(0, self.word), 0
        for block in chain(blocks, [None]):
            held = held if block is None else np.concatenate([held, block])
            heads = self._heads(held)
            kinds = (heads >> 8 * heads.itemsize - 4).astype(np.uint8)
            at = np.flatnonzero(kinds == TIME_HIGH)
            cut = int(at[-1]) if len(at) >= 3 else 0
            ends = block is None or len(held) - cut > _LONGEST_WAIT
            if not (cut := len(held) if ends else cut):
                continue
            before, highs = self._highs.last, self._highs.unwind(heads[at] & (1 << self._high_bits) - 1, ends)
            events, held = self._events(held[:cut], kinds[:cut], before, highs), held[cut:]
            if len(events) and min(events.t[0], events.x.min(), events.y.min()) < 0:
                placed = (events.t >= 0) & (events.x >= 0) & (events.y >= 0)
                events, skipped = events[placed], skipped + len(events) - int(placed.sum())
            yield events
        if skipped:
            self._source.notes.append(f"dropped {skipped:,} events that came before their time or place was given")
        if self._highs.repaired:
            self._source.notes.append(f"repaired {self._highs.repaired:,} faulty time words")

    def _add_triggers(self, words: np.ndarray, times_us: np.ndarray, channel_mask: int) -> None:
        rising = (words & 1 > 0) & (times_us >= 0)
        self._source.triggers.add(times_us[rising], words[rising] >> 8 & channel_mask)

    def _heads(self, words: np.ndarray) -> np.ndarray:
        """The part of each word that starts with its kind."""
        return words

    def _events(self, words: np.ndarray, kinds: np.ndarray, before: int, highs: np.ndarray) -> Events:
        """`highs` has an item for each time word, and `before` is the one that came last."""
        raise NotImplementedError


class Evt2(Decoder):
    word, _high_bits = "<u4", 28

    def _events(self, words: np.ndarray, kinds: np.ndarray, before: int, highs: np.ndarray) -> Events:
        def timed(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            heads = self._heads(words).take(at)
            return heads, latest(kinds == TIME_HIGH, at, before << 6, highs << 6) + (heads >> 22 & 63)

        if len(triggers := np.flatnonzero(kinds == TRIGGER)):
            self._add_triggers(*timed(triggers), 31)
        heads, t = timed(np.flatnonzero(kinds <= 1))
        return Events(t, (heads >> 11 & 2047).astype(np.int16), (heads & 2047).astype(np.int16), heads >= 1 << 28)


class Evt21(Evt2):
    """An EVT 2.0 word, and a mask of the 32 columns from its x."""

    word, head_half = "<u8", 1

    def _heads(self, words: np.ndarray) -> np.ndarray:
        return words.view("<u4")[self.head_half :: 2]

    def _events(self, words: np.ndarray, kinds: np.ndarray, before: int, highs: np.ndarray) -> Events:
        masks = words.view("<u4")[1 - self.head_half :: 2][kinds <= 1]
        events = super()._events(words, kinds, before, highs)[np.repeat(np.arange(len(masks)), np.bitwise_count(masks))]
        return Events(events.t, events.x + _set_bits(masks), events.y, events.p)


class LegacyEvt21(Evt21):
    """The IMX636 sends the halves of a word the other way round."""

    head_half = 0


class Evt3(Decoder):
    word, _high_bits = "<u2", 12

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._addresses, self._time = Addresses(), _NO_TIME

    def _events(self, words: np.ndarray, kinds: np.ndarray, before: int, highs: np.ndarray) -> Events:
        # Sensors repeat the high word; only one that changes starts the low bits again.
        payloads, is_time, changes = words & 4095, kinds == TIME_LOW, np.diff(highs, prepend=before) != 0
        is_time[np.flatnonzero(kinds == TIME_HIGH)[changes]] = True
        at = np.flatnonzero(is_time)
        is_high = kinds[at] == TIME_HIGH
        lows = np.where(is_high, 0, payloads[at]).astype(np.int64)
        # Low bits that start again by themselves show that a high word was lost.
        carries = np.cumsum((np.diff(lows, prepend=self._time & 4095) < -3072) & ~is_high)
        ticks = latest(is_high, np.arange(len(at)), self._time >> 12, highs[changes] - carries[is_high]) + carries
        times = ticks << 12 | lows
        if len(triggers := np.flatnonzero(kinds == TRIGGER)):
            self._add_triggers(words[triggers], latest(is_time, triggers, self._time, times), 15)
        firing, x, y, p = self._addresses.decode(kinds, payloads)
        t = latest(is_time, firing, self._time, times)
        self._time = int(times[-1]) if len(times) else self._time
        return Events(t, x, y, p)
