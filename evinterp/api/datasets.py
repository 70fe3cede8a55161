"""The public test sets: where their downloads keep the test sequences, and how papers score on them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evinterp.errors import EvinterpError, reading
from evinterp.files import check_input
from evinterp.video.images import list_images
from evinterp.video.names import natural_order

_DEEPEST = 5  # room for the folders that archives and unzipping tools wrap round a set
_GOPRO_SEQUENCE = re.compile(r"GOPR\d{4}_\d\d_\d\d", re.IGNORECASE)
# The download has no split. This is the one of Super SloMo's public implementation.
ADOBE_TEST_VIDEOS = (
    "720p_240fps_1",
    "GOPR9635",
    "GOPR9637a",
    "IMG_0004a",
    "IMG_0015",
    "IMG_0023",
    "IMG_0179",
    "IMG_0183",
)


@dataclass(frozen=True)
class Dataset:
    download: str  # what to unpack
    example: str  # where a test sequence lies in it
    is_sequence: Callable[[Path], bool]
    split: tuple[str, ...] = ("test",)  # the folders just above the test sequences, in lower case
    size: int | None = None  # how many those are, where that is known
    skip: int | None = None  # frames hidden for `slowmo`; None for a set of blurry and sharp pairs
    blur: str = "camera"  # how `deblur` is scored on a set of sharp frames
    rate: int | None = None  # papers count frames at this rate, whatever the files say
    pair: tuple[str, str] | None = None  # a sequence's folders of blurry and of sharp images
    shutter: float | None = None  # in degrees, where the files do not state it
    rows: int | None = None  # how many are scored, from the top

    def sequences(self, folders: Sequence[Path]) -> tuple[list[Path], list[str]]:
        """The test sequences in a download, or the sequences that are named directly; and notes on that choice."""
        found = list(dict.fromkeys(each for folder in folders for each in self._sequences_in(folder)))
        notes = []
        if not all(map(self._is_for_testing, found)):
            notes.append(f"not all of these lie in {'/'.join(self.split)}/, so they may not be the test split")
        elif self.size and len(found) != self.size:
            notes.append(f"the test split has {self.size} sequences, and these are {len(found)}")
        return found, notes

    def _sequences_in(self, folder: Path) -> list[Path]:
        check_input(folder)
        with reading(folder):
            found = list(self._walk(folder, _DEEPEST))
        chosen = list(filter(self._is_for_testing, found)) or [each for each in found if folder in (each, each.parent)]
        if not chosen:
            raise EvinterpError(
                f"{folder}: no test sequence, such as {self.example}; pass the folder that {self.download} unpacks to"
            )
        if len(homes := list(dict.fromkeys(each.parent for each in chosen))) > 1:
            raise EvinterpError(f"{folder}: both {homes[0]} and {homes[1]} look like the test split; pass one of them")
        return chosen

    def _walk(self, path: Path, depth: int) -> Iterator[Path]:
        if self.is_sequence(path.resolve() if path.name in ("", "..") else path):
            yield path
        elif depth and path.is_dir() and path.name != "__MACOSX":
            for child in natural_order(path.iterdir()):
                yield from self._walk(child, depth - 1)

    def _is_for_testing(self, sequence: Path) -> bool:
        """By the path as given or with links followed, since sets are often linked into place."""
        return any(
            tuple(part.lower() for part in path.parts[-len(self.split) - 1 : -1]) == self.split
            for path in (sequence.absolute(), sequence.resolve())
        )


def _has_folders(names: tuple[str, ...], path: Path) -> bool:
    return all((path / name).is_dir() for name in names)


def _is_gopro_sequence(path: Path) -> bool:
    return bool(_GOPRO_SEQUENCE.fullmatch(path.name) and path.is_dir() and list_images(path))


def _is_adobe_test_video(path: Path) -> bool:
    return path.suffix.lower() in (".mov", ".mp4", ".m4v") and path.stem.lower() in map(str.lower, ADOBE_TEST_VIDEOS)


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() == ".h5"


def _gopro_pairs(blurry: str) -> Dataset:
    pair = blurry, "sharp"
    # Each blurry image is made from all the frames since the last one.
    return Dataset(
        "GOPRO_Large.zip",
        f"test/GOPR0384_11_00/{blurry}/",
        partial(_has_folders, pair),
        size=11,
        pair=pair,
        shutter=360,
    )


def _hs_ergb(distance: str, sequence: str) -> Dataset:
    is_sequence = partial(_has_folders, ("events_aligned", "images_corrected"))
    return Dataset("HS-ERGB", f"{distance}/test/{sequence}/events_aligned/", is_sequence, (distance, "test"), skip=7)


DATASETS = {
    "gopro": Dataset(
        "GOPRO_Large_all.zip", "test/GOPR0384_11_00/*.png", _is_gopro_sequence, size=11, skip=7, blur="mean", rate=240
    ),
    "gopro-blur": _gopro_pairs("blur"),
    "gopro-blur-gamma": _gopro_pairs("blur_gamma"),
    "adobe240": Dataset(
        "DeepVideoDeblurring_Dataset_Original_High_FPS_Videos.zip",
        "original_high_fps_videos/GOPR9635.mp4",
        _is_adobe_test_video,
        split=(),
        size=len(ADOBE_TEST_VIDEOS),
        skip=7,
        blur="mean",
        rate=240,
    ),
    "hs-ergb-close": _hs_ergb("close", "candle"),
    "hs-ergb-far": _hs_ergb("far", "bridge_lake_01"),
    "bs-ergb": Dataset(
        "bs_ergb.zip", "1_TEST/horse_11/events/", partial(_has_folders, ("events", "images")), ("1_test",), skip=1
    ),
    # The raw frames have 262 rows. The edition that papers score on leaves out the last two.
    "reblur": Dataset("REBlur_rawevents.zip", "test/*.h5", _is_hdf5, rows=260),
}


def dataset_named(name: str) -> Dataset:
    if name.lower() not in DATASETS:
        raise EvinterpError(f"--dataset {name}: unknown; use one of {', '.join(DATASETS)}")
    return DATASETS[name.lower()]
