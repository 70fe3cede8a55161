"""What a reader of any event format returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.media import Events, Frames

CHUNK_EVENTS = 2**18

Loader = Callable[[], Events]


@dataclass
class Triggers:
    """The times of rising edges on each of a camera's trigger inputs."""

    channels: dict[int, list[int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.channels.values()))

    def add(self, times_us: np.ndarray, channels: np.ndarray | int = 0) -> None:
        channels = np.broadcast_to(channels, times_us.shape)
        for channel in np.unique(channels).tolist():
            self.channels.setdefault(channel, []).extend(times_us[channels == channel].tolist())


@dataclass
class Source:
    """A file's contents. `chunks` is gone through once, in the file's order.

    A format with random access gives functions that load a chunk whenever asked; others give the
    events themselves. `triggers` and `notes` are complete only after that pass.
    """

    path: Path
    format: str
    chunks: Iterable[Loader | Events]
    size: tuple[int, int] | None = None  # height, width, if the file states them
    frames: Frames | None = None
    one_sensor: bool = True  # whether `frames` share the events' pixels
    frame_position: tuple[int, int] | None = None  # x and y of their first pixel, if they show part of the sensor
    no_frames: str = "holds no frames"  # why `frames` is None
    sharp_frames: Callable[[], Frames | None] | None = None  # opens the truth that a data set stores for `frames`
    triggers: Triggers = field(default_factory=Triggers)
    notes: list[str] = field(default_factory=list)
    files: Sequence[Path] = ()  # what it reads besides `path` and its frames, which no output may replace

    def note_once(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def note_cut(self, position: int) -> None:
        self.note_once(f"{self.path.name} is cut off or damaged after {position:,} bytes; using the part before that")

    def place_frames(self, frames: Frames | None, positions: Iterable[tuple[int, int]]) -> None:
        """Takes frames that were read out from the events' sensor, or from a window of it at `positions`."""
        places = set(positions)
        if len(places) > 1:
            self.no_frames = "its frames move about the sensor"
            return
        self.frames = frames
        if frames and (places != {(0, 0)} or frames.size != (self.size or frames.size)):
            self.frame_position = places.pop()


def choose_camera(path: Path, names: Sequence[str], wanted: str | None) -> str:
    matching = [name for name in names if wanted is None or wanted.lower() in name.lower()]
    exact = [name for name in matching if name == wanted]
    if len(exact or matching) != 1:
        cause = "holds several cameras" if wanted is None else f"--camera {wanted} does not single out a camera"
        raise EvinterpError(f"{path}: {cause}; pass --camera with one of {', '.join(names)}")
    return (exact or matching)[0]
