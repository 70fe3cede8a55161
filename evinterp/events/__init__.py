"""Reading and writing event files. The formats' quirks stop here."""

from pathlib import Path

from evinterp.errors import EvinterpError, reading
from evinterp.events import aedat4, prophesee, text, timelens
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.files import check_input

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_UNSUPPORTED = {
    b"#!AER-DAT": "an older AEDAT file; convert it to AEDAT4 with iniVation's DV",
    b"#ROSBAG": "a ROS bag; export its events to HDF5 or text",
    b"\x89MCAP": "a ROS bag; export its events to HDF5 or text",
}


def find_source(path: Path, camera: str | None = None) -> Source | None:
    """Opens an event file or folder, telling its format by its content; None if it is not one."""
    check_input(path)
    with reading(path):
        if path.is_dir():
            listed = next((file for file in path.iterdir() if file.name.lower() == "events.txt"), None)
            return text.open_text(listed) if listed else timelens.open_npz(path)
        with path.open("rb") as file:
            head = file.read(64)
        if head.startswith(aedat4.MAGIC):
            return aedat4.open_aedat4(path, camera)
        if head.startswith(_HDF5_MAGIC):
            from evinterp.events.hdf5 import open_hdf5  # h5py is slow to import

            return open_hdf5(path, camera)
        if head.startswith(b"PK\x03\x04"):
            return timelens.open_npz(path)
        for magic, what in _UNSUPPORTED.items():
            if head.startswith(magic):
                raise EvinterpError(f"{path}: {what}")
        return text.open_text(path) or (prophesee.open_raw(path) if head.startswith(b"% ") else None)


def open_source(path: Path, camera: str | None = None) -> Source:
    if (source := find_source(path, camera)) is None:
        raise EvinterpError(
            f"{path}: not an event recording; pass AEDAT4, HDF5, Prophesee RAW, "
            "npz or UTF-8 `t x y p` text (a video goes to --frames)"
        )
    return source


def open_events(path: Path, camera: str | None = None) -> EventStream:
    return EventStream(open_source(path, camera))
