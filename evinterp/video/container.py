"""Opens a video file, and tells whether all of it is there."""

import struct
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av

from evinterp.errors import EvinterpError

_TS_SYNC, _TS_PACKET_SIZES = b"\x47", (188, 204)  # M2TS's four extra bytes come before the sync byte
_MP4_MEDIA_BOXES = b"mdat", b"moof", b"moov"


def open_container(path: Path) -> av.container.InputContainer:
    options = {
        "protocol_whitelist": "file",  # a playlist can name network addresses, and a file name can look like one
        "merge_pmt_versions": "1",  # joined transport streams may number their tracks differently
    }
    return av.open(f"file:{path}", options=options)


def as_fraction(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def is_cut(path: Path, format_name: str) -> bool:
    """Whether the file is shorter than its own structure says. FFmpeg takes that for an ordinary end."""
    checks = {"mov": _mp4_is_cut, "matroska": _matroska_is_cut, "avi": _avi_is_cut, "mpegts": _ts_is_cut}
    check = checks.get(format_name.partition(",")[0])
    with path.open("rb") as file:
        return check is not None and check(file, path.stat().st_size)


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(max(offset, 0))
    return file.read(count).ljust(count, b"\0")


def _mp4_is_cut(file: BinaryIO, size: int) -> bool:
    end, kind = 0, b""
    while end < size:
        length, kind, long_length = struct.unpack(">I4sQ", _read(file, end, 16))
        length = long_length if length == 1 else length
        if length < 8:  # 0 is "to the end of the file"
            return False
        end += length
    return end > size and kind in _MP4_MEDIA_BOXES  # phones append data of their own


def _avi_is_cut(file: BinaryIO, size: int) -> bool:
    end = 0
    while end < size:
        kind, length = struct.unpack("<4sI", _read(file, end, 8))
        if kind != b"RIFF" or length == 2**32 - 1:  # written to a pipe
            return False
        end += 8 + length
    return end > size


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    end = 0
    for _ in "header", "segment":
        field = _read(file, end + 4, 8)
        width = min(9 - field[0].bit_length(), 8)
        unknown = 2 ** (7 * width) - 1  # a live stream's length
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:
            return False
        end += 4 + width + length
    if _read(file, end, 4) == _read(file, 0, 4):  # FFmpeg would stop somewhere in the second
        raise EvinterpError(f"{file.name}: several Matroska files joined end to end; pass each by itself")
    return end > size


def _ts_is_cut(file: BinaryIO, size: int) -> bool:
    return all(_read(file, size - length, 1) != _TS_SYNC for length in _TS_PACKET_SIZES)
