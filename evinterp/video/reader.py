"""Any video that PyAV reads, as frames."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from evinterp.errors import EvinterpError, reading
from evinterp.files import check_input
from evinterp.media import DisplayInfo, Frames, check_size
from evinterp.timeline import DEFAULT_RATE
from evinterp.video.colour import Converter, matrix_of
from evinterp.video.images import open_folder

_TEXT_CODECS = "ansi", "bintext", "xbin", "idf"  # FFmpeg will draw any text file as a video


def open_container(path: Path) -> av.container.InputContainer:
    # A playlist can name network addresses, and a file name can look like one.
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})


def open_frames(path: Path) -> Frames:
    check_input(path)
    if path.is_dir():
        with reading(path):
            return open_folder(path)
    try:
        container = open_container(path)
    except av.FFmpegError as error:
        raise _not_a_video(path) from error
    with container, reading(path, av.FFmpegError):
        return _Video(path, container).frames


def _not_a_video(path: Path) -> EvinterpError:
    return EvinterpError(
        f"{path}: not a readable video, or cut short; pass a complete video file or a folder of images"
    )


def _fraction(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


class _Video:
    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        stream = container.streams.best("video")
        if (
            not isinstance(stream, av.VideoStream)
            or stream.codec_context is None
            or stream.codec_context.name in _TEXT_CODECS
        ):
            raise _not_a_video(path)
        check_size(path, (stream.codec_context.height or 1, stream.codec_context.width or 1))
        self.path, self.index = path, stream.index
        first, stamps = None, []
        for packet in container.demux(stream):
            if first is None:
                first = next(iter(stream.decode(packet)), None)
            if packet.size and not packet.is_discard:
                stamps.append(packet.pts)
        if first is None:
            raise _not_a_video(path)
        self.first, rate = first, _fraction(stream.guessed_rate or stream.average_rate or DEFAULT_RATE)
        # Raw streams have no stamps, and AVI's are in decoding order; their frames are counted instead.
        stamped = None not in stamps and first.pts is not None and container.format.name != "avi"
        self.stamps = np.unique([stamp for stamp in stamps if stamp >= first.pts]) if stamped else None  # type: ignore[operator]
        if self.stamps is None:
            times = np.arange(len(stamps)) * float(1e6 / rate)
        else:
            times = self.stamps * float(1e6 * (stream.time_base or 1))
        self.turns = round(first.rotation / 90) % 4
        aspect = _fraction(stream.sample_aspect_ratio or 1)
        size, aspect = (
            ((first.width, first.height), 1 / aspect) if self.turns % 2 else ((first.height, first.width), aspect)
        )
        display = DisplayInfo(matrix_of(first), int(first.color_primaries), int(first.color_trc), aspect)
        sound = any(track.codec_context is not None for track in container.streams.audio)
        self.frames = Frames(
            path, size, np.rint(times).astype(np.int64), self.read, rate=rate, display=display, has_sound=sound
        )

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        converter, wanted = Converter(), start
        with reading(self.path, av.FFmpegError):
            for seek in (True, False):  # some containers land past the frame that was sought
                for index, frame in self._decode(wanted if seek else 0):
                    if wanted == stop or index > wanted:
                        break
                    if index == wanted:
                        yield np.ascontiguousarray(np.rot90(converter.to_array(frame, self.first), self.turns))
                        wanted += 1
                if wanted == stop:
                    return
            raise ValueError(f"frame {wanted} cannot be decoded")

    def _decode(self, near: int) -> Iterator[tuple[int, av.VideoFrame]]:
        with open_container(self.path) as container:
            stream = container.streams[self.index]
            assert isinstance(stream, av.VideoStream)
            if near and self.stamps is not None:
                container.seek(int(self.stamps[near]), stream=stream)
            for count, frame in enumerate(container.decode(stream)):
                yield count if self.stamps is None else int(np.searchsorted(self.stamps, frame.pts or 0)), frame
