"""Reading and writing event files. The formats' quirks stop here."""

from pathlib import Path

from evinterp.errors import EvinterpError, Unusable, reading
from evinterp.events import aedat2, aedat3, aedat4, npy, prophesee, text, timelens
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.files import check_input

KNOWN_FORMATS = "AEDAT, Prophesee RAW or DAT, HDF5, a ROS bag, npy, npz, or UTF-8 text with t, x, y and p on each line"
SUFFIXES = {".aedat", ".aedat2", ".aedat3", ".aedat4", ".h5", ".hdf5", ".bag", ".mcap", ".db3"}  # may hold frames too
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_BAG_STORAGE = {b"#ROSBAG V2": "ros1", b"\x89MCAP": ".mcap", b"SQLite format 3": ".db3"}
_UNSUPPORTED = {
    b"#!AER-DAT": "an AEDAT file that is not of version 2, 3 or 4; convert it with jAER or DV",
    b"#ROSBAG": "a ROS bag from before version 2.0; convert it with `rosbag fix`",
    b"MATLAB 5.0": "a MATLAB file from before version 7.3; save it again with -v7.3",
    b"Event Stream": "an Event Stream file, which evinterp does not read; convert it to AEDAT4 or CSV",
}


def find_source(path: Path, camera: str | None = None) -> Source | None:
    """Opens an event file or folder, telling its format by its content; None if it is not one."""
    check_input(path)
    with reading(path):
        return _open_folder(path, camera) if path.is_dir() else _open_file(path, camera)


def _open_folder(folder: Path, camera: str | None) -> Source | None:
    present = {file.name.lower(): file for file in folder.iterdir()}
    if "metadata.yaml" in present and any(name.endswith((".db3", ".mcap", ".zstd")) for name in present):
        return _open_bag(folder, "dir", camera)
    return text.open_text(present["events.txt"]) if "events.txt" in present else timelens.open_npz(folder)


def _open_file(path: Path, camera: str | None) -> Source | None:
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(aedat4.MAGIC):
        return aedat4.open_aedat4(path, camera)
    if head.startswith(aedat3.MAGIC):
        return aedat3.open_aedat3(path, camera)
    if head.startswith(aedat2.MAGIC):
        return aedat2.open_aedat2(path)
    if head.startswith(npy.MAGIC):
        return npy.open_npy(path)
    if head.startswith(b"PK\x03\x04"):
        return timelens.open_npz(path)
    for magic, storage in _BAG_STORAGE.items():
        if head.startswith(magic):
            return _open_bag(path, storage, camera)
    if _is_hdf5(path):
        from evinterp.events.hdf5 import open_hdf5  # h5py is slow to import

        return open_hdf5(path, camera)
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise Unusable(what)
    return text.open_text(path) or (prophesee.open_prophesee(path) if head.startswith(b"%") else None)


def _open_bag(path: Path, storage: str, camera: str | None) -> Source:
    from evinterp.events.rosbag import open_bag  # rosbags is slow to import

    return open_bag(path, storage, camera)


def _is_hdf5(path: Path) -> bool:
    """A user block, such as MATLAB's, moves the signature to 512 bytes or a doubling of that."""
    with path.open("rb", buffering=0) as file:
        for position in (0, *(2**bits for bits in range(9, path.stat().st_size.bit_length()))):
            file.seek(position)
            if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC:
                return True
    return False


def open_source(path: Path, camera: str | None = None) -> Source:
    if (source := find_source(path, camera)) is None:
        raise EvinterpError(
            f"{path}: not an event recording in a known format; pass {KNOWN_FORMATS} (a video goes to --frames)"
        )
    return source


def open_events(path: Path, camera: str | None = None) -> EventStream:
    return EventStream(open_source(path, camera))
