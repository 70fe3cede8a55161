"""HDF5 in the layouts of the public data sets, or with plainly named columns anywhere in the file."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np

from evinterp.errors import EvinterpError
from evinterp.events.ddd import open_ddd
from evinterp.events.hdf5_guard import GuardedFile
from evinterp.events.source import CHUNK_EVENTS, Source, choose_camera, columns_to_events, name_columns, time_first
from evinterp.media import Events, Frames, stored_frames
from evinterp.timestamps import UNITS_US, event_unit, to_microseconds

MOST_EVENTS = 10**11
_MOST_MEMBERS = 100  # a larger group holds images, and is not searched for events
_DEEPEST = 6
_ECF_FILTER = 36559


class _Columns(NamedTuple):
    """Events in a group or in one dataset. `read` gives t, x, y and p of a slice."""

    datasets: list[Any]
    read: Callable[[slice], list[np.ndarray]]

    @property
    def group(self) -> Any:
        return self.datasets[0].parent


def open_hdf5(path: Path, camera: str | None) -> Source:
    file = h5py.File(GuardedFile(path), "r")
    if "dvs/data" in file:
        return open_ddd(path, file["dvs/data"])
    found = dict(_find_events(file))
    if not found:
        contents = ", ".join(list(file)[:8]) or "nothing"
        remedy = (
            "use the data set's raw edition"
            if "voxels" in file
            else "store events as events/t, events/x, events/y and events/p"
        )
        raise EvinterpError(f"{path}: no event list found among {contents}; {remedy}")
    name = choose_camera(path, sorted(found), camera)
    columns = found[name]
    for dataset in columns.datasets:
        _check_storage(path, dataset)
    count = len(columns.datasets[0])
    unit = _unit(columns, count)
    offset = int(np.asarray(file["t_offset"][()]).item()) if "t_offset" in file else 0

    def load(first: int) -> Events:
        t, x, y, p = columns.read(slice(first, first + CHUNK_EVENTS))
        return columns_to_events(to_microseconds(t, unit) + offset, x, y, p)

    chunks = (partial(load, first) for first in range(0, count, CHUNK_EVENTS))
    frames, one_sensor = _frames(path, columns.group, unit)
    return Source(path, f"HDF5 ({name})", chunks, _stated_size(file, columns), frames, one_sensor, _triggers(file))


def _find_events(group: Any, depth: int = 0) -> Iterator[tuple[str, _Columns]]:
    # Links to other files are not followed: a recording should not be able to read its neighbours.
    members = {key: group[key] for key in group if isinstance(group.get(key, getlink=True), h5py.HardLink)}
    datasets = {key: member for key, member in members.items() if isinstance(member, h5py.Dataset) and member.ndim}
    if names := name_columns(datasets):
        own = [datasets[name] for name in names]
        yield group.name, _Columns(own, lambda rows: [dataset[rows].reshape(-1) for dataset in own])
    for key, dataset in datasets.items():
        if fields := name_columns(dataset.dtype.names or ()):
            yield dataset.name, _Columns([dataset], partial(_read_records, dataset, fields))
        elif key.lower() == "events" and dataset.shape[1:] == (4,):
            yield dataset.name, _Columns([dataset], partial(_read_matrix, dataset))
    for member in members.values():
        if isinstance(member, h5py.Group) and len(member) <= _MOST_MEMBERS and depth < _DEEPEST:
            yield from _find_events(member, depth + 1)


def _read_records(dataset: Any, fields: list[str], rows: slice) -> list[np.ndarray]:
    records = dataset[rows]
    return [records[name] for name in fields]


def _read_matrix(dataset: Any, rows: slice) -> list[np.ndarray]:
    matrix = dataset[rows]
    return [matrix[:, column] for column in time_first(dataset[:1000])]


def _check_storage(path: Path, dataset: Any) -> None:
    if len(dataset) > MOST_EVENTS or (len(dataset) and not dataset.id.get_storage_size()):
        raise EvinterpError(
            f"{path}: {dataset.name} claims {len(dataset):,} events that it does not hold; export it again"
        )
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if code == _ECF_FILTER:
            raise EvinterpError(
                f"{path}: {dataset.name} uses Prophesee's ECF codec, which evinterp cannot read; "
                "pass the RAW file instead"
            )
        if not h5py.h5z.filter_avail(code):
            try:
                import_module("hdf5plugin")
                remedy = "save it again with gzip or no compression"
            except ImportError:
                remedy = "run `pip install hdf5plugin`"
            if not h5py.h5z.filter_avail(code):
                raise EvinterpError(
                    f"{path}: {dataset.name} uses the codec {name.decode(errors='replace') or code}; {remedy}"
                )


def _unit(columns: _Columns, count: int) -> float:
    stated = columns.datasets[0].attrs.get("unit")
    if isinstance(stated, str) and stated in UNITS_US:
        return UNITS_US[stated]
    if not count or "t_offset" in columns.group.file:
        return 1.0
    return event_unit(columns.read(slice(1000))[0], columns.read(slice(count - 1, count))[0][0], count)


def _stated_size(file: Any, columns: _Columns) -> tuple[int, int] | None:
    if "sensor_resolution" in file.attrs:
        height, width = file.attrs["sensor_resolution"][:2]
        _, x, y, _ = columns.read(slice(CHUNK_EVENTS))
        if np.count_nonzero((x >= height) | (y >= width)) < np.count_nonzero((x >= width) | (y >= height)) / 10:
            height, width = width, height  # exporters differ in which side they give first
    elif "geometry" in file.attrs:
        width, height = np.asarray(file.attrs["geometry"]).astype(str).item().split("x")
    else:
        return None
    return int(height), int(width)


def _triggers(file: Any) -> list[int]:
    if "EXT_TRIGGER/events" not in file:
        return []
    triggers = file["EXT_TRIGGER/events"][:]
    return list(triggers["t"][triggers["p"] > 0].tolist())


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
            stack = group[images]
            _check_storage(path, stack)
            stamps = to_microseconds(group[times][: len(stack)].reshape(-1), unit)
            return stored_frames(path, stamps, stack.__getitem__), not images.startswith("/ovc")
    return None, True


def _stamped_images(path: Path, images: list[Any], unit: float) -> Frames | None:
    images = sorted(
        (image for image in images if "timestamp" in image.attrs), key=lambda image: image.attrs["timestamp"]
    )

    def attribute(name: str) -> np.ndarray:
        return to_microseconds(np.array([image.attrs[name] for image in images]).reshape(-1), unit)

    if images and "exposure_end" in images[0].attrs:
        starts, ends = attribute("exposure_start"), attribute("exposure_end")
        return stored_frames(path, (starts + ends) // 2, lambda index: images[index][:], ends - starts)
    return stored_frames(path, attribute("timestamp"), lambda index: images[index][:])
