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

_LONGEST_PLACEHOLDER = 8  # bytes: an MPEG-4 packet that only says "as before"


def demux(container: av.container.InputContainer, stream: av.stream.Stream) -> Iterator["av.Packet[Any]"]:
    """A stream's packets, up to the end of the file or to damage that FFmpeg cannot get past."""
    with suppress(av.InvalidDataError):
        yield from (packet for packet in container.demux(stream) if packet.size)


def _or_nan(value: int | None) -> float:
    return np.nan if value is None else value


class Packets:
    """`pts` and `dts` count ticks, and `offsets` bytes. Each is NaN where the file does not say."""

    def __init__(self, path: Path, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self.path, self.stream_index = path, stream.index
        self.tick = as_fraction(stream.time_base or 1)
        self.is_raw = bool(container.format.flags & Flags.no_timestamps.value)
        self.clock_may_jump = bool(container.format.flags & Flags.ts_discont.value)
        values, vp8 = array("d"), stream.codec_context.name == "vp8"
        for packet in demux(container, stream):
            hidden = packet.is_discard or (vp8 and not memoryview(packet)[0] & 0x10)  # VP8's show_frame bit
            values.extend(map(_or_nan, (packet.pts, packet.dts, packet.pos)))
            values.extend((packet.is_keyframe, hidden, packet.is_corrupt, packet.size <= _LONGEST_PLACEHOLDER))
        table = np.array(values).reshape(-1, 7)
        if self.clock_may_jump:  # the last packet of a renumbered track comes out at the end of the file
            known = np.maximum.accumulate(np.arange(len(table)) * ~np.isnan(table[:, 2]))
            table = table[np.argsort(np.nan_to_num(table[known, 2]), kind="stable")]
        self.pts, self.dts, self.offsets = table[:, :3].T
        self.key, self.hidden, self.corrupt, self.placeholder = table[:, 3:].T.astype(bool)
        offsets, rows, counts = np.unique(self.offsets, return_index=True, return_counts=True)
        alone = (counts == 1) & ~np.isnan(offsets)
        self._known_offsets, self._known_rows = offsets[alone], rows[alone]

    def __len__(self) -> int:
        return len(self.pts)

    def has_losses(self) -> bool:
        """Whether the container lost bytes. A join looks the same, but has a key frame within two packets."""
        key = np.append(self.key, [False, False])
        return bool((self.corrupt & ~key[1:-1] & ~key[2:]).any())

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
