"""The units of times, stated in a name or told from the values, and lists of frame times."""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evinterp.errors import EvinterpError, reading
from evinterp.files import check_input
from evinterp.tables import Table, counts_rows, is_number

LARGEST_LIST = 200 * 2**20
UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
LONGEST_PERIOD_US = 2e6
TIME_WORDS = "t", "ts", "timestamp", "timestamps", "time", "times", "stamp", "stamps"
_UNIT_WORDS = {
    spelling: UNITS_US[short + "s"]
    for short, long in (("", ""), ("m", "milli"), ("u", "micro"), ("n", "nano"))
    for spelling in (short + "s", short + "sec", short + "secs", long + "sec", long + "second", long + "seconds")
}


class Name(NamedTuple):
    """A column's name, such as `t_us`, `Time [ms]` or `timeNs`, as lower-case words and a unit."""

    words: list[str]
    unit_us: float | None

    @staticmethod
    def parse(name: str) -> "Name":
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|[A-Z]$)", " ", re.sub("[µμ]", "u", name))
        words = re.findall(r"[a-z\ufffd']+|\d+", spaced.lower())
        unit = next((_UNIT_WORDS[word] for word in words if word in _UNIT_WORDS), None)
        return Name([word for word in words if word not in _UNIT_WORDS], unit)


def to_microseconds(times: np.ndarray, unit_us: float) -> np.ndarray:
    if times.dtype.kind == "f":
        if not (np.abs(times) < np.float64(2.0**62 / unit_us)).all():
            raise ValueError("times that are not finite")
        return np.rint(times.astype(np.float64) * unit_us).astype(np.int64)
    whole = times.astype(np.int64, copy=False)
    return whole if unit_us == 1 else whole * int(unit_us) if unit_us > 1 else whole // round(1 / unit_us)


def event_unit(sample: np.ndarray, last: float, count: int) -> float:
    """The unit of event times, in microseconds, from the first few of them and the last."""
    span = float(last) - float(sample[0])
    if sample.dtype.kind == "f" and (sample % 1).any() and (span < 60 or count / span > 200):
        return UNITS_US["ms"] if 1e12 <= sample[0] < 4e12 else UNITS_US["s"]
    if sample[0] >= 1e15:  # a date since 2001
        return UNITS_US["ns"] if sample[0] >= 1e18 else UNITS_US["us"]
    # Taken as microseconds, nanoseconds make a recording both long and quieter than any sensor's noise.
    padded = not (sample % 1000).any() and span > 1e7
    return UNITS_US["ns"] if padded and count / span < 0.05 or span > 1e8 and count / span < 0.004 else UNITS_US["us"]


def settle_marks(table: Table, column: int, unit_us: float | None) -> None:
    """Decides by their unit whether times such as 1,250 have a decimal mark or one between thousands."""
    mark = table.ambiguous_mark
    example = next((row[column] for row in table.sample if mark and mark in row[column]), None)
    if example is None or unit_us == UNITS_US["s"]:
        return
    if unit_us is not None and unit_us <= 1:  # as fractions, all would lie within a millisecond
        table.take_mark_as_thousands()
    elif mark == "," or (unit_us is None and table.delimiter == ";"):
        raise EvinterpError(
            f"{table.path}: the time {example} could have a decimal mark or a thousands mark; "
            "save the times with a decimal point and no thousands marks, under a name such as t_s, t_ms or t_us"
        )


@dataclass(frozen=True)
class TimeList:
    """Increasing times as a file gives them: the middles of the exposures, where it gives those."""

    path: Path
    times: list[Decimal]
    unit_us: float | None = None  # if stated
    exposures: list[Decimal] | None = None  # in the times' unit
    labels: list[str] | None = None  # the text beside each time

    def __len__(self) -> int:
        return len(self.times)

    def fit(self, span_us: tuple[int, int] | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Times and exposures in microseconds.

        Unless stated, the unit is the largest that gives a camera's frame period and puts frames among the events.
        """
        for unit in [self.unit_us] if self.unit_us else UNITS_US.values():
            scale = Decimal(repr(unit))
            if max(map(abs, [self.times[0], self.times[-1], *(self.exposures or ())])) * scale >= 2**62:
                continue
            stamps = np.array([round(time * scale) for time in self.times], np.int64)
            period = float(np.median(np.diff(stamps))) if len(stamps) > 1 else LONGEST_PERIOD_US
            if (period > LONGEST_PERIOD_US and not self.unit_us) or (np.diff(stamps) <= 0).any():
                continue
            first, last = span_us or (-np.inf, np.inf)
            if ((stamps >= first - period / 2) & (stamps <= last + period / 2)).sum() >= min(2, len(stamps)):
                exposures = np.array([round(length * scale) for length in self.exposures or [Decimal()]], np.int64)
                return stamps, exposures if (exposures > 0).all() else None
        where = f"the events, which run {describe_span(*span_us)}," if span_us else "a video"
        stated = next((name for name, unit in UNITS_US.items() if unit == self.unit_us), None)
        cause = f"{stated} do not fit {where.rstrip(',')}" if stated else f"fit {where} in none of s, ms, µs and ns"
        raise EvinterpError(
            f"{self.path}: times from {self.times[0]} to {self.times[-1]} {cause}; give times on the events' clock"
        )


def describe_span(start_us: float, end_us: float) -> str:
    return f"from {start_us / 1e6:.6f} to {end_us / 1e6:.6f} s"


def check_list(path: Path) -> None:
    check_input(path)
    if path.is_dir() or path.stat().st_size > LARGEST_LIST:
        raise EvinterpError(f"{path}: not a text file of at most {LARGEST_LIST >> 20} MB; give one time per line")


def read_times(path: Path) -> TimeList:
    """A table with a time, or the two ends of an exposure, in each row; or one row of times."""
    check_list(path)
    with reading(path):
        table = Table(path)
        if not table.numeric:
            raise EvinterpError(f"{path}: no times found; save it as UTF-8 text with one number per line")
        headers = [*table.headers, [""] * (table.numeric[-1] + 1)]  # the cells alone may state a unit
        roles = max((_named_roles(table, header) for header in headers), key=_how_telling)
        rows = list(table.rows())
    column, unit = next((roles[role] for role in ("start", "time") if role in roles), (None, None))
    if column is not None and unit:
        settle_marks(table, column, unit)  # an unstated unit is fitted, which suits either reading

    def read(column: int, scale: float = 1.0) -> list[Decimal]:
        factor = Decimal(repr(scale)).normalize()
        return [table.numbers(line, fields, [column])[0] * factor for line, fields in rows]

    if len(rows) == 1 and len(table.numeric) == len(table.sample[0]) > 1 and len(roles) < 2:
        line, fields = rows[0]
        times = [table.number(line, fields, column) for column in range(len(fields))]
        return _increasing(TimeList(path, times, unit), [line] * len(times))
    times = read(column) if column is not None else _only_times(table, [read(column) for column in table.numeric])
    exposures = None
    if role := next((role for role in ("end", "exposure") if role in roles), None):
        other, other_unit = roles[role]
        if role == "end" and "start" in roles:
            ends = read(other, other_unit / unit if other_unit and unit else 1.0)
            exposures = [end - start for start, end in zip(times, ends, strict=True)]
        elif role == "exposure" and other_unit and unit:
            exposures = read(other, other_unit / unit)
    if exposures and "start" in roles:
        times = [start + length / 2 for start, length in zip(times, exposures, strict=True)]
    lines = [line for line, _ in rows]
    if exposures and min(exposures) < 0:
        line = lines[exposures.index(min(exposures))]
        raise EvinterpError(f"{path}, line {line}: the exposure ends before it starts; correct the list")
    labels = [" ".join(field for field in fields if field and not is_number(field)) for _, fields in rows]
    return _increasing(TimeList(path, times, unit, exposures, labels), lines)


def _named_roles(table: Table, header: list[str]) -> dict[str, tuple[int, float | None]]:
    """The column and the unit of each of "time", "start", "end" and "exposure" that a header names."""
    roles: dict[str, tuple[int, float | None]] = {}
    for column in table.numeric:
        words, unit = Name.parse(f"{table.cell_units[column]} {header[column]}")
        signs = {
            "start": {"start", "begin"} & set(words),
            "end": {"end", "stop"} & set(words),
            "exposure": {"exposure", "exp", "duration", "shutter"} & set(words) and not {"mid", "middle"} & set(words),
            "time": set(TIME_WORDS) & set(words) or (unit and set(words) <= {"event", "frame", "mid", "exposure"}),
        }
        is_title = len(words) > 4 or any(map(str.isdigit, words))
        if not is_title and (role := next((role for role, sign in signs.items() if sign), None)):
            if role in roles:
                raise EvinterpError(
                    f"{table.path}: both {header[roles[role][0]]!r} and {header[column]!r} could be the times; "
                    "keep one of those columns"
                )
            roles[role] = column, unit
    if "time" in roles and not {"end", "exposure"} & set(roles):
        roles.pop("start", None)
    return roles


def _how_telling(roles: dict[str, tuple[int, float | None]]) -> int:
    return sum(2 if unit is None else 3 for _, unit in roles.values())


def _only_times(table: Table, columns: list[list[Decimal]]) -> list[Decimal]:
    """The one column that can be times, where no header says which."""
    if len(columns) > 1 or sum(map(bool, table.sample[0])) > 1:
        columns = [column for column in columns if not counts_rows(column)]
    if len(columns) > 1:
        columns = [column for column in columns if _first_fall(column) is None]
    if len(columns) != 1:
        raise EvinterpError(
            f"{table.path}: found {len(columns)} columns that could be times; give them as numbers, under a header "
            "such as `frame,t_us` or `start_us,end_us`"
        )
    return columns[0]


def _increasing(listed: TimeList, lines: list[int]) -> TimeList:
    if (fall := _first_fall(listed.times)) is not None:
        raise EvinterpError(
            f"{listed.path}, line {lines[fall]}: {listed.times[fall]} is not later than the time before it; "
            "correct the list"
        )
    return listed


def _first_fall(column: list[Decimal]) -> int | None:
    return next((row for row in range(1, len(column)) if column[row] <= column[row - 1]), None)
