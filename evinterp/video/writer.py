"""Writes frames as a video or as numbered PNG files. Nothing has its final name until it is whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike
from evinterp.media import DisplayInfo
from evinterp.video.encoder import CODECS, Encoder
from evinterp.video.image_files import write_png
from evinterp.video.pool import OrderedPool
from evinterp.video.sound import Sound
from evinterp.video.tracks import Kept


def default_suffix(codec: str | None) -> str:
    if codec and codec.lower() not in CODECS:
        raise EvinterpError(f"--codec {codec}: unknown; use one of {', '.join(CODECS)}")
    return CODECS[(codec or "h264").lower()].suffixes[0]


class Written(NamedTuple):
    frames: int
    encoding: str
    notes: list[str]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the frames made so far were saved."""

    def __init__(self, path: Path, frames: int, remedy: str | None = None) -> None:
        super().__init__(f"interrupted; the first {frames} frames are in {path}" + (f"; {remedy}" if remedy else ""))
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
        suffix, codec = default_suffix(codec), codec and codec.lower()
        name = stem + suffix if output is None else os.fspath(output)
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
        self, images: Iterable[np.ndarray], rate: Fraction, display: DisplayInfo, sound: Sound | Kept | None = None
    ) -> Written:
        """`images` are as `Frames` gives them, and must not be changed afterwards."""
        with self.output.draft() as draft, self.reporting():
            sink = (
                Pngs(draft)
                if self.output.folder
                else Encoder(draft, self.path, self.codec, self.crf, rate, display, sound)
            )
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
            self.output.publish(draft)
        return Written(sink.count, sink.encoding, sink.notes)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        with self.output.reporting():
            try:
                yield
            except av.FFmpegError as error:
                raise EvinterpError(
                    f"{self.path}: could not be written ({error.strerror}); check the disk, or try another --codec"
                ) from error


class Pngs:
    encoding = "PNG"

    def __init__(self, folder: Path, first: int = 0) -> None:
        self.folder, self._first, self.count = folder, first, 0
        self.notes: list[str] = []
        self._pool = OrderedPool[None]()
        folder.mkdir(exist_ok=True)

    @staticmethod
    def name(index: int) -> str:
        return f"{index:08d}.png"

    def write(self, image: np.ndarray) -> None:
        self.count += 1
        self._pool.add(partial(write_png, self.folder / self.name(self._first + self.count - 1), image))

    def close(self) -> None:
        with closing(self._pool):
            list(self._pool.rest())
