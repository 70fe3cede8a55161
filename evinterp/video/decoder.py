"""Decodes runs of packets. Each frame's `pts` is the row of its packet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import av

from evinterp.video.container import open_container
from evinterp.video.packets import Packets

_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha
_ORDER_ONLY = {"skip_loop_filter": "all", "skip_idct": "all"}


def is_damaged(frame: av.VideoFrame) -> bool:
    return frame.is_corrupt or bool(frame.decode_error_flags)


def decode(
    packets: Packets, rows: range, threads: bool = False, order_only: bool = False
) -> Iterator[av.VideoFrame | None]:
    """Frames in the order shown, and None for each packet that the decoder refuses."""
    with open_container(packets.path) as container:
        stream = container.streams[packets.stream_index]
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        if context.name in _ALPHA_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
            context = av.Codec(_ALPHA_DECODERS[context.name], "r").create("video")
        context.thread_type, context.thread_count = "AUTO", 0 if threads else 1
        if order_only:
            context.options = dict(_ORDER_ONLY)
        yield from decoded(context, packets.read(container, rows))


def decoded(context: av.CodecContext, packets: Iterable["av.Packet[Any]"]) -> Iterator[Any]:
    """Pictures or sound to the last frame, and None for each packet that the decoder refuses."""
    for packet in chain(packets, [None]):
        try:
            yield from context.decode(packet)
        except av.MemoryError:
            raise
        except av.FFmpegError:
            yield None
