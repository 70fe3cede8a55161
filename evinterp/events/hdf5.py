"""HDF5 in the layouts of the public data sets, or with plainly named columns anywhere in the file."""

import math
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from evinterp.errors import Unusable, reading
from evinterp.events import ecf
from evinterp.events.columns import Columns, name_columns
from evinterp.events.ddd import open_ddd
from evinterp.events.hdf5_guard import GuardedFile
from evinterp.events.source import CHUNK_EVENTS, Source, choose_camera
from evinterp.media import Frames, check_size, stored_frames
from evinterp.timestamps import Name, to_microseconds

MOST_EVENTS = 10**11
_MOST_MEMBERS = 100  # a larger group holds images, and is not searched for events
_DEEPEST = 6


def open_hdf5(path: Path, camera: str | None) -> Source:
    file = h5py.File(GuardedFile(path), "r")
    if "dvs/data" in file:
        rows = file["dvs/data"]
        return open_ddd(path, rows, math.ceil(len(rows) * _written_share(rows)))
    found = dict(_find_events(file))
    if not found:
        contents = ", ".join(list(file)[:8]) or "nothing"
        remedy = (
            "use the data set's raw edition"
            if "voxels" in file
            else "store events as events/t, events/x, events/y and events/p"
        )
        raise Unusable(f"no event list found among {contents}; {remedy}")
    name = choose_camera(path, sorted(found), camera)
    datasets = found[name]
    arrays = {PurePosixPath(dataset.name).name: _readable(dataset) for dataset in datasets}
    columns = Columns.of_arrays(arrays) or Columns.of_table(*arrays.values())
    if columns is None:
        raise Unusable(f"{name} does not hold numbers; store events as events/t, events/x, events/y and events/p")
    in_microseconds = "t_offset" in file or name == "/CD/events"  # DSEC and Metavision
    unit = _stated_unit(datasets[0]) or columns.stated_unit_us or (1.0 if in_microseconds else columns.unit_us())
    offset = int(np.asarray(file["t_offset"][()]).item()) if "t_offset" in file else 0
    frames, one_sensor = _frames(path, datasets[0].parent, unit)
    source = Source(
        path, f"HDF5 ({name})", columns.chunks(unit, offset), _stated_size(file, columns), frames, one_sensor
    )
    if frames and isinstance(file.get("sharp_images"), h5py.Group):  # REBlur
        source.sharp_frames = partial(_sharp_images, path, file["sharp_images"])
    if "EXT_TRIGGER/events" in file:
        triggers = _readable(file["EXT_TRIGGER/events"])[:]
        rising = triggers[triggers["p"] > 0]
        source.triggers.add(rising["t"], rising["id"] if "id" in rising.dtype.names else 0)
    return source


def _find_events(group: Any, depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """Each camera's name, with its t, x, y and p or the one dataset that holds them all."""
    # Links to other files are not followed: a recording should not be able to read its neighbours.
    members = {key: group[key] for key in group if isinstance(group.get(key, getlink=True), h5py.HardLink)}
    datasets = {key: member for key, member in members.items() if isinstance(member, h5py.Dataset) and member.ndim}
    if names := name_columns(datasets):
        yield group.name, [datasets[name] for name in names]
    for key, dataset in datasets.items():
        is_matrix = dataset.ndim == 2 and 4 in dataset.shape
        if name_columns(dataset.dtype.names or ()) or (
            is_matrix and (key.lower() == "events" or (depth == 0 and len(members) == 1))
        ):
            yield dataset.name, [dataset]
    for member in members.values():
        if isinstance(member, h5py.Group) and len(member) <= _MOST_MEMBERS and depth < _DEEPEST:
            yield from _find_events(member, depth + 1)


def _written_share(dataset: Any) -> float:
    """HDF5 stores nothing for rows that were never written, and reads them as zeros."""
    if not dataset.size:
        return 1.0
    if dataset.chunks is None:
        return float(dataset.id.get_storage_size() > 0)
    chunks = math.prod(-(-side // step) for side, step in zip(dataset.shape, dataset.chunks, strict=True))
    return min(1.0, int(dataset.id.get_num_chunks()) / chunks)


def _readable(dataset: Any, complete: bool = True) -> Any:
    """The dataset or its stand-in, once its storage and its codecs are checked."""
    rows, share = max(dataset.shape) if complete else len(dataset), _written_share(dataset)
    if rows > MOST_EVENTS or not share or (complete and share < 1):
        raise Unusable(f"{dataset.name} claims {rows:,} rows that it does not hold; export it again")
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if code == ecf.FILTER:
            return ecf.EcfDataset(dataset)
        if not h5py.h5z.filter_avail(code):
            try:
                import_module("hdf5plugin")
                remedy = "save it again with gzip or no compression"
            except ImportError:
                remedy = "run `pip install hdf5plugin`"
            if not h5py.h5z.filter_avail(code):
                raise Unusable(f"{dataset.name} uses the codec {name.decode(errors='replace') or code}; {remedy}")
    return dataset


def _text(attribute: Any) -> str:
    """Tools store text as a string or as bytes, alone or in an array."""
    value = np.asarray(attribute).item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _stated_unit(times: Any) -> float | None:
    stated = next((_text(times.attrs[key]) for key in times.attrs if key.lower() in ("unit", "units")), "")
    if (unit := Name.parse(stated).unit_us) is None and stated.strip():
        raise Unusable(f"{times.name} states the unit {stated[:30]!r}; store times in s, ms, us or ns")
    return unit


def _stated_size(file: Any, columns: Columns) -> tuple[int, int] | None:
    if "sensor_resolution" in file.attrs:
        height, width = file.attrs["sensor_resolution"][:2]
        _, x, y, _ = columns.read(slice(CHUNK_EVENTS))
        if np.count_nonzero((x >= height) | (y >= width)) < np.count_nonzero((x >= width) | (y >= height)) / 10:
            height, width = width, height  # exporters differ in which side they give first
    elif "geometry" in file.attrs:
        width, height = _text(file.attrs["geometry"]).split("x")
    else:
        return None
    return int(height), int(width)


def _frames(path: Path, group: Any, unit: float) -> tuple[Frames | None, bool]:
    """The file's frames, and whether the events' own sensor took them."""
    file = group.file
    if isinstance(file.get("images"), h5py.Group):
        return _stamped_images(path, list(file["images"].values()), unit), True
    side = PurePosixPath(group.name).name
    stacks = (
        ("image_raw", "image_raw_ts"),
        ("frame", "frame_ts"),
        ("/ovc/rgb/data", "/ovc/ts"),
        (f"/ovc/{side}/data", "/ovc/ts"),
    )
    for images, times in stacks:
        if images in group and times in group:
            stack = _readable(group[images], complete=False)
            check_size(path, stack.shape[1:])
            stamps = to_microseconds(_readable(group[times])[: len(stack)].reshape(-1), unit)
            return stored_frames(path, stamps, stack.__getitem__), not images.startswith("/ovc")
    return None, True


def _image(path: Path, images: list[Any], index: int) -> np.ndarray:
    check_size(path, images[index].shape)
    return np.asarray(_readable(images[index], complete=False)[:])


def _sharp_images(path: Path, group: Any) -> Frames | None:
    """In the order of their names. They need no times of their own."""
    with reading(path):
        images = [group[name] for name in sorted(group)]
        return stored_frames(path, np.arange(len(images)), partial(_image, path, images))


def _stamped_images(path: Path, images: list[Any], unit: float) -> Frames | None:
    images = sorted(
        (image for image in images if "timestamp" in image.attrs), key=lambda image: image.attrs["timestamp"]
    )

    def attribute(name: str) -> np.ndarray:
        return to_microseconds(np.array([image.attrs[name] for image in images]).reshape(-1), unit)

    image = partial(_image, path, images)
    if images and "exposure_end" in images[0].attrs:
        starts, ends = attribute("exposure_start"), attribute("exposure_end")
        return stored_frames(path, (starts + ends) // 2, image, ends - starts)
    return stored_frames(path, attribute("timestamp"), image)
