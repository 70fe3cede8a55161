"""A temporary file for events of formats that can only be read from their start, so that memory stays flat."""

import io
import tempfile
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from evinterp.errors import temporary_folder_error
from evinterp.events.source import Loader
from evinterp.media import Events


class Spool:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def keep(self, events: Events) -> Loader:
        columns = events.t, events.x, events.y, np.ascontiguousarray(events.p)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, _close, self._file)
            position = self._file.seek(0, io.SEEK_END)
            for column in columns:
                self._file.write(column.data)
            self._file.flush()
        except OSError as error:
            raise temporary_folder_error(self._path, error) from error
        return partial(_read_back, self._file, position, len(events), [column.dtype for column in columns])


def _read_back(file: IO[bytes], position: int, count: int, types: list[np.dtype]) -> Events:
    file.seek(position)
    return Events(*(np.fromfile(file, kind, count) for kind in types))


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries once more to write what a full disk refused
        file.close()
