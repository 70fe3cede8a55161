"""Events stored as a table: which columns are time, x, y and polarity, and what their values mean."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evinterp.errors import Unusable
from evinterp.events.source import CHUNK_EVENTS, Loader
from evinterp.media import Events
from evinterp.tables import backtracking, counts_rows
from evinterp.timestamps import TIME_WORDS, Name, event_unit, to_microseconds

ROLES = "time", "x", "y", "polarity"
_ALIASES = (
    (*TIME_WORDS, ""),  # a unit alone, as in "seconds"
    ("x", "xs", "col", "column"),
    ("y", "ys", "row"),
    ("p", "ps", "pol", "polarity", "polarities", "on", "onoff", "sign"),
)
_FILLERS = {"event", "events", "ev", "in", "pos", "position", "coord", "coordinate", "addr", "px", "pixel", "pixels"}
_ORDERS = [0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]  # t x y p, x y t p and x y p t
_UNSIGNED_MINUS_ONE = [2.0**bits - 1 for bits in (8, 16, 32, 64)]
_SAMPLE_ROWS = 1000


def find_roles(names: Iterable[str]) -> list[list[int]]:
    """For each of `ROLES`, the places of the names that stand for it, the most usual name first."""
    stems = []
    for name in names:
        stem = "".join(
            word for word in Name.parse(name.partition("(")[0].partition("[")[0]).words if word not in _FILLERS
        )
        stems.append(stem if stem or Name.parse(name).unit_us else None)
    return [[place for alias in aliases for place, stem in enumerate(stems) if stem == alias] for aliases in _ALIASES]


def name_columns(names: Iterable[str]) -> list[str] | None:
    """Which of `names` are time, x, y and polarity, if all four are there."""
    names = list(names)
    found = find_roles(names)
    return [names[places[0]] for places in found] if all(found) else None


def time_first(rows: np.ndarray) -> list[int]:
    """Which columns of an unnamed table are time, x, y and polarity. Row numbers may come before them."""
    first = int(rows.shape[1] > 4 and counts_rows(rows[:20, 0]))
    orders = [[first + column for column in order] for order in _ORDERS]
    orders = [order for order in orders if np.isin(rows[:, order[3]], [-1, 0, 1, *_UNSIGNED_MINUS_ONE]).mean() > 0.99]
    remedy = "name the columns t, x, y and p"
    if not orders:
        raise Unusable(f"its columns have no names, and are not `t x y p`, `x y t p` or `x y p t`; {remedy}")
    falls = [backtracking(rows[:, order[0]]) for order in orders]
    if len(orders) > 1 and len(rows) > 1 and not 2 * min(falls) < sorted(falls)[1]:
        raise Unusable(f"its columns have no names, and more than one could be the time; {remedy}")
    return orders[int(np.argmin(falls))]


def _brighter(p: np.ndarray) -> np.ndarray:
    if p.dtype.kind == "b" or not len(p) or p.min() <= 0:
        return p > 0
    # With nothing at or below 0, the OFF events are either absent or -1 in an unsigned type.
    on = p == 1
    if len(odd := p[~on & ~np.isin(p, _UNSIGNED_MINUS_ONE)]):
        raise Unusable(f"its polarities include {odd[0]:g}, and none is 0 or -1; store OFF as 0 and ON as 1")
    return on


def columns_to_events(t_us: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> Events:
    if not t_us.size == x.size == y.size == p.size:
        raise ValueError("event columns of different lengths")
    return Events(t_us.reshape(-1), x.reshape(-1), y.reshape(-1), _brighter(p.reshape(-1)))


class Columns(NamedTuple):
    """Events in arrays that can be sliced, in memory or not. `read` gives t, x, y and p of some rows."""

    length: int
    read: Callable[[slice], list[np.ndarray]]
    stated_unit_us: float | None = None

    @staticmethod
    def of_arrays(arrays: Mapping[str, Any]) -> "Columns | None":
        """From an array for each column. MATLAB stores those as 1 x n."""
        if (names := name_columns(arrays)) is None:
            return None
        own = [arrays[name] for name in names]

        def read(rows: slice) -> list[np.ndarray]:
            return [(each[0, rows] if each.ndim == 2 and len(each) == 1 else each[rows]).reshape(-1) for each in own]

        return Columns(max(array.size for array in own), read, Name.parse(names[0]).unit_us)

    @staticmethod
    def of_table(table: Any) -> "Columns | None":
        """From records with named fields, or from an unnamed matrix of n x 4 or 4 x n."""
        if fields := name_columns(table.dtype.names or ()):

            def read_records(rows: slice) -> list[np.ndarray]:
                records = table[rows]
                return [records[name].reshape(-1) for name in fields]

            return Columns(len(table), read_records, Name.parse(fields[0]).unit_us)
        if len(table.shape) != 2 or 4 not in table.shape or table.dtype.kind not in "iuf":
            return None
        upright, length = table.shape[1] == 4, table.size // 4

        def matrix(rows: slice) -> np.ndarray:
            return np.asarray(table[rows] if upright else table[:, rows].T)

        ends = slice(_SAMPLE_ROWS), slice(max(_SAMPLE_ROWS, length - _SAMPLE_ROWS), length)
        order = time_first(np.concatenate([matrix(rows) for rows in ends])) if length else _ORDERS[0]

        def read_matrix(rows: slice) -> list[np.ndarray]:
            values = matrix(rows)
            return [values[:, column] for column in order]

        return Columns(length, read_matrix)

    def unit_us(self) -> float:
        if self.stated_unit_us or not self.length:
            return self.stated_unit_us or 1.0
        last = self.read(slice(self.length - 1, self.length))[0][0]
        return event_unit(self.read(slice(_SAMPLE_ROWS))[0], last, self.length)

    def events(self, rows: slice, unit_us: float, offset_us: int = 0) -> Events:
        t, x, y, p = self.read(rows)
        t = to_microseconds(t, unit_us)
        return columns_to_events(t + offset_us if offset_us else t, x, y, p)

    def chunks(self, unit_us: float, offset_us: int = 0) -> Iterator[Loader]:
        for first in range(0, self.length, CHUNK_EVENTS):
            yield partial(self.events, slice(first, first + CHUNK_EVENTS), unit_us, offset_us)
