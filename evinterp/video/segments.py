"""Stretches of an output that are encoded apart, and joined without encoding them again."""

import io
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from evinterp.media import DisplayInfo
from evinterp.video.encoder import Encoder
from evinterp.video.sound import Sound
from evinterp.video.tracks import Kept
from evinterp.video.writer import Destination, Pngs, Written

_HEADER = struct.Struct("<qq?I")  # pts, dts, whether it is a key frame, and the packet's size


class Layout(NamedTuple):
    """Of the images, which decides the codec and the pixel format."""

    shape: Sequence[int]
    dtype: str


class _PacketWriter(Encoder):
    """Stores the packets as the encoder gives them. A container would round their stamps and rewrite their headers."""

    def _open_container(self, format_name: str) -> av.container.OutputContainer:
        self._file = self._draft.open("wb")
        return av.open(io.BytesIO(), "w", format_name)  # it tells the encoder what kind of headers to make

    def _mux(self, packets: Iterable["av.Packet[Any]"]) -> None:
        for packet in packets:
            self._file.write(_HEADER.pack(packet.pts, packet.dts, packet.is_keyframe, packet.size) + bytes(packet))

    def close(self) -> None:
        if self._stream:
            with self._file:
                super().close()


def _read_packets(path: Path, first: int) -> Iterator["av.Packet[Any]"]:
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            pts, dts, is_key, size = _HEADER.unpack(header)
            packet = av.Packet(file.read(size))
            packet.pts, packet.dts, packet.is_keyframe, packet.duration = first + pts, first + dts, is_key, 1
            yield packet


@dataclass(frozen=True)
class SegmentFiles:
    """The segments of one output in a folder. Each is known by its range of frames."""

    folder: Path
    destination: Destination
    rate: Fraction
    display: DisplayInfo

    @property
    def _pngs(self) -> Path:
        return self.folder / "frames"

    def paths(self, frames: range) -> list[Path]:
        if self.destination.output.folder:
            return [self._pngs / Pngs.name(index) for index in frames]
        return [self.folder / f"{frames.start:08d}.packets"]

    def writer(self, frames: range) -> Pngs | Encoder:
        to = self.destination
        if to.output.folder:
            return Pngs(self._pngs, frames.start)
        return _PacketWriter(self.paths(frames)[0], to.path, to.codec, to.crf, self.rate, self.display, None)

    def join(self, parts: list[range], layout: Layout, sound: Sound | Kept | None, keep: bool) -> tuple[Path, Written]:
        """A draft of the output. Without `keep`, it may take the segments' files for itself."""
        to, count = self.destination, parts[-1].stop
        if to.output.folder:
            if not keep:
                return self._pngs, Written(count, Pngs.encoding, [])
            (draft := self.folder / "copy").mkdir(exist_ok=True)
            for path in self.paths(range(count)):
                shutil.copyfile(path, draft / path.name)
            return draft, Written(count, Pngs.encoding, [])
        if isinstance(sound, Kept):
            sound = replace(sound, duration_s=float(count / self.rate))
        draft = self.folder / f"joined{to.path.suffix}"
        encoder = Encoder(draft, to.path, to.codec, to.crf, self.rate, self.display, sound)
        packets = (packet for part in parts for packet in _read_packets(self.paths(part)[0], part.start))
        try:
            with closing(encoder):
                encoder.copy(packets, np.broadcast_to(np.zeros((), layout.dtype), layout.shape))
        except BaseException:
            draft.unlink(missing_ok=True)  # the segments stay, and this may be what filled the disk
            raise
        return draft, Written(count, encoder.encoding, encoder.notes)
