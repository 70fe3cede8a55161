"""ROS 1 bags, and ROS 2 bags as folders or as single MCAP and SQLite files, through rosbags."""

import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2

from evinterp.errors import EvinterpError, Unusable, reading
from evinterp.events import event_packets, evt
from evinterp.events import ros_messages as messages
from evinterp.events.ros_messages import Message, Packet
from evinterp.events.source import CHUNK_EVENTS, Source, choose_camera
from evinterp.media import Events, stored_frames

_Item = TypeVar("_Item")
_FORMATS = {"ros1": "ROS 1 bag", "dir": "ROS 2 bag", ".mcap": "ROS 2 MCAP", ".db3": "ROS 2 SQLite"}
_REPAIRS = {"ros1": "rosbag reindex", "dir": "ros2 bag reindex", ".mcap": "mcap recover", ".db3": "sqlite3 .recover"}
_DRAWN_FROM_EVENTS = re.compile(r"render|visuali|(event|accumul)[^/]*(/compressed)?$")


def _close(reader: Any) -> None:
    with suppress(Exception):  # SQLite refuses while a half-read query is alive, and closes when that is collected
        reader.close()


class _Bag:
    def __init__(self, path: Path, storage: str) -> None:
        self.path, self.storage, self.cdr = path, storage, storage != "ros1"
        self._reader: Any = rosbag2.Reader.STORAGE_PLUGINS[storage](path) if self.cdr else rosbag1.Reader(path)
        try:
            self._reader.open()
        except Exception as error:  # each storage and codec has errors of its own
            raise self._unopened(error) from error
        weakref.finalize(self, _close, self._reader)
        self.types: dict[str, str] = {each.topic: each.msgtype for each in self._reader.connections if each.msgcount}

    def _unopened(self, error: Exception) -> Exception:
        cause = " ".join(str(error).split())[:120].rstrip(".")
        if isinstance(error, OSError) and error.errno:
            return error
        if "Profile" in cause:
            return Unusable("an MCAP file that ROS 2 did not write; pass the original bag")
        if type(error).__module__ == "apsw" and re.search("[#?%]", str(self.path)):
            return Unusable("rosbags cannot open SQLite storage under a path with #, ? or %; rename it")
        return Unusable(f"damaged or incomplete ({cause}); copy it again, or repair it with `{_REPAIRS[self.storage]}`")

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def read(self, topic: str, start_ns: int | None = None) -> Iterator[tuple[int, Message]]:
        """Each message with the time at which it was logged."""
        connections = [each for each in self._reader.connections if each.topic == topic]
        with reading(self.path, Exception):
            for _, logged_ns, data in self._reader.messages(connections, start_ns):
                yield logged_ns, Message(data, self.cdr)

    def first(self, topic: str) -> Message:
        for _, message in self.read(topic):
            return message
        raise ValueError(f"the messages of {topic} are missing")

    def packets(self, topic: str) -> Iterator[list[Packet]]:
        packets = (message.event_packet() for _, message in self.read(topic))
        return _batches(packets, lambda packet: len(packet.payload) + 64, evt.BLOCK_BYTES)

    def array_events(self, topic: str) -> Iterator[Events]:
        records = (message.event_array()[1] for _, message in self.read(topic))
        for batch in _batches(records, lambda record: len(record) + 64, 16 * CHUNK_EVENTS):
            yield messages.array_events(batch, self.cdr)

    def image(self, topic: str, message: Message) -> np.ndarray | None:
        with reading(self.path, cv2.error):
            return message.image(self.types[topic] == messages.COMPRESSED_IMAGE)


def _batches(items: Iterable[_Item], size: Callable[[_Item], int], limit: int) -> Iterator[list[_Item]]:
    batch, held = [], 0
    for item in items:
        batch.append(item)
        if (held := held + size(item)) >= limit:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


class _Images:
    """A topic's images by index. Reading on from the last one is much quicker than seeking."""

    def __init__(self, bag: _Bag, topic: str) -> None:
        self._bag, self._topic, self._lock = bag, topic, threading.Lock()
        stamps = [(logged, message.stamp_ns() or logged) for logged, message in bag.read(topic)]
        self.logged_ns, stamps_ns = np.array(stamps, np.int64).reshape(-1, 2).T
        self.times_us = (stamps_ns + 500) // 1000
        self._rest: Iterator[tuple[int, Message]] = iter(())
        self._next = -1

    def load(self, index: int) -> np.ndarray:
        with self._lock:
            if index != self._next:
                logged = int(self.logged_ns[index])
                alike = index - int(np.searchsorted(self.logged_ns, logged))
                self._rest = islice(self._bag.read(self._topic, logged), alike, None)
            self._next = -1
            found = next(self._rest, None)
            self._next = index + 1
        if found is None or (image := self._bag.image(self._topic, found[1])) is None:
            raise ValueError(f"image {index} is missing")
        return image

    def exposures_us(self, topic: str) -> np.ndarray | None:
        """rpg_dvs_ros publishes each exposure without a stamp, straight after its image."""
        if self._bag.types.get(topic) != messages.INT32:
            return None
        logged, lengths = np.array([(time, message.number("i")) for time, message in self._bag.read(topic)]).T
        return lengths[np.searchsorted(logged[:-1] + np.diff(logged) // 2, self.logged_ns)]


def open_bag(path: Path, storage: str, camera: str | None) -> Source:
    """`camera` is part of the name of an event topic or of an image topic, or both with a comma between."""
    bag = _Bag(path, storage)
    firsts = {topic: bag.first(topic).event_packet() for topic in bag.topics(messages.EVENT_PACKET)}
    triggers = [topic for topic, packet in firsts.items() if packet.encoding == "trigger"]
    cameras = [topic for topic in bag.topics(*messages.EVENT_ARRAYS, messages.EVENT_PACKET) if topic not in triggers]
    images = bag.topics(messages.IMAGE, messages.COMPRESSED_IMAGE)
    if not cameras and not images:
        raise Unusable(
            f"has no events or images among its topics ({', '.join(sorted(bag.types)[:8]) or 'none'}); "
            "record a dvs_msgs or event_camera_msgs topic"
        )
    parts = [part.strip() for part in camera.split(",")] if camera else []
    for_events = next((part for part in parts if any(part.lower() in topic.lower() for topic in cameras)), None)
    topic = choose_camera(path, cameras, for_events or (camera if len(cameras) > 1 else None)) if cameras else ""
    name, namespace = f"{_FORMATS[storage]} ({topic})" if topic else _FORMATS[storage], topic.rpartition("/")[0] + "/"
    source = Source(path, name, [], files=list(path.iterdir()) if path.is_dir() else [])
    if first := firsts.get(topic):
        source.size, source.chunks = first.size, event_packets.decode(first, bag.packets(topic), source)
        own = [each for each in triggers if each.startswith(namespace) and first.encoding == "mono"]
        for channel, each in enumerate(own):
            for edges in (event_packets.plain_events(first, batch) for batch in bag.packets(each)):
                source.triggers.add(edges.t[edges.p], channel)
    elif topic:
        source.size, source.chunks = bag.first(topic).event_array()[0], bag.array_events(topic)
    source.size = source.size if source.size and min(source.size) else None
    wanted = next((part for part in parts if part != for_events), None)
    if chosen := _image_topic(bag, source, images, namespace, wanted):
        found = _Images(_Bag(path, storage), chosen)  # a reader of its own, as both move through the file
        exposures = found.exposures_us(chosen.removesuffix("/compressed").rpartition("/")[0] + "/exposure")
        source.frames = stored_frames(path, found.times_us, found.load, exposures)
        has_frames = not first or first.encoding not in event_packets.SENSOR_CLOCKED  # Prophesee's sensors take none
        same_size = source.frames is not None and source.size in (None, source.frames.size)
        source.one_sensor = chosen.startswith(namespace) and same_size and has_frames
    return source


def _image_topic(bag: _Bag, source: Source, topics: list[str], namespace: str, wanted: str | None) -> str | None:
    """The event camera's own images if it has any, and otherwise those of the one other camera."""
    if wanted and topics:
        return choose_camera(bag.path, topics, wanted)
    pictures = [topic for topic in topics if _shows_a_camera(bag, topic, namespace)]
    pictures = [each for each in pictures if not (each.endswith("/compressed") and each.rpartition("/")[0] in pictures)]
    own = [topic for topic in pictures if topic.startswith(namespace)]
    best = [topic for topic in own if topic == namespace + "image_raw"] or own or pictures
    if len(best) > 1:
        source.no_frames = f"holds the images of several cameras, of which --camera must name one ({', '.join(best)})"
    elif topics and not best:
        source.no_frames = f"holds no camera's frames in {', '.join(topics)}"
    return best[0] if len(best) == 1 else None


def _shows_a_camera(bag: _Bag, topic: str, namespace: str) -> bool:
    with suppress(EvinterpError, ValueError):
        if _DRAWN_FROM_EVENTS.search(topic.lower()) or (image := bag.image(topic, bag.first(topic))) is None:
            return False
        # event_camera_renderer publishes under a camera's usual name, and draws in pure colours.
        if topic == namespace + "image_raw" and bag.topics(messages.EVENT_PACKET):
            return image.shape[2:] != (3,) or not np.isin(image, (0, 255)).all()
    return True  # any damage is reported if it is the one chosen
