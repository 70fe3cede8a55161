"""The files of one take, and what the user says about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, check_input
from evinterp.timeline import Number, parse_number, parse_rate

HIGHEST_CAPTURE_RATE = 1e6


class InputOptions(TypedDict, total=False):
    """The keywords that every command which opens a take passes on to `Inputs`."""

    timestamps: PathLike | None
    calibration: PathLike | None
    align: bool
    offset: float | None
    capture_fps: Number | None
    camera: str | None
    start: float | None
    end: float | None


@dataclass(frozen=True)
class Inputs:
    """The files of one take, and what the user knows about how they belong together."""

    frames: PathLike | None = None
    events: PathLike | None = None
    timestamps: PathLike | None = None
    calibration: PathLike | None = None
    align: bool = True
    offset: float | None = None  # seconds from the first event to the first frame
    capture_fps: Number | None = None
    camera: str | None = None
    start: float | None = None
    end: float | None = None

    @property
    def paths(self) -> list[Path]:
        return [
            Path(path) for path in (self.frames, self.events, self.timestamps, self.calibration) if path is not None
        ]

    @property
    def stem(self) -> str:
        return self.paths[0].resolve().stem if self.paths[0].name in ("", "..") else self.paths[0].stem

    def check(self) -> None:
        if self.frames is None and self.events is None:
            raise EvinterpError("no input; pass a video with --frames, a recording with --events, or both")
        for path in self.paths:
            check_input(path)
        if self.timestamps is not None and (self.offset is not None or self.capture_fps is not None):
            raise EvinterpError("--timestamps already gives every frame's time; leave out --offset and --capture-fps")
        for option, value, low in ("--offset", self.offset, -1e7), ("--start", self.start, 0), ("--end", self.end, 0):
            if value is not None:
                parse_number(option, value, low, 1e7)
        if self.capture_fps is not None:
            parse_rate("--capture-fps", self.capture_fps, HIGHEST_CAPTURE_RATE)
