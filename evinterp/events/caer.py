"""libcaer's packets, which AEDAT 3, the DDD data sets and a ROS driver all store."""

import struct
from typing import NamedTuple

import numpy as np

from evinterp.media import Events

SPECIAL, POLARITY, FRAME = range(3)
HEADER_BYTES, FRAME_HEADER_BYTES = 28, 36


class PacketHeader(NamedTuple):
    kind: int
    source: int
    item_bytes: int
    time_offset: int
    overflows: int
    capacity: int
    used: int

    @staticmethod
    def parse(data: bytes) -> "PacketHeader":
        return PacketHeader(*struct.unpack_from("<hhiiiii4x", data))

    @property
    def base_us(self) -> int:
        return self.overflows << 31


class FrameHeader(NamedTuple):
    info: int
    start_us: int  # of the exposure
    end_us: int
    width: int
    height: int
    x: int
    y: int

    @staticmethod
    def parse(data: bytes, base_us: int) -> "FrameHeader":
        info, start, end, *place = struct.unpack_from("<I8xIIiiii", data)
        return FrameHeader(info, base_us + start, base_us + end, *place)


def join_items(payloads: list[bytes], bases_us: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The data words and the times of the 8-byte items in several packets."""
    data, t = np.frombuffer(b"".join(payloads), "<u4").reshape(-1, 2).T
    return data, t + np.repeat(np.array(bases_us, np.int64), [len(payload) // 8 for payload in payloads])


def polarity_events(data: np.ndarray, t_us: np.ndarray) -> Events:
    return Events(t_us, (data >> 17).astype(np.int16), (data >> 2 & 0x7FFF).astype(np.int16), data & 2 > 0)
