"""Just enough of FlatBuffers to read AEDAT4."""

import struct

import numpy as np


class Table:
    def __init__(self, data: bytes | memoryview, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._vtable = self._start - self._unpack("i", self._start)

    def _unpack(self, code: str, position: int) -> int:
        if position < 0:
            raise ValueError("an offset points outside its packet")
        return int(struct.unpack_from("<" + code, self._data, position)[0])

    def _follow(self, pointer: int) -> int:
        return pointer + self._unpack("I", pointer)

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._unpack("H", self._vtable + entry) if entry < self._unpack("H", self._vtable) else 0
        return self._start + offset if offset else None

    def _vector(self, slot: int) -> tuple[int, int]:
        """The position of the first item, and the count."""
        if (field := self._field(slot)) is None:
            return 0, 0
        start = self._follow(field)
        return start + 4, self._unpack("I", start)

    def number(self, slot: int, code: str, default: int = 0) -> int:
        field = self._field(slot)
        return default if field is None else self._unpack(code, field)

    def array(self, slot: int, dtype: np.dtype | type) -> np.ndarray:
        start, count = self._vector(slot)
        return np.frombuffer(self._data, dtype, count, start)

    def tables(self, slot: int) -> list["Table"]:
        start, count = self._vector(slot)
        return [Table(self._data, start + 4 * index) for index in range(count)]
