"""A table of a video stream's packets in decoding order, and reading on from any row of it."""

from array import array
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.format import Flags

from evinterp.video.container import as_fraction, open_container

_LONGEST_FRAMING = 128  # bytes: the headers of a cluster and of a block
_LONGEST_PLACEHOLDER = 8  # bytes: an MPEG-4 packet that only says "as before"


def demux(container: av.container.InputContainer, *streams: av.stream.Stream) -> Iterator["av.Packet[Any]"]:
    """The packets of some streams, or else of all, up to the end or to damage that FFmpeg cannot get past."""
    with suppress(av.InvalidDataError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def _or_nan(value: int | None) -> float:
    return np.nan if value is None else value


class _Skips:
    """Finds where FFmpeg passed over damage in Matroska, which it does by going on at the next cluster."""

    def __init__(self) -> None:
        self.offsets: list[int] = []  # of the packets after them
        self._start, self._end = -1, 0

    def add(self, packet: "av.Packet[Any]") -> None:
        if packet.pos is not None and packet.pos != self._start:  # laced packets share one offset
            if self._end and packet.pos - self._end > _LONGEST_FRAMING:
                self.offsets.append(packet.pos)
            self._start = self._end = packet.pos
        self._end += packet.size + sum(side.data_size for side in packet.iter_sidedata())


class Packets:
    """`pts` and `dts` count ticks, and `offsets` bytes. Each is NaN where the file does not say."""

    def __init__(self, path: Path, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self.path, self.stream_index = path, stream.index
        self.tick = as_fraction(stream.time_base or 1)
        self.is_raw = bool(container.format.flags & Flags.no_timestamps.value)
        self.clock_may_jump = bool(container.format.flags & Flags.ts_discont.value)
        values, vp8 = array("d"), stream.codec_context.name == "vp8"
        skips = _Skips() if container.format.name.startswith("matroska") else None
        for packet in demux(container, *(() if skips else (stream,))):
            if skips:
                skips.add(packet)
            if packet.stream_index != stream.index:
                continue
            hidden = packet.is_discard or (vp8 and not memoryview(packet)[0] & 0x10)  # VP8's show_frame bit
            values.extend(map(_or_nan, (packet.pts, packet.dts, packet.pos)))
            values.extend((packet.is_keyframe, hidden, packet.is_corrupt, packet.size <= _LONGEST_PLACEHOLDER))
        table = np.array(values).reshape(-1, 7)
        if self.clock_may_jump:  # the last packet of a renumbered track comes out at the end of the file
            known = np.maximum.accumulate(np.arange(len(table)) * ~np.isnan(table[:, 2]))
            table = table[np.argsort(np.nan_to_num(table[known, 2]), kind="stable")]
        self.pts, self.dts, self.offsets = table[:, :3].T
        self.key, self.hidden, self.corrupt, self.placeholder = table[:, 3:].T.astype(bool)
        if len(table) > 1:
            self.hidden[-1] |= self.corrupt[-1]  # the file ends inside it
        self._after_skips = np.searchsorted(self.offsets, skips.offsets if skips else [])
        offsets, rows, counts = np.unique(self.offsets, return_index=True, return_counts=True)
        alone = (counts == 1) & ~np.isnan(offsets)
        self._known_offsets, self._known_rows = offsets[alone], rows[alone]

    def __len__(self) -> int:
        return len(self.pts)

    def has_losses(self) -> bool:
        """Whether the container is known to have lost some of the stream."""
        key = np.append(self.key, [False, False])
        if (self.corrupt & ~key[1:-1] & ~key[2:]).any():  # a join is flagged too, just before its key frame
            return True
        # Skipped bytes may be padding or an index, unless time is missing at the same place.
        steps = np.diff(np.sort(self.pts))
        rows = self._after_skips[self._after_skips < len(self)]
        return any(steps[max(row - 2, 0) : row + 1].max(initial=0) > 1.5 * np.median(steps) + 1 for row in rows if row)

    def read(self, container: av.container.InputContainer, rows: range) -> Generator["av.Packet[Any]", None, None]:
        """The packets of `rows`, from a newly opened container. Each has its row as its `pts`.

        A decoder hands that number on to the frame, which a file's own stamps cannot be trusted to identify.
        """
        # Start a key frame early, as containers differ on which stamp a seek goes by.
        earlier = np.flatnonzero(self.key[: rows.start] & ~np.isnan(self.offsets[: rows.start]))
        if len(earlier) > 1:
            with suppress(av.FFmpegError):
                self._seek(container, int(earlier[-1]))
            if not (yield from self._numbered(container, rows, None)):
                with open_container(self.path) as again:
                    yield from self._numbered(again, rows, -1)
        else:
            yield from self._numbered(container, rows, -1)

    def _seek(self, container: av.container.InputContainer, row: int) -> None:
        if self.clock_may_jump or self.is_raw:
            container.seek(int(self.offsets[row]), unsupported_byte_offset=True)
        elif not np.isnan(stamp := np.fmin(self.pts[row], self.dts[row])):
            container.seek(int(stamp), stream=container.streams[self.stream_index])

    def _numbered(
        self, container: av.container.InputContainer, rows: range, row: int | None
    ) -> Generator["av.Packet[Any]", None, bool]:
        """`row` is that of the packet before, if known. Returns False where a seek has landed past `rows.start`."""
        started = False
        for packet in demux(container, container.streams[self.stream_index]):
            found = self._row_at(packet.pos)
            row = found if found is not None else None if row is None else row + 1
            if row is None or row < rows.start:
                continue
            if row > rows.start and not started:
                return False
            started = True
            if row in rows:
                packet.pts, packet.dts = row, None
                yield packet
            if row == rows[-1]:
                break
        return started

    def _row_at(self, offset: int | None) -> int | None:
        place = np.searchsorted(self._known_offsets, _or_nan(offset))
        found = place < len(self._known_offsets) and self._known_offsets[place] == offset
        return int(self._known_rows[place]) if found else None
