"""Time Lens folders (HS-ERGB, BS-ERGB): npz files of events beside a folder of images."""

from functools import partial
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError, reading
from evinterp.events.source import Source, columns_to_events, name_columns
from evinterp.media import Events, Frames
from evinterp.timestamps import event_unit, fit_times, read_times, to_microseconds
from evinterp.video.images import image_frames, list_images
from evinterp.video.names import natural_order

_SUBPIXELS = 32
_WIDEST_SENSOR = 2048


def _columns(path: Path) -> list[np.ndarray]:
    with reading(path), np.load(path, allow_pickle=False) as archive:
        names = name_columns(archive.files)
        if names is None:
            raise EvinterpError(f"{path}: holds {', '.join(archive.files)}; save events as the arrays t, x, y and p")
        return [archive[name].reshape(-1) for name in names]


def _load(path: Path, unit_us: float, subpixel: bool) -> Events:
    t, x, y, p = _columns(path)
    if subpixel:  # negative coordinates have wrapped round in 16 bits
        x, y = (np.where(axis > 60_000, axis - 65_536.0, axis) / _SUBPIXELS for axis in (x, y))
    return columns_to_events(to_microseconds(t, unit_us), x, y, p)


def _subfolder(folder: Path, *names: str) -> Path | None:
    present = {child.name.lower(): child for child in folder.iterdir() if child.is_dir()}
    return next((present[name] for name in names if name in present), None)


def open_npz(path: Path) -> Source | None:
    """One npz file, or a folder of them; None if the folder has none."""
    files = [path]
    if path.is_dir():
        folder = _subfolder(path, "events_aligned", "events") or path
        files = natural_order(file for file in folder.iterdir() if file.suffix.lower() == ".npz")
        if not files:
            return None
    samples = [columns for columns in map(_columns, files[:: max(1, len(files) // 8)]) if len(columns[0])]
    unit = event_unit(samples[0][0], samples[0][0][-1], len(samples[0][0])) if samples else 1.0
    subpixel = any(np.percentile(np.maximum(x, y), 90) > _WIDEST_SENSOR for _, x, y, _ in samples)
    source = Source(path, "npz", [partial(_load, file, unit, subpixel) for file in files], files=files)
    if path.is_dir() and (images := _subfolder(path, "images_corrected", "images")):
        source.frames = _frames(source, images)
        source.size = source.frames.size if source.frames else None
    return source


def _frames(source: Source, folder: Path) -> Frames | None:
    listing = next(
        (file for file in folder.iterdir() if file.name.lower() in ("timestamp.txt", "timestamps.txt")), None
    )
    files = list_images(folder)
    if listing is None or not files:
        return None
    times = fit_times(listing, read_times(listing), None)
    if len(times) != len(files):  # in the published sets, spare stamps lead and spare images trail
        source.notes.append(
            f"{folder} has {len(files)} images and {len(times)} times; the first images go with the last times"
        )
    count = min(len(times), len(files))
    return image_frames(source.path, files[:count], times[-count:])
