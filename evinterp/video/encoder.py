"""Encodes frames, and sound, into one video file."""

import os
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from evinterp.errors import EvinterpError
from evinterp.media import DisplayInfo, over_black
from evinterp.video.colour import Converter, output_range
from evinterp.video.scheduling import keeping_scheduling
from evinterp.video.sound import Sound, SoundTrack
from evinterp.video.tracks import Kept, KeptTracks


class Codec(NamedTuple):
    encoder: str
    suffixes: tuple[str, ...]  # the first is the default
    crf: int | None
    highest_crf: int
    options: dict[str, str]
    smallest_side: int = 1
    holds_alpha: bool = False


_MP4_FAMILY = ".mp4", ".m4v", ".mov"
# For .m4v FFmpeg would write for an iPod, which has no HEVC.
_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}
CODECS = {
    "h264": Codec("libx264", (*_MP4_FAMILY, ".mkv"), 17, 51, {"preset": "veryfast"}),
    "hevc": Codec("libx265", (*_MP4_FAMILY, ".mkv"), 19, 51, {"preset": "fast", "x265-params": "log-level=none"}, 16),
    "av1": Codec("libsvtav1", (".mp4", ".mkv", ".webm"), 24, 63, {"preset": "9"}, 4),
    "prores": Codec("prores_ks", (".mov", ".mkv"), None, 0, {"profile": "hq"}, holds_alpha=True),
    "ffv1": Codec("ffv1", (".mkv", ".avi"), None, 0, {}, holds_alpha=True),
}
_FFV1_PIXELS = {1: ("gray", "gray16le"), 3: ("bgr0", "gbrp16le"), 4: ("bgra", "gbrap16le")}
_LARGE_FRAME = 4_000_000  # pixels; at 4K, x264 takes 25 MB for each frame that it holds and 100 MB for each thread
_FEW_FRAMES_HELD = {"x264-params": "sliced-threads=1:rc-lookahead=6:sync-lookahead=0"}
_HIGHEST_AV1_RATE = 240  # SVT-AV1 refuses more; only its rate control is told this, not the file


class Encoder:
    """Writes to `draft`, and names `path` in messages. Without a `codec`, takes the usual one for the frames."""

    def __init__(
        self,
        draft: Path,
        path: Path,
        codec: str | None,
        crf: int | None,
        rate: Fraction,
        display: DisplayInfo,
        sound: Sound | Kept | None,
    ) -> None:
        self._draft, self._path, self._suffix = draft, path, path.suffix.lower()
        self._codec, self._crf, self._rate, self._display, self._sound = codec, crf, rate, display, sound
        self.count, self.encoding = 0, ""
        self.notes: list[str] = []
        self._converter, self._flatten = Converter(), False
        self._stream: av.VideoStream | None = None
        self._track: SoundTrack | KeptTracks | None = None

    def write(self, image: np.ndarray) -> None:
        self._stream = self._stream or self._open(image)
        assert self._stream.codec_context.format
        image = over_black(image) if self._flatten else image
        frame = self._converter.to_frame(image, self._stream.codec_context.format, self._display)
        frame.pts, frame.time_base = self.count, 1 / self._rate
        self._mux(self._stream.encode(frame))
        self._count_frame()

    def copy(self, packets: Iterable["av.Packet[Any]"], like: np.ndarray) -> None:
        """In place of `write`: a packet for each frame, from an encoder with these settings and images `like` this."""
        self._stream = self._open(like)
        for packet in packets:
            packet.stream, packet.time_base = self._stream, 1 / self._rate
            self._mux([packet])
            self._count_frame()

    def _mux(self, packets: Sequence["av.Packet[Any]"]) -> None:
        self._container.mux(packets)

    def _count_frame(self) -> None:
        self.count += 1
        if self._track:
            self._track.write_until(float(self.count / self._rate))

    def close(self) -> None:
        if self._stream:
            with self._container:
                self._mux(self._stream.encode())
                if self._track:
                    self._track.finish()

    def _open(self, image: np.ndarray) -> av.VideoStream:
        name = self._codec or self._usual_codec(image)
        codec, pixels = CODECS[name], self._pixel_format(name, image)
        if image.shape[2] == 4 and not codec.holds_alpha:
            self._flatten = True
            self.notes.append(
                f"{name} cannot hold transparency, so the picture is shown over black; "
                "--codec prores, --codec ffv1 and PNG files keep it"
            )
        options = codec.options | ({"profile": "4444"} if pixels.startswith("yuva") else {})
        if (crf := codec.crf if self._crf is None else self._crf) is not None:
            options["crf"] = str(crf)
        if name == "av1" and self._rate > _HIGHEST_AV1_RATE:
            options["svtav1-params"] = f"fps-num={_HIGHEST_AV1_RATE}:fps-denom=1"
        if name == "h264" and image[..., 0].size > _LARGE_FRAME:
            options |= _FEW_FRAMES_HELD
        os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder otherwise prints its settings
        self._container = self._open_container(_FORMATS[self._suffix])
        stream = self._container.add_stream(codec.encoder, self._rate, options=options)
        assert isinstance(stream, av.VideoStream)
        context, display = stream.codec_context, self._display
        context.height, context.width, context.pix_fmt = *image.shape[:2], pixels
        context.thread_type, context.thread_count, context.sample_aspect_ratio = "AUTO", 0, display.pixel_aspect
        context.colorspace = 0 if av.VideoFormat(pixels).is_rgb else display.matrix
        context.color_range = output_range(av.VideoFormat(pixels))
        context.color_primaries, context.color_trc = display.primaries, display.transfer
        if name == "hevc" and self._suffix in _MP4_FAMILY:
            context.codec_tag = "hvc1"  # Apple's players know HEVC by no other tag
        if isinstance(self._sound, Kept):
            self._track = KeptTracks(self._sound, self._rate, self._container, self.notes)
        elif self._sound:
            self._track = SoundTrack(self._sound, self._container)
        with keeping_scheduling():
            self._container.start_encoding()
        self.encoding = f"{name} {pixels}" + (" with sound" if self._container.streams.audio else "")
        return stream

    def _open_container(self, format_name: str) -> av.container.OutputContainer:
        options = {"movflags": "+faststart"} if self._suffix in _MP4_FAMILY else {}
        return av.open(f"file:{self._draft}", "w", format_name, container_options=options)

    def _usual_codec(self, image: np.ndarray) -> str:
        if image.shape[2] == 4 and self._crf is None:
            for name, codec in CODECS.items():
                if codec.holds_alpha and codec.suffixes[0] == self._suffix:
                    return name
        return "hevc" if image.dtype == np.uint16 and min(image.shape[:2]) >= CODECS["hevc"].smallest_side else "h264"

    def _pixel_format(self, codec: str, image: np.ndarray) -> str:
        height, width, channels = image.shape
        deep, odd = image.dtype == np.uint16, bool(height % 2 or width % 2)
        if codec == "ffv1":
            return _FFV1_PIXELS[channels][deep]
        if codec == "prores":
            return "yuva444p10le" if channels == 4 else "yuv422p10le"
        if min(height, width) < (smallest := CODECS[codec].smallest_side):
            raise EvinterpError(f"{self._path}: {codec} needs {smallest} pixels a side or more; use --codec h264")
        if codec == "av1" and odd:
            raise EvinterpError(
                f"{self._path}: AV1 cannot keep the odd size {width}x{height}; use --codec h264 or hevc"
            )
        return ("yuv444p" if odd else "yuv420p") + ("10le" if deep else "")
