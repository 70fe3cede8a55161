"""Time Lens folders (HS-ERGB, BS-ERGB): npz files of events beside a folder of images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evinterp.errors import reading
from evinterp.events.columns import Columns
from evinterp.events.npy import read_npz
from evinterp.events.source import Source
from evinterp.media import Events
from evinterp.timestamps import read_times
from evinterp.video.images import image_frames, list_images
from evinterp.video.names import natural_order

_SUBPIXELS = 32
_WIDEST_SENSOR = 2048
_SAMPLED_ROWS = 100_000


def _columns(path: Path) -> Columns:
    with reading(path):
        return read_npz(path)


def _load(path: Path, unit_us: float, subpixel: bool) -> Events:
    with reading(path):
        events = read_npz(path).events(slice(None), unit_us)
    if subpixel:  # negative coordinates have wrapped round in 16 bits
        x, y = (np.where(axis > 60_000, axis - 65_536.0, axis) / _SUBPIXELS for axis in (events.x, events.y))
        return replace(events, x=x, y=y)
    return events


def _child(folder: Path, *names: str) -> Path | None:
    present = {child.name.lower(): child for child in folder.iterdir()}
    return next((present[name] for name in names if name in present), None)


def open_npz(path: Path) -> Source | None:
    """One npz file, or a folder of them; None if the folder has none."""
    files = [path]
    if path.is_dir():
        folder = _child(path, "events_aligned", "events")
        folder = folder if folder and folder.is_dir() else path
        files = natural_order(file for file in folder.iterdir() if file.suffix.lower() == ".npz")
        if not files:
            return None
    unit, subpixel = None, False
    for columns in map(_columns, files[:: max(1, len(files) // 8)]):
        if columns.length:
            _, x, y, _ = columns.read(slice(None, None, columns.length // _SAMPLED_ROWS + 1))
            unit, subpixel = unit or columns.unit_us(), subpixel or np.percentile(np.maximum(x, y), 90) > _WIDEST_SENSOR
    loaders = [partial(_load, file, unit or 1.0, subpixel) for file in files]
    source = Source(path, "npz", loaders, files=files)
    if path.is_dir() and (images := _child(path, "images_corrected", "images")) and images.is_dir():
        _add_frames(source, images, loaders, ends_at_images=files[0].parent.name.lower() == "events_aligned")
        source.size = source.frames.size if source.frames else None
    return source


def _add_frames(source: Source, folder: Path, loaders: list[partial[Events]], ends_at_images: bool) -> None:
    if not (files := list_images(folder)):
        return
    names = "timestamp.txt", "timestamps.txt"
    if listing := _child(folder, *names) or _child(source.path, *names):
        firsts = (int(events.t.min()) for load in loaders if len(events := load()))
        lasts = (int(events.t.max()) for load in loaders[::-1] if len(events := load()))
        span = next(zip(firsts, lasts, strict=True), None)
        times, source.files = read_times(listing).fit(span)[0], [*source.files, listing]
        if (first := _first_stamp(times, files, span)) is None:
            source.no_frames = f"it is unclear which of the {len(times)} times in {listing.name} are its images'"
            return
        if len(times) != len(files):
            source.notes.append(
                f"{folder} has {len(files)} images and {len(times)} times; the first image goes with time {first + 1}"
            )
    else:
        times = _file_boundaries(loaders)
        if len(times) < 2:
            source.no_frames = f"its images have no {names[0]}, and its event files are too few to time them"
            return
        # An HS-ERGB file ends at the image of its number, and a BS-ERGB file starts there.
        first = int(len(times) > len(files) and (ends_at_images or len(times) == len(files) + 2))
        left_out = f", for the first {len(times)} of {len(files)} images" if len(times) < len(files) else ""
        source.notes.append(f"frame times taken from where the event files meet{left_out}")
    source.frames = image_frames(source.path, files, times[first : first + len(files)])


def _first_stamp(times: np.ndarray, files: list[Path], span_us: tuple[int, int] | None) -> int | None:
    """Which time is the first image's; None if that is open. The published sets have spare times at either end."""
    if len(times) <= len(files) or span_us is None:
        return 0
    starts, ends = times[: len(times) - len(files) + 1], times[len(files) - 1 :]
    shared = np.minimum(ends, span_us[1]) - np.maximum(starts, span_us[0])
    fitting = np.flatnonzero(shared >= shared.max() - np.median(np.diff(times)) / 2).tolist()
    number = int(files[0].stem) if files[0].stem.isdecimal() else None
    return number if number in fitting else fitting[0] if len(fitting) == 1 else None


def _file_boundaries(loaders: list[partial[Events]]) -> np.ndarray:
    """The times at which each file starts and the last one ends. Around empty files they are evenly spaced."""
    spans = [(events.t.min(), events.t.max()) if len(events := load()) else (np.nan, np.nan) for load in loaders]
    starts, ends = np.array(spans, np.float64).T
    starts, ends = np.append(starts, np.nan), np.insert(ends, 0, np.nan)
    times = (np.fmin(starts, ends) + np.fmax(starts, ends)) / 2
    if len(known := np.flatnonzero(np.isfinite(times))) < 2:
        return np.empty(0, np.int64)
    places, period = np.arange(len(times)), np.median(np.diff(times[known]) / np.diff(known))
    beyond = places - places.clip(known[0], known[-1])
    return np.rint(np.interp(places, known, times[known]) + period * beyond).astype(np.int64)
