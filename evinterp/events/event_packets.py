"""The encodings of `event_camera_msgs/EventPacket`, decoded onto the ROS clock that images are stamped by."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from evinterp.errors import Unusable
from evinterp.events import caer, evt
from evinterp.events.ros_messages import Packet
from evinterp.events.source import Source
from evinterp.media import Events

SENSOR_CLOCKED = "evt3", "mono"  # these count from the camera's start, and the first message's stamp places them
_AS_EVT3 = np.array([evt.TIME_HIGH, evt.TIME_LOW, evt.ROW, evt.SINGLE, evt.VECTOR_BASE, evt.VECTOR_8] + [15] * 10, "u1")
_TIME_ZERO = np.array([0 << 12, 1 << 12], "<u2").tobytes()


def decode(first: Packet, batches: Iterable[list[Packet]], source: Source) -> Iterator[Events]:
    if first.encoding == "evt3":
        return _evt3(first, batches, source)
    if first.encoding == "mono":
        return (plain_events(first, batch) for batch in batches)
    if first.encoding == "libcaer":
        return map(_libcaer, batches)
    if first.encoding == "libcaer_cmp":
        return _compressed_libcaer(batches)
    raise Unusable(f"its events have the unknown encoding {first.encoding[:20]!r}; republish them as dvs_msgs")


def plain_events(first: Packet, batch: list[Packet]) -> Events:
    """The encodings `mono` and `trigger`: nanoseconds since the packet's time base, x, y and polarity."""
    dt, data = np.frombuffer(b"".join(packet.payload for packet in batch), "<u4").reshape(-1, 2).T
    t_ns = _for_each_word([packet.base_ns - first.base_ns + first.stamp_ns for packet in batch], batch, 8) + dt
    return Events((t_ns + 500) // 1000, data & 0xFFFF, data >> 16 & 0x7FFF, data >= 1 << 31)


def _for_each_word(values: list[int], batch: list[Packet], word_bytes: int, more: int = 0) -> np.ndarray:
    return np.repeat(np.array(values, np.int64), [len(packet.payload) // word_bytes + more for packet in batch])


def _evt3(first: Packet, batches: Iterable[list[Packet]], source: Source) -> Iterator[Events]:
    blocks = (np.frombuffer(b"".join(packet.payload for packet in batch), "<u2") for batch in batches)
    offset_us = None
    for events in filter(len, evt.Evt3(source).decode(blocks)):
        offset_us = first.stamp_ns // 1000 - int(events.t[0]) if offset_us is None else offset_us
        yield replace(events, t=events.t + offset_us)
    for times in source.triggers.channels.values():
        times[:] = [time + (offset_us or 0) for time in times]


def _libcaer(batch: list[Packet]) -> Events:
    payloads, bases = [bytes(packet.payload) for packet in batch], [packet.base_ns // 1000 for packet in batch]
    data, t = caer.join_items(payloads, bases)
    # The base is that of a packet's first event; the 31-bit time may start again after it.
    firsts = [base + int.from_bytes(payload[4:8], "little") for payload, base in zip(payloads, bases, strict=True)]
    return caer.polarity_events(data, t + (t < _for_each_word(firsts, batch, 8) - 2**30) * 2**31)


def _compressed_libcaer(batches: Iterable[list[Packet]]) -> Iterator[Events]:
    """EVT 3.0 with other codes and with the axes exchanged. Each packet's time starts at its base."""
    addresses = evt.Addresses()
    for batch in batches:
        words = np.frombuffer(b"".join(part for packet in batch for part in (_TIME_ZERO, packet.payload)), "<u2")
        kinds, payloads = _AS_EVT3[words >> 12], words & 4095
        firing, y, x, p = addresses.decode(kinds, payloads)
        high, low = (
            evt.latest(is_kind, firing, 0, payloads[is_kind].astype(np.int32))
            for is_kind in (kinds == evt.TIME_HIGH, kinds == evt.TIME_LOW)
        )
        bases = _for_each_word([packet.base_ns // 1000 for packet in batch], batch, 2, more=2)
        yield Events(bases[firing] + (high << 12 | low), x, y, p)
