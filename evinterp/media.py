"""Events and frames, as every reader hands them over. Time is int64 microseconds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError, reading

LONGEST_SIDE = 8192
SAMPLE_RATE = 48_000


@dataclass(frozen=True)
class Events:
    """Columns of equal length. `x` and `y` are whole, or float32 if a tool has remapped them."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray  # True for brighter

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, index: slice | np.ndarray) -> "Events":
        return Events(self.t[index], self.x[index], self.y[index], self.p[index])

    @staticmethod
    def join(parts: Sequence["Events"]) -> "Events":
        return Events(*(np.concatenate([getattr(part, name) for part in parts]) for name in "txyp"))

    @staticmethod
    def in_order(parts: Sequence["Events"]) -> "Events":
        """Joined, and sorted by time."""
        events = Events.join(parts)
        return events[np.argsort(events.t, kind="stable")] if (events.t[1:] < events.t[:-1]).any() else events


@dataclass(frozen=True)
class DisplayInfo:
    """What a video says about how to show it. Colour codes are those of ITU-T H.273; 2 is unknown."""

    matrix: int = 1
    primaries: int = 2
    transfer: int = 2
    pixel_aspect: Fraction = Fraction(1)


@dataclass(frozen=True)
class SoundSource:
    """A video's sound at `SAMPLE_RATE`, read on demand."""

    layout: str  # FFmpeg's name for the channels
    read: Callable[[float], Iterator[np.ndarray]]  # float32 [channel, sample] from a time in seconds, without end


@dataclass(frozen=True)
class Original:
    """The video file that frames come from, for the tracks and tags that an output may keep."""

    path: Path
    sounds: dict[int, SoundSource]  # by the index of their stream
    steady_clock: bool  # whether its packets' stamps are on the frames' clock throughout
    rate: Fraction  # of its stored frames
    start_s: float  # of its first frame


@dataclass(frozen=True)
class Frames:
    """A sequence of upright images, read on demand.

    Each is [height, width, channel], uint8 or uint16: grey, RGB, or with `has_alpha` RGBA that is not premultiplied.
    """

    path: Path
    size: tuple[int, int]  # height, width
    times_us: np.ndarray  # mid-exposure where exposures are known
    read: Callable[[int, int], Iterator[np.ndarray]]  # from one index up to, not including, another
    exposures_us: np.ndarray | None = None
    rate: Fraction | None = None  # as the file states it
    display: DisplayInfo = DisplayInfo()
    timed: bool = True  # False for images whose times are only assumed
    original: Original | None = None
    fields: int = 1  # 2 where these images, and `rate`, are the fields of an interlaced file's frames
    has_alpha: bool = False  # only where some pixel is not opaque
    notes: list[str] = field(default_factory=list)  # reading adds to them, as damage shows only then
    files: Sequence[Path] = ()  # the images, where each frame is a file

    def __post_init__(self) -> None:
        check_size(self.path, self.size)
        if len(self.times_us) and (np.diff(self.times_us) <= 0).any():
            raise EvinterpError(f"{self.path}: the frames' times do not increase; export the recording again")

    def __len__(self) -> int:
        return len(self.times_us)

    @property
    def sound(self) -> SoundSource | None:
        """The first track, on the clock of `times_us`."""
        return next(iter(self.original.sounds.values()), None) if self.original else None

    @property
    def has_sound(self) -> bool:
        return self.sound is not None

    def without_alpha(self) -> "Frames":
        """These frames over black, for work that only looks at them."""

        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            return map(over_black, self.read(start, stop))

        return replace(self, read=read, has_alpha=False) if self.has_alpha else self


def over_black(image: np.ndarray) -> np.ndarray:
    """RGBA as RGB. The colour under a transparent pixel is arbitrary, so alpha cannot just be dropped."""
    top = np.iinfo(image.dtype).max
    return ((image[..., :3].astype(np.uint32) * image[..., 3:] + top // 2) // top).astype(image.dtype)


def is_transparent(image: np.ndarray) -> bool:
    return image.shape[2] == 4 and bool(image[..., 3].min() < np.iinfo(image.dtype).max)


def check_size(path: Path, size: tuple[int, int]) -> None:
    if not (min(size) >= 1 and max(size) <= LONGEST_SIDE):
        raise EvinterpError(
            f"{path}: states a size of {size[1]}x{size[0]}; each side must be from 1 to {LONGEST_SIDE} pixels"
        )


def from_opencv(image: np.ndarray) -> np.ndarray:
    """Grey, BGR or BGRA, as the layout that `Frames` gives."""
    if image.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"frames of type {image.dtype}, not 8 or 16 bits")
    image = image.reshape(*image.shape[:2], -1)
    return np.ascontiguousarray(image[..., 2::-1] if image.shape[2] >= 3 else image[..., :1])


def all_alike(path: Path, images: Iterator[np.ndarray], start: int, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """`images`, which are frames from `start` on, as long as they have the first frame's shape."""
    for index, image in enumerate(images, start):
        if image.shape != shape:
            raise EvinterpError(f"{path}: frame {index} differs from the first in size or colour; make them all alike")
        yield image


def stored_frames(
    path: Path, times_us: np.ndarray, load: Callable[[int], np.ndarray], exposures_us: np.ndarray | None = None
) -> Frames | None:
    """Frames that `load` gives by index, in OpenCV's layout; None if there are none."""
    if not len(times_us):
        return None
    shape = from_opencv(load(0)).shape

    def image(index: int) -> np.ndarray:
        with reading(path):
            return from_opencv(load(index))

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        return all_alike(path, map(image, range(start, stop)), start, shape)

    known = exposures_us is not None and bool((exposures_us > 0).all())
    return Frames(path, (shape[0], shape[1]), times_us, read, exposures_us if known else None)
