"""Any video that PyAV reads, as frames."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np

from evinterp.errors import EvinterpError, NotAVideo, reading
from evinterp.files import check_input
from evinterp.media import DisplayInfo, Frames, Original, check_size, is_transparent
from evinterp.video import interlacing
from evinterp.video.colour import Converter, matrix_of, may_have_alpha
from evinterp.video.container import as_fraction, is_cut, open_container
from evinterp.video.images import open_folder
from evinterp.video.index import FrameIndex
from evinterp.video.orientation import Orientation
from evinterp.video.packets import Packets
from evinterp.video.pictures import Pictures
from evinterp.video.sound_reader import find_sounds

_TEXT_CODECS = "ansi", "bintext", "xbin", "idf"  # FFmpeg will draw any text file as a video
_PROGRESSIVE = 1  # FFmpeg's field orders above this are interlaced
_MOST_UNREADABLE = 0.1  # of the packets; more than scraps between two breaks in a signal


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
    return NotAVideo(f"{path}: not a readable video, or cut short; pass a complete video file or a folder of images")


def _video_stream(path: Path, container: av.container.InputContainer) -> av.VideoStream:
    stream = container.streams.best("video")
    if (
        not isinstance(stream, av.VideoStream)
        or stream.codec_context is None
        or stream.codec_context.name in _TEXT_CODECS
    ):
        raise _not_a_video(path)
    check_size(path, (stream.codec_context.height or 1, stream.codec_context.width or 1))
    return stream


class _Video:
    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        stream = _video_stream(path, container)
        if not (packets := Packets(path, container, stream)):
            raise _not_a_video(path)
        self.path, self.index = path, FrameIndex(packets, stream, container.format.name)
        if (first := self.index.first) is None:
            raise _not_a_video(path)
        self.first, self.count, self.orientation = first, len(self.index.rows), Orientation.of(first)
        self.notes: list[str] = []
        self._damaged: set[int] = set()
        self._first_damaged = self.count
        self._damage_note: int | None = None
        self._check_packets(container.format.name)
        self.pictures = Pictures(self.index, self._report_damage)
        self.deinterlace, self.fields = self._find_interlacing(stream)
        self.alpha = may_have_alpha(first.format) and any(map(is_transparent, self._images(0, self.count, alpha=True)))

        size, aspect = (first.height, first.width), as_fraction(stream.sample_aspect_ratio or 1)
        if self.orientation.transpose:
            size, aspect = size[::-1], 1 / aspect
        times_us = np.rint(self.index.times_s * 1e6).astype(np.int64)
        sounds = find_sounds(container, self.index, self.notes)
        self.frames = Frames(
            path,
            size,
            times_us if self.fields == 1 else interlacing.field_times(times_us, self.index.rate),
            self.read,
            rate=self.index.rate * self.fields,
            display=DisplayInfo(matrix_of(first), int(first.color_primaries), int(first.color_trc), aspect),
            original=Original(path, sounds, self.index.steady_clock, self.index.rate, float(self.index.times_s[0])),
            fields=self.fields,
            has_alpha=self.alpha,
            notes=self.notes,
        )

    def read(self, start: int, stop: int) -> Iterator[np.ndarray]:
        with reading(self.path, av.FFmpegError):
            yield from map(self.orientation.apply, self._images(start, stop, self.alpha))

    def _images(self, start: int, stop: int, alpha: bool) -> Iterator[np.ndarray]:
        if self.deinterlace and start < stop:
            first, end = max(start // self.fields - 1, 0), (stop - 1) // self.fields + 2  # with a neighbour each side
            whole = interlacing.deinterlaced(self.pictures.read(first, end), self.fields)
            frames: Iterator[av.VideoFrame] = islice(whole, start - first * self.fields, stop - first * self.fields)
        else:
            frames = self.pictures.read(start, stop)
        return map(partial(Converter().to_array, like=self.first, alpha=alpha), frames)

    def _find_interlacing(self, stream: av.VideoStream) -> tuple[bool, int]:
        """Whether to filter the frames that are flagged as interlaced, and how many frames to make of each."""
        context, index = stream.codec_context, self.index
        may_switch = index.packets.clock_may_jump or context.name == "mpeg2video" or len(index.parts) > 1
        if not (self.first.interlaced_frame or context.field_order > _PROGRESSIVE or may_switch):
            return False, 1
        samples = interlacing.sample_ranges(np.concatenate([index.key_frames(p) for p in index.parts]), self.count)
        read, flagged = Pictures(index, lambda _: None).read, []
        for sample in samples:
            with suppress(EvinterpError):  # a damaged stretch matters only if the job reads it
                if interlacing.is_flagged(next(read(sample.start, sample.start + 1))):
                    flagged.append(list(interlacing.combing(read(sample.start, sample.stop))))
        if interlacing.is_really_progressive(flagged):
            return False, 1
        if flagged:
            self.notes.append(f"{self.path.name} is interlaced; each field is made a whole frame")
        return True, 2 if flagged else 1

    def _check_packets(self, format_name: str) -> None:
        index, packets, name = self.index, self.index.packets, self.path.name
        if index.unreadable > _MOST_UNREADABLE * len(packets):
            raise EvinterpError(f"{self.path}: joined from parts that one decoder cannot read; pass each by itself")
        if len(index.parts) > 1:
            self.notes.append(f"{name} has {len(index.parts)} parts with clocks of their own; they follow one another")
        if is_cut(self.path, format_name) or packets.corrupt[-1]:
            seconds = index.parts[-1].end_s - index.times_s[0]
            self.notes.append(f"{name} is cut short; the {seconds:.2f} s that it holds are used")
        elif index.has_losses or index.unreadable or packets.has_losses():
            self.notes.append(f"{name} has damaged packets, so frames may be missing")

    def _report_damage(self, frame: int) -> None:
        """Keeps one note up to date, as damage shows only on decoding."""
        self._damaged.add(frame)
        self._first_damaged = min(frame, self._first_damaged)
        if self._damage_note is None:
            self._damage_note = len(self.notes)
            self.notes.append("")
        count, seconds = len(self._damaged), self.index.times_s[self._first_damaged] - self.index.times_s[0]
        which = "a damaged frame" if count == 1 else f"{count} damaged frames, the first"
        self.notes[self._damage_note] = f"{self.path.name} has {which} at {seconds:.2f} s"
