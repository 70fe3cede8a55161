"""Writes ROS bags with rosbags' own serialisers."""

from functools import cache

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests import encoders

SENSOR_START_US = 600_000  # the ROS time at which a Prophesee camera's own clock was at 0
_SIZED = "std_msgs/Header header\nuint32 height\nuint32 width\n"
_DEFINITIONS = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dvs_msgs/msg/EventArray": _SIZED + "dvs_msgs/Event[] events",
    "event_camera_msgs/msg/EventPacket": _SIZED
    + "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events",
}


@cache
def _store(ros1):
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, text in _DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store


def _compressed_libcaer(t, x, y, p):
    """Every other event is sent as a vector, in the second of two masks."""
    words = []
    for index, (time, column, row, on) in enumerate(zip(*(each.tolist() for each in (t, x, y, p)), strict=True)):
        words += [time >> 12] * (time >= 4096) + [1 << 12 | time & 4095] * (time > 0) + [2 << 12 | column]
        vector = [4 << 12 | on << 11 | row - 10, 5 << 12, 5 << 12 | 4]
        words += vector if index % 2 and row >= 10 else [3 << 12 | on << 11 | row]
    return np.array(words, "<u2")


class Bag:
    def __init__(self, folder, storage):
        self.ros1, self.path = storage == "bag", folder / ("take.bag" if storage == "bag" else "take")
        self.store, self.messages = _store(self.ros1), []
        plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
        self.writer = (
            rosbag1.Writer(self.path) if self.ros1 else rosbag2.Writer(self.path, version=9, storage_plugin=plugin)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        serialise = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        with self.writer as writer:
            kinds = {topic: message.__msgtype__ for _, topic, message in self.messages}
            topics = {topic: writer.add_connection(topic, kind, typestore=self.store) for topic, kind in kinds.items()}
            for time_us, topic, message in sorted(self.messages, key=lambda each: each[0]):
                writer.write(topics[topic], (time_us + 7000) * 1000, serialise(message, kinds[topic]))  # logged later

    def _time(self, time_us):
        return self.store.types["builtin_interfaces/msg/Time"](time_us // 10**6, time_us % 10**6 * 1000)

    def _add(self, topic, kind, time_us, *fields):
        header = self.store.types["std_msgs/msg/Header"](*[0] * self.ros1, self._time(time_us), "x" * (time_us % 7))
        self.messages.append((time_us, topic, self.store.types[kind](header, *fields)))

    def number(self, topic, time_us, value):
        self.messages.append((time_us, topic, self.store.types["std_msgs/msg/Int32"](value)))

    def image(self, topic, time_us, image, encoding="mono8", padding=0):
        rows = np.pad(np.ascontiguousarray(image).reshape(len(image), -1).view("u1"), [(0, 0), (0, padding)])
        fields = *image.shape[:2], encoding, image.dtype.byteorder == ">", rows.shape[1], rows.ravel()
        self._add(topic, "sensor_msgs/msg/Image", time_us, *fields)

    def compressed_image(self, topic, time_us, data):
        self._add(topic, "sensor_msgs/msg/CompressedImage", time_us, "png", data)

    def packet(self, topic, encoding, time_us, size, base_us, words):
        fields = *size, 0, base_us * 1000, encoding, False, words.ravel().view("u1")
        self._add(topic, "event_camera_msgs/msg/EventPacket", time_us, *fields)

    def events(self, topic, encoding, events, size):
        for rows in np.split(np.arange(len(events[0])), range(1, len(events[0]), 499)):
            t, x, y, p = (each[rows] for each in events)
            first = int(t[0])
            if encoding == "dvs_msgs":
                event = self.store.types["dvs_msgs/msg/Event"]
                each = zip(x.tolist(), y.tolist(), map(self._time, t.tolist()), (p > 0).tolist(), strict=True)
                self._add(topic, "dvs_msgs/msg/EventArray", first, *size, [event(*fields) for fields in each])
                continue
            if encoding == "evt3":
                base, words = 0, encoders.evt3(t - SENSOR_START_US, x, y, p)
            elif encoding == "libcaer":
                base, words = 1000, np.stack([x << 17 | y << 2 | p << 1 | 1, t - 1000], 1).astype("<u4")
            elif encoding == "libcaer_cmp":
                base, words = first, _compressed_libcaer(t - first, x, y, p)
            else:
                base, words = (
                    first - SENSOR_START_US,
                    np.stack([(t - first) * 1000, p << 31 | y << 16 | x], 1).astype("<u4"),
                )
            self.packet(topic, encoding, first, size, base, words)
