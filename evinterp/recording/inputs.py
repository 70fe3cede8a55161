"""The files of one take, and what the user says about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, check_input, is_path
from evinterp.recording.arrays import EventArrays, FrameArrays, TimeArray
from evinterp.timeline import Number, parse_number, parse_rate, parse_time

HIGHEST_CAPTURE_RATE = 1e6

FrameInput = PathLike | FrameArrays
EventInput = PathLike | EventArrays


def stem_of(given: PathLike) -> str:
    path = Path(given)
    return path.resolve().stem if path.name in ("", "..") else path.stem


class InputOptions(TypedDict, total=False):
    """The keywords that every command which opens a take passes on to `Inputs`."""

    timestamps: PathLike | TimeArray | None
    calibration: PathLike | None
    align: bool
    offset: float | None
    capture_fps: Number | None
    camera: str | None
    start: Number | None
    end: Number | None


@dataclass(frozen=True)
class Inputs:
    """The files of one take, and what the user knows about how they belong together."""

    frames: FrameInput | None = None
    events: EventInput | None = None
    timestamps: PathLike | TimeArray | None = None
    calibration: PathLike | None = None
    align: bool = True
    offset: float | None = None  # seconds from the first event to the first frame
    capture_fps: Number | None = None
    camera: str | None = None
    start: Number | None = None
    end: Number | None = None

    @property
    def paths(self) -> list[Path]:
        return [Path(path) for path in (self.frames, self.events, self.timestamps, self.calibration) if is_path(path)]

    @property
    def stem(self) -> str:
        main = self.events if self.frames is None else self.frames
        return stem_of(main) if is_path(main) else "frames"

    @property
    def span_s(self) -> tuple[float | None, float | None]:
        return (
            None if self.start is None else parse_time("--start", self.start),
            None if self.end is None else parse_time("--end", self.end),
        )

    def check(self) -> None:
        if self.frames is None and self.events is None:
            raise EvinterpError("no input; pass a video or a recording, and any separate events with --events")
        for path in self.paths:
            check_input(path)
        self.check_options()

    def check_options(self) -> None:
        if self.timestamps is not None and (self.offset is not None or self.capture_fps is not None):
            raise EvinterpError("--timestamps already gives every frame's time; leave out --offset and --capture-fps")
        if self.offset is not None:
            parse_number("--offset", self.offset, -1e7, 1e7)
        assert self.span_s
        if self.capture_fps is not None:
            parse_rate("--capture-fps", self.capture_fps, HIGHEST_CAPTURE_RATE)
