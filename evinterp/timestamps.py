"""Lists of frame times, and telling the unit of times that do not state one."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.files import check_input

LARGEST_LIST = 200 * 2**20
UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
LONGEST_PERIOD_US = 2e6
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


def to_microseconds(times: np.ndarray, unit_us: float) -> np.ndarray:
    if times.dtype.kind == "f":
        if not (np.abs(times) * unit_us < 2.0**62).all():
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


def read_times(path: Path) -> list[Decimal]:
    """The times in a text file of one per line, beside which a row number or a file name may stand."""
    check_input(path)
    if path.is_dir() or path.stat().st_size > LARGEST_LIST:
        raise EvinterpError(f"{path}: not a text file of at most {LARGEST_LIST >> 20} MB; give one time per line")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise EvinterpError(f"{path}: not UTF-8 text; save it as UTF-8, with one time per line") from error
    rows = _numeric_rows(path, lines)
    if len(rows) == 1:
        rows = [(rows[0][0], [value]) for value in rows[0][1]]
    for number, row in rows:
        if len(row) != len(rows[0][1]):
            raise EvinterpError(
                f"{path}, line {number}: {len(row)} numbers where others have {len(rows[0][1])}; give one time per line"
            )
    columns = [list(column) for column in zip(*(row for _, row in rows), strict=True)]
    if len(columns) > 1:
        columns = [column for column in columns if not _counts_rows(column) and _first_fall(column) is None]
    if len(columns) != 1:
        raise EvinterpError(
            f"{path}: found {len(columns)} columns that could be times; give one increasing time per line"
        )
    if (fall := _first_fall(columns[0])) is not None:
        raise EvinterpError(
            f"{path}, line {rows[fall][0]}: {columns[0][fall]} is not later than the time before it; correct the list"
        )
    return columns[0]


def _numeric_rows(path: Path, lines: list[str]) -> list[tuple[int, list[Decimal]]]:
    lines = [re.sub("[\"']", "", line.partition("#")[0]).strip(" \t,;\xa0\x1a") for line in lines]
    rows: list[tuple[int, list[Decimal]]] = []
    decimal_commas = _has_decimal_commas(lines)
    for number, line in enumerate(lines, 1):
        fields = re.split(r"[\s,;|]+", line.replace(",", ".") if decimal_commas else line)
        values = [Decimal(field) for field in fields if _NUMBER.fullmatch(field)]
        words = [field for field in fields if re.fullmatch(r"[^\W\d]+:?", field) and field not in (*UNITS_US, "µs")]
        if values and (not words or _NUMBER.fullmatch(fields[0])):
            rows.append((number, values))
        elif line and rows:
            raise EvinterpError(f"{path}, line {number}: {line[:30]!r} is not a time; give one number per line")
    return rows


def _has_decimal_commas(lines: list[str]) -> bool:
    data = [line for line in lines if line[:1].isdigit()]
    if any(re.search(r"\d\.\d", line) for line in data):
        return False
    if any(re.search(r"\d[;\t ]", line) for line in data):
        return True
    if len(data) < 2 or not all(re.fullmatch(r"\d+(,\d+)?", line) for line in data):
        return False
    # The one other reading is a row number, a comma and a rising time.
    before, after = ([Decimal(line.partition(",")[part] or 0) for line in data] for part in (0, 2))
    return not (_counts_rows(before) and _first_fall(after) is None)


def _counts_rows(column: list[Decimal]) -> bool:
    return all(value == int(column[0]) + row for row, value in enumerate(column))


def _first_fall(column: list[Decimal]) -> int | None:
    return next((row for row in range(1, len(column)) if column[row] <= column[row - 1]), None)


def fit_times(path: Path, times: list[Decimal], span_us: tuple[int, int] | None) -> np.ndarray:
    """Microseconds, in the largest unit that gives a camera's frame period and puts frames among the events."""
    for unit in UNITS_US.values():
        scale = Decimal(repr(unit))
        if max(abs(times[0]), abs(times[-1])) * scale >= 2**62:
            continue
        stamps = np.array([round(time * scale) for time in times], np.int64)
        period = float(np.median(np.diff(stamps))) if len(stamps) > 1 else LONGEST_PERIOD_US
        if period > LONGEST_PERIOD_US or (np.diff(stamps) <= 0).any():
            continue
        if span_us is None or ((stamps >= span_us[0] - period / 2) & (stamps <= span_us[1] + period / 2)).sum() >= min(
            2, len(stamps)
        ):
            return stamps
    where = f"the events, which run from {span_us[0] / 1e6:.6f} to {span_us[1] / 1e6:.6f} s" if span_us else "a video"
    raise EvinterpError(
        f"{path}: times from {times[0]} to {times[-1]} fit {where} in none of s, ms, µs and ns; "
        "give times on the events' clock"
    )
