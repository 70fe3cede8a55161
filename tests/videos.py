"""Small videos as other programs write them, with frames that say which they are."""

from fractions import Fraction
from pathlib import Path

import av
import av.filter
import cv2
import numpy as np

from evinterp.video.reader import open_frames

HEIGHT, WIDTH = 48, 64
_TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).uniform(-400, 650, (HEIGHT, 2000, 3)), (0, 0), 2).clip(0, 255)


def scene(moment):
    """A pan of two pixels for each moment."""
    return _TEXTURE[:, 2 * moment : 2 * moment + WIDTH].astype(np.uint8)


def moments(images):
    """The moment that each image is nearest to."""
    candidates = np.array([scene(moment)[::4] for moment in range(200)], np.int16)
    return [int(np.abs(candidates - image[::4]).sum((1, 2, 3)).argmin()) for image in images]


def woven(first, second, top_first=True):
    return np.where(np.arange(len(first))[:, None, None] % 2 == top_first, second, first)


def _as_interlaced(frame, order):
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format="rgb24", time_base=Fraction(1))
    steps = ("setfield", order), ("scale", "interl=1"), ("format", "yuv420p"), ("buffersink",)
    graph.link_nodes(source, *(graph.add(*step) for step in steps)).configure()
    graph.vpush(frame)
    return graph.vpull()


def encode(
    name, images, codec="libx264", *, rate=25, stamps=None, pixels=None, fields=None, sound=None, muxer=None, **options
):
    """`fields` is tff or bff. `sound` is (codec, sample rate, layout, samples). `prepare` may change the stream."""
    images, prepare = list(images), options.pop("prepare", lambda stream: None)
    defaults = {"g": "6", "crf": "12"} if codec in ("libx264", "libx265") else {"g": "6", "b": "2M"}
    defaults |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
    defaults |= {"flags": "+ildct+ilme", "field_order": fields[0] * 2} if fields else {}
    with av.open(str(name), "w", container_options=muxer or {}) as file:
        stream = file.add_stream(codec, rate, options=defaults | options)
        context = stream.codec_context
        context.height, context.width, context.thread_count = *images[0].shape[:2], 1
        context.pix_fmt = pixels or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        prepare(stream)
        track = sound and file.add_stream(sound[0], sound[1], layout=sound[2])
        packets = []
        for image, stamp in zip(images, range(len(images)) if stamps is None else stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
            frame = _as_interlaced(frame, fields) if fields else frame
            frame.pts, frame.time_base = int(stamp), 1 / Fraction(rate)
            packets += stream.encode(frame)
        packets += stream.encode()
        if track:
            samples = np.tile(np.float32(sound[3]), (track.codec_context.channels, 1))
            frame = av.AudioFrame.from_ndarray(samples, "fltp", sound[2])
            frame.sample_rate, frame.pts = sound[1], 0
            packets += track.encode(frame) + track.encode()
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def join(name, *parts):
    Path(name).write_bytes(b"".join(part.read_bytes() for part in parts))
    return Path(name)


def remux(source, name, change=lambda number, packet: packet, kind="video"):
    """Copies a file, with what `change` gives for each packet of one track; None leaves the packet out."""
    with av.open(str(source)) as given, av.open(str(name), "w") as file:
        streams, number = [file.add_stream_from_template(stream) for stream in given.streams], 0
        for packet in given.demux():
            stream = streams[packet.stream_index]
            if packet.size and stream.type == kind:
                packet, number = change(number, packet), number + 1
            if packet is not None and packet.size:
                packet.stream = stream
                file.mux(packet)
    return Path(name)


def packet_spans(path):
    with av.open(str(path)) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]


def assert_any_range_matches(path, trials=8):
    """Reads all of a video, and checks ranges of it against that. Returns its `Frames` and its images."""
    frames, random = open_frames(path), np.random.default_rng(0)
    images = list(frames.read(0, len(frames)))
    assert len(images) == len(frames)
    for start in [len(frames) - 1, *random.integers(len(frames), size=trials).tolist()]:
        stop = min(start + int(random.integers(1, 9)), len(frames))
        np.testing.assert_array_equal(list(frames.read(start, stop)), images[start:stop], f"frames {start} to {stop}")
    return frames, images


def field_coded(name, lumas):
    """H.264 with a packet for each field, as camcorders write it and x264 cannot. `lumas` are whole pictures."""

    def golomb(value):
        return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)

    def aligned(bits):
        return int(bits + "0" * (-len(bits) % 8), 2).to_bytes((len(bits) + 7) // 8)

    height, width = lumas[0].shape
    size = golomb(width // 16 - 1) + golomb(height // 32 - 1)
    timing = aligned(f"{77:08b}{0:08b}{30:08b}11{golomb(2)}{golomb(1)}0{size}0010100001{1:032b}{50:032b}100001")
    units = [b"\x67" + timing.replace(b"\0\0", b"\0\0\3"), b"\x68" + aligned("11001110001110001")]
    for number, luma in enumerate(lumas):
        field, start = luma[number % 2 :: 2].clip(1), number % 12 == 0
        bits = f"1{golomb(7)}1{number // 2 % 6:04b}1{number % 2}" + (golomb(number) + "001" if start else "01")
        unit = b"\x65" if start else b"\x61"
        for y, x in np.ndindex(height // 32, width // 16):
            unit += aligned(bits + golomb(25)) + field[16 * y :][:16, 16 * x :][:, :16].tobytes() + b"\x80" * 128
            bits = ""
        units += [*(units[:2] if start and number else ()), unit + b"\x80"]
    Path("fields.h264").write_bytes(b"".join(b"\0\0\0\1" + unit for unit in units))

    def stamp(number, packet):
        packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 50), number, number, 1
        return packet

    return Path(name) if name == "fields.h264" else remux("fields.h264", name, stamp)
