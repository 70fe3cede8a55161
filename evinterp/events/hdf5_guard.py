"""Keeps libhdf5 from looping for ever on a zeroed global heap, where strings and ragged rows are stored."""

import io
import struct
from typing import Any

_SIGNATURE = b"GCOL\x01"
_HEADER = 16  # of the heap, and of each object in it


class GuardedFile(io.FileIO):
    """A file for h5py, which checks each heap as the library comes to read it."""

    def __del__(self) -> None:
        self.close()  # it lives as long as h5py's objects do, and nothing else can know when they go

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        head = bytes(memoryview(buffer)[:_HEADER])
        if count >= _HEADER and head.startswith(_SIGNATURE):
            self._check_heap(start, start + struct.unpack_from("<Q", head, 8)[0])
        return count

    def _check_heap(self, start: int, end: int) -> None:
        position = start + _HEADER
        while position + _HEADER <= end:
            self.seek(position)
            index, size = struct.unpack("<H6xQ", self.read(_HEADER))
            step = _HEADER + size + -size % 8 if index else size  # index 0 is free space, whose size has its header
            if not 0 < step <= end - position:
                raise OSError("a heap is corrupt")
            position += step
