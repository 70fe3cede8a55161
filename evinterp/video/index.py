"""Which packet holds each frame of a video, and when the frame is shown."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from evinterp.timeline import DEFAULT_RATE
from evinterp.video import stamps
from evinterp.video.container import as_fraction
from evinterp.video.decoder import decode
from evinterp.video.packets import Packets

_ORDER_PROBE = 8  # frames: enough to meet a B-frame


@dataclass(frozen=True)
class Part:
    """A run of packets on one clock, which a new decoder can start on. Files that were joined have several."""

    rows: range
    frames: range
    shift_s: float  # from the part's own clock to that of the whole video
    start_s: float  # on the whole video's clock, as is the end of its last frame
    end_s: float


class FrameIndex:
    """`rows` and `times_s` have an entry for each frame, in the order shown."""

    def __init__(self, packets: Packets, stream: av.VideoStream, format_name: str) -> None:
        self.packets, context = packets, stream.codec_context
        self._avi, self._delay, self._h264 = format_name == "avi", context.reorder_depth, context.name == "h264"
        self._coded_rate = as_fraction(context.framerate) if context.framerate else None
        stated = stream.guessed_rate, stream.average_rate, self._coded_rate
        self._rates = [as_fraction(rate) for rate in stated if rate] or [DEFAULT_RATE]
        if not format_name.startswith("matroska"):  # elsewhere the mean rate is only worked out from the stamps
            del self._rates[1:]
        self.rate = self._rates[0]
        self.first: av.VideoFrame | None = None  # for its size, format and tags; its pixels are not exact
        self.parts: list[Part] = []
        self.unreadable = 0  # packets, in parts that give no frame
        self.has_losses = False  # whether packets that should give frames are left out
        rows, times = [np.empty(0, int)], [np.empty(0)]
        self._stamps, runs = self._read_stamps()
        for run in runs:
            if packets.clock_may_jump:  # a recording of a broadcast starts anywhere
                run = run[int(packets.key[run].argmax()) :]
            if len(shown := self._shown(run)):
                rows.append(shown)
                first_key = run.start + np.flatnonzero(packets.key[run] & ~packets.hidden[run])[:1]
                self.has_losses |= not np.isin(first_key, shown).all()
                times.append(self._append(run, self._times(shown)))
            else:
                self.unreadable += len(run)
        self.rows, self.times_s = np.concatenate(rows), np.concatenate(times)

    @property
    def steady_clock(self) -> bool:
        return len(self.parts) == 1 and not self.packets.clock_may_jump

    def _period(self, rate: Fraction) -> float:
        """In ticks."""
        return float(1 / (rate * self.packets.tick))

    def _read_stamps(self) -> tuple[np.ndarray, list[range]]:
        """Each packet's stamp, and the runs of packets that share a clock."""
        packets = self.packets
        if packets.is_raw or self._avi:
            return packets.dts * (np.nan if packets.is_raw else 1), [range(len(packets))]
        if not packets.clock_may_jump:
            return packets.pts, stamps.split_at_restarts(packets.pts, packets.key)
        damage = np.where(stamps.stray_stamps(packets.dts), np.nan, 0)
        return packets.pts + damage, stamps.split_at_jumps(packets.dts + damage, packets.key, packets.tick)

    def _shown(self, run: range) -> np.ndarray:
        """The rows that give frames, in the order shown."""
        rows = np.array(run, int)[~self.packets.hidden[run]]
        order = np.argsort(self._stamps[rows], kind="stable")
        moves = np.abs(order - np.arange(len(rows)))
        # Some tools stamp B-frames in decoding order. Only the decoder can tell that from having none.
        probed = _ORDER_PROBE if self._delay and not moves.any() else 1
        frames = filter(None, decode(self.packets, run, order_only=True) if len(rows) else ())
        if (first := next(frames, None)) is None:
            return rows[:0]
        self.first = self.first or first
        opening = [first.pts, *(frame.pts for frame in islice(frames, probed - 1))]
        if moves.max() <= stamps.DEEPEST_REORDERING and self._stamps_give_order(rows[order], first):
            shown = rows[order][np.argmax(rows[order] == first.pts) :]  # earlier frames refer to some that are gone
            if shown[: len(opening)].tolist() == opening:
                return shown
        shown = self._decoded_order(run)
        if len(shown) and not (self._h264 and first.interlaced_frame):
            expected = rows[(rows > shown[0] + _ORDER_PROBE) & ~self.packets.placeholder[rows]]
            self.has_losses |= not np.isin(expected, shown).all()
        return shown

    def _stamps_give_order(self, rows: np.ndarray, first: av.VideoFrame) -> bool:
        steps = np.diff(self._stamps[rows])
        whole_frames = self._coded_rate and (steps > 0.75 * self._period(self._coded_rate)).all()
        if self._h264 and first.interlaced_frame and not whole_frames:
            return False  # each field may have a packet of its own
        if not self._delay:
            return bool((steps >= 0).all() or np.isnan(self._stamps[rows]).all())
        return not self._avi and bool((steps > 0).all())

    def _decoded_order(self, run: range) -> np.ndarray:
        rows: dict[int | None, None] = {}
        for threads in True, False:  # with threads, a refused packet can take good frames with it
            rows.clear()
            for frame in decode(self.packets, run, threads, order_only=True):
                if frame is None and threads:
                    break
                rows[frame and frame.pts] = None
            else:
                break
        return np.array([row for row in rows if row is not None], int)

    def _times(self, shown: np.ndarray) -> np.ndarray:
        """Seconds on the part's own clock."""
        tick, values = self.packets.tick, self._stamps[shown]
        if self.first and self.first.interlaced_frame and self._h264:
            self.rate = self._coded_rate or self.rate  # the container's may count fields
        if self._avi and 0 < self._delay < len(shown):  # a frame appears when a later packet is due
            values = np.sort(values)
            values = np.append(values[self._delay :] - values[self._delay] + values[0], np.full(self._delay, np.nan))
        elif not np.isnan(values).any():
            moves = np.abs(np.argsort(np.argsort(values, kind="stable")) - np.arange(len(values)))
            values = np.where(moves > stamps.DEEPEST_REORDERING, np.nan, values)  # damaged stamps
            for rate in self._rates:
                if (exact := stamps.unrounded(np.sort(values), self._period(rate))) is not None:
                    self.rate = rate
                    return exact * float(tick)
        return stamps.filled(values, self._period(self.rate)) * float(tick)

    def _append(self, run: range, times: np.ndarray) -> np.ndarray:
        """Starts a part where the one before it ends."""
        first, shift = (self.parts[-1].frames.stop, self.parts[-1].end_s - times[0]) if self.parts else (0, 0.0)
        stated = float(1 / self.rate)
        usual = float(np.median(np.diff(times))) if len(times) > 1 else stated
        period = stated if abs(usual - stated) <= self.packets.tick else usual
        times = times + shift
        self.parts.append(Part(run, range(first, first + len(times)), shift, times[0], times[-1] + period))
        return times

    def key_frames(self, part: Part) -> np.ndarray:
        """The frames that decoding may start from."""
        return part.frames.start + np.flatnonzero(self.packets.key[self.rows[part.frames.start : part.frames.stop]])
