"""AEDAT4, from iniVation's cameras.

The packets are walked here rather than by dv-processing, which hangs on a damaged packet, cannot
open a cut file, and finds nothing by time in some cameras' recordings.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import lz4.frame
import numpy as np
import zstandard

from evinterp.errors import PARSE_ERRORS, Unusable
from evinterp.events.flatbuffer import Table
from evinterp.events.source import CHUNK_EVENTS, Loader, Source, choose_camera
from evinterp.media import Events, stored_frames

MAGIC = b"#!AER-DAT4.0\r\n"
LARGEST_HEADER = 2**22
_EVENT = np.dtype(
    {"names": list("txyp"), "formats": ["<i8", "<i2", "<i2", "u1"], "offsets": [0, 8, 10, 12], "itemsize": 16}
)
_PIXELS = {0: "u1", 2: "<u2"}  # by the depth bits of an OpenCV type code
_TRIGGER_CHANNELS = {1: 0, 3: 0, 4: 1}  # rising edges and pulses at the input, and rising edges of the generator
_RENDERED = 2, 3, 4, 5, 6  # the sources of frames that DV drew from events
_RENDERERS = re.compile("accumul|visuali|preview", re.IGNORECASE)  # for files from before frames had a source


class _Stream(NamedTuple):
    id: int
    kind: str
    name: str
    camera: str
    size: tuple[int, int] | None
    module: str


class _Packet(NamedTuple):
    position: int
    length: int


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.source = path, Source(path, "AEDAT4", [])
        with path.open("rb") as file:
            file.seek(len(MAGIC))
            (length,) = struct.unpack("<I", file.read(4))
            header = Table(file.read(min(length, LARGEST_HEADER)))
        self.compression = header.number(0, "i")
        if self.compression not in range(5):
            raise ValueError(f"unknown compression {self.compression}")
        self.streams = _describe(header.array(2, np.uint8).tobytes())
        self.packets = self._walk(len(MAGIC) + 4 + length, header.number(1, "q", -1))

    def _walk(self, position: int, table_position: int) -> dict[int, list[_Packet]]:
        size, known = self.path.stat().st_size, {stream.id for stream in self.streams}
        end = table_position if position <= table_position <= size else size
        packets = defaultdict(list)
        with self.path.open("rb", buffering=0) as file:
            while position + 8 <= end:
                file.seek(position)
                stream, length = struct.unpack("<ii", file.read(8))
                if stream not in known or not 0 < length <= end - position - 8:
                    break
                packets[stream].append(_Packet(position + 8, length))
                position += 8 + length
        if position != end or end != table_position:
            self.source.note_cut(position)
        return packets

    def table(self, packet: _Packet) -> Table:
        with self.path.open("rb") as file:
            file.seek(packet.position)
            body = file.read(packet.length)
        if self.compression in (1, 2):
            body = lz4.frame.decompress(body)
        elif self.compression in (3, 4):
            try:
                body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
            except zstandard.ZstdError as error:
                raise ValueError(error) from error
        return Table(memoryview(body)[4:])

    def skip(self) -> None:
        self.source.note_once(f"{self.path.name} has damaged packets, which are left out")

    def events(self, packets: list[_Packet]) -> Events:
        parts = [np.empty(0, _EVENT)]
        for packet in packets:
            try:
                parts.append(self.table(packet).array(0, _EVENT))
            except (*PARSE_ERRORS, MemoryError):
                self.skip()
        t, x, y, p = (np.concatenate([part[name] for part in parts]) for name in "txyp")
        return Events(t, x, y, p > 0)

    def image(self, frame: Table) -> np.ndarray:
        code = frame.number(5, "b")
        pixels = frame.array(10, np.uint8).view(_PIXELS[code & 7])
        return pixels.reshape(frame.number(7, "h"), frame.number(6, "h"), (code >> 3) + 1)

    def add_frames(self, stream: _Stream) -> None:
        found, drawn = [], _RENDERERS.search(f"{stream.module} {stream.name}")
        for packet in self.packets[stream.id]:
            try:
                frame = self.table(packet)
                self.image(frame)
                start, exposure = frame.number(0, "q"), frame.number(11, "q")
                if not exposure and frame.number(4, "q"):  # older files give the exposure's two ends
                    start, exposure = frame.number(3, "q"), frame.number(4, "q") - frame.number(3, "q")
                if (origin := frame.number(12, "b")) in _RENDERED or (drawn and not origin):
                    self.source.no_frames = "its frames were drawn from its events, not taken by a camera"
                else:
                    found.append(
                        (start + exposure // 2, exposure, packet, (frame.number(8, "h"), frame.number(9, "h")))
                    )
            except (*PARSE_ERRORS, MemoryError):
                self.skip()
        times, exposures = (np.array([row[column] for row in found], np.int64) for column in (0, 1))
        frames = stored_frames(self.path, times, lambda index: self.image(self.table(found[index][2])), exposures)
        positions = {row[3] for row in found}
        if stream.size == self.source.size or positions != {(0, 0)}:
            self.source.place_frames(frames, positions)
        else:  # scaled, or from another sensor
            self.source.frames = frames

    def add_triggers(self, stream: _Stream) -> None:
        found = []
        for packet in self.packets[stream.id]:
            try:
                found += [(each.number(0, "q"), each.number(1, "b")) for each in self.table(packet).tables(0)]
            except (*PARSE_ERRORS, MemoryError):
                self.skip()
        rising = [(time, _TRIGGER_CHANNELS[kind]) for time, kind in found if kind in _TRIGGER_CHANNELS]
        self.source.triggers.add(*np.array(rising, np.int64).reshape(-1, 2).T)

    def chunks(self, stream: _Stream) -> Iterator[Loader]:
        group: list[_Packet] = []
        held = 0
        for packet in self.packets[stream.id]:
            group.append(packet)
            held += packet.length
            if held >= 4 * CHUNK_EVENTS:
                yield partial(self.events, group)
                group, held = [], 0
        yield partial(self.events, group)


def _describe(xml: bytes) -> list[_Stream]:
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise ValueError("its description is unreadable") from error
    streams = []
    for node in root.findall("node[@name='outInfo']/node"):
        facts = {attribute.get("key"): attribute.text or "" for attribute in node.iter("attr")}
        size = (int(facts["sizeY"]), int(facts["sizeX"])) if "sizeX" in facts else None
        name, camera, module = (facts.get(key, "") for key in ("originalOutputName", "source", "originalModuleName"))
        streams.append(_Stream(int(node.attrib["name"]), facts["typeIdentifier"], name, camera, size, module))
    return streams


def open_aedat4(path: Path, camera: str | None) -> Source:
    file = _File(path)
    cameras = sorted({stream.camera for stream in file.streams if stream.kind in ("EVTS", "FRME")})
    if not cameras:
        raise Unusable("holds neither events nor frames; record again with the event stream on")
    chosen = choose_camera(path, cameras, camera)

    def streams(kind: str, usual_name: str) -> list[_Stream]:
        """A camera's own output comes before what DV's modules made from it."""
        own = [stream for stream in file.streams if stream.kind == kind and stream.camera == chosen]
        return sorted(own, key=lambda stream: stream.name != usual_name)

    source = file.source
    source.format = f"AEDAT4 ({chosen})"
    for stream in streams("EVTS", "events")[:1]:
        source.chunks, source.size = file.chunks(stream), stream.size
    for stream in streams("FRME", "frames"):
        if source.frames is None:
            file.add_frames(stream)
    for stream in streams("TRIG", "triggers")[:1]:
        file.add_triggers(stream)
    return source
