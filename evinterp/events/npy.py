"""NumPy's files: a table of events in `.npy`, or a table or an array for each column in `.npz`."""

from pathlib import Path

import numpy as np

from evinterp.errors import Unusable
from evinterp.events.columns import Columns, name_columns
from evinterp.events.source import Source

MAGIC = b"\x93NUMPY"


def open_npy(path: Path) -> Source:
    def mapped() -> Columns:
        table = np.load(path, "r", allow_pickle=False)
        if not table.ndim or (columns := Columns.of_table(table)) is None:
            contents = ", ".join(table.dtype.names or ()) or f"an array of shape {table.shape}"
            raise Unusable(f"holds {contents}; save events as n x 4 numbers, or as records of t, x, y and p")
        return columns

    # A mapping that stayed open would keep every page that was read in the process's memory.
    columns = mapped()._replace(read=lambda rows: [np.array(column) for column in mapped().read(rows)])
    return Source(path, "npy", columns.chunks(columns.unit_us()))


def read_npz(path: Path) -> Columns:
    with np.load(path, allow_pickle=False) as archive:
        tables = [name for name in archive.files if name.lower() == "events" or len(archive.files) == 1]
        if names := name_columns(archive.files):
            columns = Columns.of_arrays({name: archive[name].reshape(-1) for name in names})
        else:
            columns = Columns.of_table(np.atleast_1d(archive[tables[0]])) if tables else None
        if columns is None:
            raise Unusable(f"holds {', '.join(archive.files[:8])}; save events as the arrays t, x, y and p")
        return columns
