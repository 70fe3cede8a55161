"""Writes recordings as AEDAT4, through dv-processing, or as HDF5 in the HQF layout."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.media import Events

_PACKET = 50_000
_EVENT_BYTES, _SPARE_BYTES = 16, 2**23


class Shot(NamedTuple):
    middle_us: int
    exposure_us: int  # 0 if unknown
    image: np.ndarray


def check_recording_name(path: Path) -> None:
    if path.suffix.lower() not in (".aedat4", ".h5", ".hdf5"):
        raise EvinterpError(f"{path}: not a name for a recording; end it with .aedat4 or .h5")


def write_recording(path: Path, size: tuple[int, int], items: Iterable[Events | Shot]) -> None:
    """`items` come in time order."""
    check_recording_name(path)
    (_write_aedat4 if path.suffix.lower() == ".aedat4" else _write_hdf5)(path, size, _while_room(path.parent, items))


def _while_room(folder: Path, items: Iterable[Events | Shot]) -> Iterator[Events | Shot]:
    """Stops short of a full disk, on which dv-processing aborts the process."""
    for item in items:
        needed = item.image.nbytes if isinstance(item, Shot) else _EVENT_BYTES * len(item)
        if shutil.disk_usage(folder).free < needed + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        yield item


def _write_aedat4(path: Path, size: tuple[int, int], items: Iterable[Events | Shot]) -> None:
    try:
        import dv_processing as dv
    except ImportError as error:
        raise EvinterpError(f"{path.name}: writing AEDAT4 needs dv-processing; install it, or write .h5") from error
    config = dv.io.MonoCameraWriter.Config("simulated")
    config.addEventStream(size[::-1])
    config.addFrameStream(size[::-1])
    lower_case = path.with_suffix(".aedat4")  # it takes no other spelling
    try:
        writer = dv.io.MonoCameraWriter(str(lower_case), config)
        for item in items:
            if isinstance(item, Shot):
                image = item.image if item.image.dtype == np.uint8 else (item.image >> 8).astype(np.uint8)
                frame = dv.Frame(
                    item.middle_us - item.exposure_us // 2,
                    np.ascontiguousarray(image[..., ::-1] if image.shape[2] == 3 else image[..., 0]),
                )
                frame.exposure = timedelta(microseconds=item.exposure_us)
                writer.writeFrame(frame)
                continue
            for first in range(0, len(item), _PACKET):
                packet, part = dv.EventStore(), item[first : first + _PACKET]
                for event in zip(part.t.tolist(), part.x.tolist(), part.y.tolist(), part.p.tolist(), strict=True):
                    packet.push_back(*event)
                writer.writeEvents(packet)
        del writer  # which is how it is closed
    except RuntimeError as error:
        raise OSError(str(error).splitlines()[0]) from error
    lower_case.replace(path)


def _write_hdf5(path: Path, size: tuple[int, int], items: Iterable[Events | Shot]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs["sensor_resolution"] = size
        types = {"ts": "f8", "xs": "i2", "ys": "i2", "ps": "?"}
        columns = [
            file.create_dataset(f"events/{name}", (0,), kind, maxshape=(None,), chunks=(2**14,))
            for name, kind in types.items()
        ]
        columns[0].attrs["unit"] = "s"
        images = file.create_group("images")
        for item in items:
            count = len(columns[0])
            if isinstance(item, Shot):
                image = images.create_dataset(f"image{len(images):09d}", data=item.image[..., ::-1])
                image.attrs.update(timestamp=item.middle_us / 1e6, event_idx=count)
                if item.exposure_us:
                    start = item.middle_us - item.exposure_us // 2
                    image.attrs.update(exposure_start=start / 1e6, exposure_end=(start + item.exposure_us) / 1e6)
                continue
            for column, values in zip(columns, (item.t / 1e6, item.x, item.y, item.p), strict=True):
                column.resize((count + len(item),))
                column[count:] = values
        file.attrs.update(num_events=len(columns[0]), num_imgs=len(images))
