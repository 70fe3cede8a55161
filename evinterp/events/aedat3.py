"""AEDAT 3.0 and 3.1, from cAER: libcaer's packets after a text header. Version 3.0 counts rows from the bottom."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evinterp.errors import Unusable
from evinterp.events import binary, caer
from evinterp.events.aedat2 import DAVIS_SIZES
from evinterp.events.source import CHUNK_EVENTS, Source, choose_camera
from evinterp.media import Events, stored_frames

MAGIC = b"#!AER-DAT3"
_TRIGGER_CHANNELS = {2: 0, 4: 0, 6: 1, 8: 1, 9: 2, 11: 2, 12: 3}  # rising edges and pulses, by special event type
_LAST_KIND = 255


class _File:
    def __init__(self, path: Path, camera: str | None) -> None:
        lines, self.position = binary.read_header(path, "#", "#!END-HEADER")
        header = "\n".join(lines)
        if (match := re.search(r"^#Format: (.*)", header, re.MULTILINE)) and match[1] != "RAW":
            raise Unusable(f"its packets are compressed ({match[1][:40]}); convert it to AEDAT4 with DV")
        chips = {
            f"{number}: {chip}": number for number, chip in re.findall(r"^#Source (\d+): (.*)", header, re.MULTILINE)
        }
        self.chip = choose_camera(path, list(chips), camera) if len(chips) > 1 else next(iter(chips), "")
        self.wanted = int(chips[self.chip]) if len(chips) > 1 else None
        model = re.search(rf"(?:DAVIS|DVS)\D*({'|'.join(DAVIS_SIZES)})", self.chip.upper())
        self.path, self.size, self.from_bottom = (
            path,
            model and DAVIS_SIZES[model[1]],
            header.startswith("#!AER-DAT3.0"),
        )
        if self.from_bottom and not self.size:
            raise Unusable(
                "version 3.0 counts rows from the bottom of a chip that it does not name; convert it with DV"
            )

    def packets(self, position: int, end: int) -> Iterator[tuple[caer.PacketHeader, int, int]]:
        """Each header, with the start and the end of its items. Stops at one that makes no sense."""
        with self.path.open("rb", buffering=0) as file:
            while position + caer.HEADER_BYTES <= end:
                file.seek(position)
                header, start = caer.PacketHeader.parse(file.read(caer.HEADER_BYTES)), position + caer.HEADER_BYTES
                position = start + header.capacity * header.item_bytes
                sized = (
                    header.item_bytes == 8 if header.kind in (caer.SPECIAL, caer.POLARITY) else header.item_bytes > 0
                )
                if not (sized and 0 <= header.kind <= _LAST_KIND and 0 <= header.used <= header.capacity):
                    return
                if position > end or not 0 <= header.overflows < 2**21:
                    return
                yield header, start, position

    def is_wanted(self, header: caer.PacketHeader, kind: int) -> bool:
        return header.kind == kind and self.wanted in (None, header.source)

    def read(self, start: int, count: int) -> bytes:
        return binary.read_words(self.path, start, "u1", count).tobytes()

    def items(self, packets: list[tuple[caer.PacketHeader, int]]) -> tuple[np.ndarray, np.ndarray]:
        """The data words and times of the valid items in these packets."""
        payloads = []
        with self.path.open("rb", buffering=0) as file:
            for header, start in packets:
                file.seek(start)
                payloads.append(file.read(8 * header.used))
        data, t = caer.join_items(payloads, [header.base_us for header, _ in packets])
        valid = data & 1 > 0
        return (data, t) if valid.all() else (data[valid], t[valid])

    def events(self, position: int, end: int) -> Events:
        packets = [each[:2] for each in self.packets(position, end) if self.is_wanted(each[0], caer.POLARITY)]
        events = caer.polarity_events(*self.items(packets))
        return replace(events, y=self.size[0] - 1 - events.y) if self.from_bottom and self.size else events

    def frames(self, header: caer.PacketHeader, start: int) -> Iterator[tuple[caer.FrameHeader, int]]:
        for position in range(start, start + header.used * header.item_bytes, header.item_bytes):
            frame = caer.FrameHeader.parse(self.read(position, caer.FRAME_HEADER_BYTES), header.base_us)
            fits = 0 < 2 * frame.width * frame.height * _channels(frame) <= header.item_bytes - caer.FRAME_HEADER_BYTES
            if frame.info & 1 and fits:
                top = self.size[0] - frame.y - frame.height if self.from_bottom and self.size else frame.y
                yield frame._replace(y=top), position + caer.FRAME_HEADER_BYTES

    def image(self, frame: caer.FrameHeader, position: int) -> np.ndarray:
        shape = frame.height, frame.width, _channels(frame)
        image = binary.read_words(self.path, position, "<u2", int(np.prod(shape))).reshape(shape)
        return image[:: -1 if self.from_bottom else 1, :, 2::-1]


def _channels(frame: caer.FrameHeader) -> int:
    return frame.info >> 1 & 7


def open_aedat3(path: Path, camera: str | None) -> Source:
    file, chunks, found = _File(path, camera), list[partial[Events]](), list[tuple[caer.FrameHeader, int]]()
    source = Source(path, f"AEDAT 3 ({file.chip.partition(': ')[2]})" if file.chip else "AEDAT 3", chunks, file.size)
    first = end = file.position
    held = 0
    for header, start, end in file.packets(first, path.stat().st_size):
        if file.is_wanted(header, caer.FRAME):
            found += file.frames(header, start)
        elif file.is_wanted(header, caer.SPECIAL):
            data, t = file.items([(header, start)])
            channels = np.array([_TRIGGER_CHANNELS.get(kind, -1) for kind in (data >> 1 & 127).tolist()], int)
            source.triggers.add(t[channels >= 0], channels[channels >= 0])
        elif file.is_wanted(header, caer.POLARITY) and (held := held + header.used) >= CHUNK_EVENTS:
            chunks.append(partial(file.events, first, end))
            first, held = end, 0
    chunks.append(partial(file.events, first, end))
    if end != path.stat().st_size:
        source.note_cut(end)
    starts, ends = np.array([(frame.start_us, frame.end_us) for frame, _ in found], np.int64).reshape(-1, 2).T
    frames = stored_frames(path, (starts + ends) // 2, lambda index: file.image(*found[index]), ends - starts)
    source.place_frames(frames, [(frame.x, frame.y) for frame, _ in found])
    return source
