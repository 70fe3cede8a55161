"""Writes frames as a video or as numbered PNG files. Nothing has its final name until it is whole."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike
from evinterp.media import DisplayInfo
from evinterp.video.colour import Converter, output_range
from evinterp.video.images import write_png
from evinterp.video.sound import Sound, SoundTrack


class _Codec(NamedTuple):
    encoder: str
    suffixes: tuple[str, ...]  # the first is the default
    crf: int | None
    highest_crf: int
    options: dict[str, str]


CODECS = {
    "h264": _Codec("libx264", (".mp4", ".m4v", ".mov", ".mkv"), 17, 51, {"preset": "veryfast"}),
    "hevc": _Codec(
        "libx265", (".mp4", ".m4v", ".mov", ".mkv"), 19, 51, {"preset": "fast", "x265-params": "log-level=none"}
    ),
    "av1": _Codec("libsvtav1", (".mp4", ".mkv", ".webm"), 24, 63, {"preset": "9"}),
    "prores": _Codec("prores_ks", (".mov", ".mkv"), None, 0, {"profile": "hq"}),
    "ffv1": _Codec("ffv1", (".mkv", ".avi"), None, 0, {}),
}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the frames made so far were saved."""

    def __init__(self, path: Path, frames: int) -> None:
        super().__init__(f"interrupted; the first {frames} frames are in {path}")
        self.path = path


@dataclass(frozen=True)
class Destination:
    output: Output
    codec: str | None  # None: the usual one for the frames
    crf: int | None

    @property
    def path(self) -> Path:
        return self.output.path

    @classmethod
    def plan(
        cls,
        output: PathLike | None,
        stem: str,
        inputs: Iterable[Path],
        overwrite: bool,
        codec: str | None = None,
        crf: int | None = None,
    ) -> "Destination":
        """Checks all that can be checked before any frame is made."""
        if codec and (codec := codec.lower()) not in CODECS:
            raise EvinterpError(f"--codec {codec}: unknown; use one of {', '.join(CODECS)}")
        name = stem + CODECS[codec or "h264"].suffixes[0] if output is None else os.fspath(output)
        path = Path(name)
        folder = name.endswith(("/", os.sep)) or os.path.isdir(path)
        if folder and (codec or crf is not None):
            raise EvinterpError(f"{path}: PNG files take no --codec or --crf; name a video file instead")
        if not folder:
            fitting = [
                key for key, each in CODECS.items() if path.suffix.lower() in each.suffixes and codec in (None, key)
            ]
            if not fitting:
                suffixes = ", ".join(CODECS[codec or "h264"].suffixes)
                raise EvinterpError(
                    f"{path}: not a name for {codec or 'a'} video; end it with {suffixes}, or with / for PNG files"
                )
            codec, chosen = (None if codec is None and fitting[0] == "h264" else fitting[0]), CODECS[fitting[0]]
            if crf is not None and (chosen.crf is None or not 0 <= crf <= chosen.highest_crf):
                remedy = "leave it out" if chosen.crf is None else f"give 0 to {chosen.highest_crf}"
                raise EvinterpError(f"--crf {crf}: not a quality for {fitting[0]}; {remedy}")
        return cls(Output(path, inputs, overwrite, folder), codec, crf)

    def write(
        self, images: Iterable[np.ndarray], rate: Fraction, display: DisplayInfo, sound: Sound | None = None
    ) -> tuple[int, str]:
        """Returns the number of frames and the name of their encoding."""
        with self.output.draft() as draft:
            sink = _Pngs(draft) if self.output.folder else _Encoder(draft, self, rate, display, sound)
            try:
                try:
                    for image in images:
                        sink.write(image)
                finally:
                    sink.close()
            except KeyboardInterrupt:
                if not sink.count:
                    raise
                raise Interrupted(self.output.set_aside(draft, "partial"), sink.count) from None
            except av.FFmpegError as error:
                raise EvinterpError(
                    f"{self.path}: could not be written ({error.strerror}); check the disk, or try another --codec"
                ) from error
            self.output.publish(draft)
        return sink.count, sink.encoding


class _Pngs:
    encoding = "PNG"

    def __init__(self, folder: Path) -> None:
        self.folder, self.count = folder, 0
        folder.mkdir()

    def write(self, image: np.ndarray) -> None:
        write_png(self.folder / f"{self.count:08d}.png", image)
        self.count += 1

    def close(self) -> None:
        """Each file is whole as soon as it is written."""


class _Encoder:
    def __init__(
        self, path: Path, destination: Destination, rate: Fraction, display: DisplayInfo, sound: Sound | None
    ) -> None:
        self.path, self.destination, self.rate, self.display, self.sound = path, destination, rate, display, sound
        self.count, self.encoding = 0, ""
        self._converter = Converter()
        self._stream: av.VideoStream | None = None
        self._track: SoundTrack | None = None

    def _open(self, image: np.ndarray) -> av.VideoStream:
        name = self.destination.codec or ("hevc" if image.dtype == np.uint16 and min(image.shape[:2]) >= 16 else "h264")
        codec, pixels = CODECS[name], self._pixel_format(name, image)
        crf = codec.crf if self.destination.crf is None else self.destination.crf
        os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder otherwise prints its settings
        quick_start = {"movflags": "+faststart"} if self.path.suffix.lower() in (".mp4", ".m4v", ".mov") else {}
        self._container = av.open(f"file:{self.path}", "w", container_options=quick_start)
        stream = self._container.add_stream(
            codec.encoder, self.rate, options=codec.options | ({} if crf is None else {"crf": str(crf)})
        )
        assert isinstance(stream, av.VideoStream)
        context, display = stream.codec_context, self.display
        context.height, context.width, context.pix_fmt = *image.shape[:2], pixels
        context.thread_type, context.sample_aspect_ratio = "AUTO", display.pixel_aspect
        context.colorspace = 0 if av.VideoFormat(pixels).is_rgb else display.matrix
        context.color_range = output_range(av.VideoFormat(pixels))
        context.color_primaries, context.color_trc = display.primaries, display.transfer
        if name == "hevc" and quick_start:
            context.codec_tag = "hvc1"  # Apple's players know HEVC by no other tag
        self._track = SoundTrack(self.sound, self._container) if self.sound else None
        self.encoding = f"{name} {pixels}" + (" with sound" if self.sound else "")
        return stream

    def _pixel_format(self, codec: str, image: np.ndarray) -> str:
        height, width, channels = image.shape
        deep, odd = image.dtype == np.uint16, bool(height % 2 or width % 2)
        if codec == "ffv1":
            return [["bgr0", "gbrp16le"], ["gray", "gray16le"]][channels == 1][deep]
        if codec == "prores":
            return "yuv422p10le"
        if codec == "av1" and odd:
            raise EvinterpError(
                f"{self.destination.path}: AV1 cannot keep the odd size {width}x{height}; use --codec h264 or hevc"
            )
        return ("yuv444p" if odd else "yuv420p") + ("10le" if deep else "")

    def write(self, image: np.ndarray) -> None:
        self._stream = self._stream or self._open(image)
        assert self._stream.codec_context.format
        frame = self._converter.to_frame(image, self._stream.codec_context.format, self.display)
        frame.pts, frame.time_base = self.count, 1 / self.rate
        self._container.mux(self._stream.encode(frame))
        self.count += 1
        if self._track:
            self._track.write_until(float(self.count / self.rate))

    def close(self) -> None:
        if self._stream:
            with self._container:
                self._container.mux(self._stream.encode())
                if self._track:
                    self._track.finish()
