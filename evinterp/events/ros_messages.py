"""The ROS messages of event cameras, in ROS 1's serialisation and in ROS 2's CDR.

They are parsed here because rosbags makes a Python object of every event, and rejects the message
definitions that some ROS 2 recorders store.
"""

import re
import struct
from typing import NamedTuple

import cv2
import numpy as np

from evinterp.errors import Unusable
from evinterp.media import Events

EVENT_ARRAYS = "dvs_msgs/msg/EventArray", "prophesee_event_msgs/msg/EventArray"
EVENT_PACKET = "event_camera_msgs/msg/EventPacket"
IMAGE, COMPRESSED_IMAGE, INT32 = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", "std_msgs/msg/Int32"
_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
_ALIGNED_EVENT = np.dtype([*_EVENT.descr[:2], ("gap", "V2"), *_EVENT.descr[2:], ("end", "V1")])
_PLAIN = re.compile(r"(mono|bgra?|rgba?|bayer_[rgb]{4})(8|16)|8UC([134])")
_YUV = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2"}


class Packet(NamedTuple):
    """An `EventPacket`: events in one of several encodings."""

    stamp_ns: int
    size: tuple[int, int]
    base_ns: int
    encoding: str
    payload: memoryview


class Message:
    """Reads a message's fields in order. CDR has four bytes of preamble, and aligns each number to its size."""

    def __init__(self, data: bytes, cdr: bool) -> None:
        if cdr and data[1] != 1:
            raise ValueError("a message is not little-endian CDR")
        self._data, self._cdr, self._position = memoryview(data)[4 * cdr :], cdr, 0

    def number(self, code: str) -> int:
        size = struct.calcsize("<" + code)
        start = self._position + (-self._position % size if self._cdr else 0)
        self._position = start + size
        return int(struct.unpack_from("<" + code, self._data, start)[0])

    def _take(self, count: int) -> memoryview:
        start, self._position = self._position, self._position + count
        if self._position > len(self._data):
            raise ValueError("a message ends early")
        return self._data[start : self._position]

    def _bytes(self) -> memoryview:
        return self._take(self.number("I"))

    def _text(self) -> str:
        return bytes(self._bytes()).rstrip(b"\0").decode(errors="replace")

    def stamp_ns(self) -> int:
        """Reads the header, with which every message but a plain number starts."""
        if not self._cdr:
            self.number("I")
        stamp = self.number("I") * 10**9 + self.number("I")
        self._bytes()
        return stamp

    def _size(self) -> tuple[int, int]:
        return self.number("I"), self.number("I")

    def event_array(self) -> tuple[tuple[int, int], bytes | memoryview]:
        """The sensor's size, and records for `array_events`."""
        _, size, count = self.stamp_ns(), self._size(), self.number("I")
        if not self._cdr or not count:
            return size, self._take(count * _EVENT.itemsize)
        # Alignment pads every event but the first between y and the time, and all but the last after its polarity.
        stored = self._take(count * _ALIGNED_EVENT.itemsize - 3)
        return size, b"".join([stored[:4], bytes(2), stored[4:], bytes(1)])

    def event_packet(self) -> Packet:
        stamp, size, _, base, encoding = self.stamp_ns(), self._size(), self.number("Q"), self.number("q"), self._text()
        if self.number("B"):
            raise Unusable("its events are big-endian, which no driver is known to write; record it again")
        return Packet(stamp, size, base, encoding, self._bytes())

    def image(self, compressed: bool) -> np.ndarray | None:
        """In OpenCV's layout; None for what is not a picture, such as depth."""
        self.stamp_ns()
        if compressed:
            if "depth" in self._text().lower():
                return None
            image = cv2.imdecode(np.frombuffer(self._bytes(), np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if image is None:
                raise ValueError("a compressed image cannot be decoded")
            return image
        (height, width), encoding, big_endian, step = self._size(), self._text(), self.number("B"), self.number("I")
        rows = np.frombuffer(self._bytes(), np.uint8).reshape(height, step)
        if encoding in _YUV:
            pairs = rows[:, : 2 * width].reshape(height, width, 2)
            return cv2.cvtColor(pairs, getattr(cv2, f"COLOR_YUV2BGR_{_YUV[encoding]}"))
        if not (match := _PLAIN.fullmatch(encoding)):
            return None
        kind, depth = match[1] or "", 2 if match[2] == "16" else 1
        channels = int(match[3] or (len(kind) if kind[:3] in ("bgr", "rgb") else 1))
        stored = np.ascontiguousarray(rows[:, : width * channels * depth]).view(f"{'>' if big_endian else '<'}u{depth}")
        image = stored.astype(f"u{depth}", copy=False).reshape(height, width, channels)
        if kind.startswith("bayer"):
            return cv2.cvtColor(image, getattr(cv2, f"COLOR_Bayer{kind[6:].upper()}2BGR", -1))
        return image[..., 2::-1] if kind.startswith("rgb") else image


def array_events(records: list[bytes | memoryview], cdr: bool) -> Events:
    joined = np.frombuffer(b"".join(records), _ALIGNED_EVENT if cdr else _EVENT)
    t = joined["s"].astype(np.int64) * 10**6 + (joined["ns"] + 500) // 1000
    return Events(t, joined["x"].copy(), joined["y"].copy(), joined["p"] > 0)
