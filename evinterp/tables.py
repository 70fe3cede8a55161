"""Tables of numbers in text files: their separators, header and number format."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path
from typing import TextIO

import numpy as np

from evinterp.digits import read_plain_columns
from evinterp.errors import EvinterpError

_HEAD_CHARACTERS, _TAIL_BYTES, _BLOCK_CHARACTERS = 2**16, 2**12, 2**21
_HEAD_LINES = 400
_DELIMITERS = ";", "\t", "|", ",", None  # None is any white space; ";" also stands for a single column
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_SPACERS = " '’_\xa0\u202f\u2009"  # between thousands, and never a decimal mark
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.ASCII)
_UNGROUPED = re.compile(r"[-+−]?(\d+\.?|\d*\.\d+|\d+,\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(rf"[-+−]?[1-9]\d{{0,2}}([.,{_SPACERS}])(?:\d{{2,3}}\1)*\d{{3}}(?:(?!\1)[.,]\d+)?")
_UNIT = re.compile(r"(?<=\d)\s?([mnuµμ]?s|px)$")
_COMMENT = re.compile(r"^[ \t]*%.*|#(?!N/A|[A-Z/0]+[!?]).*", re.MULTILINE)  # but not a spreadsheet's #REF! and its like
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")
_UNSPLIT = re.compile(r"^[-+]?[\d.]+[\s,;|]|[\s,;|][-+]?[\d.]+$")
_NAME = re.compile(r"[^\s,;|\"]+(?:\s*[\[(][^\])]*[\])])?")


def backtracking(values: np.ndarray) -> float:
    """How far a column goes backwards in all, in units of its range: about 0 for times, and large for pixels."""
    steps, extent = np.diff(values.astype(np.float64)), float(values.max()) - float(values.min())
    return float(-steps[steps < 0].sum() / extent) if extent else np.inf


def counts_rows(values: Sequence[Decimal] | np.ndarray) -> bool:
    return len(values) > 1 and all(value == int(values[0]) + row for row, value in enumerate(values))


def is_number(field: str) -> bool:
    field = _UNIT.sub("", field) if field[-1:] in "sx" else field
    return bool(_UNGROUPED.fullmatch(field) or _GROUPED.fullmatch(field)) or field.lower() in _WORDS


def _split(line: str, delimiter: str | None) -> list[str]:
    """The fields of a line, without a comment or empty ones at the end."""
    line = _COMMENT.sub("", line).replace("\x1a", "").rstrip("\n")
    if delimiter is None:
        fields = re.findall(r"[^ \t]+", line)
    elif '"' in line and len(line) < csv.field_size_limit():
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        fields = line.split(delimiter)
    fields = [field.strip().strip("\"'").strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _shape(fields: list[str]) -> tuple[int, ...]:
    return tuple(column for column, field in enumerate(fields) if is_number(field))


def _usual_shape(rows: list[list[str]]) -> tuple[tuple[int, ...], float]:
    """Which columns hold numbers in most rows, and a score. Fields that could be split further halve it."""
    shapes = [_shape(row) for row in rows]
    shape, count = next(iter(Counter(filter(None, reversed(shapes))).most_common(1)), ((), 0))
    example = next((row for row, own in zip(rows[::-1], shapes[::-1], strict=True) if own == shape), [])
    return shape, count / (2 if any(_UNSPLIT.search(field) and not is_number(field) for field in example) else 1)


def _find_delimiter(lines: list[str]) -> str | None:
    rows = {delimiter: [_split(line, delimiter) for line in lines] for delimiter in _DELIMITERS}
    found = {delimiter: _usual_shape(rows[delimiter]) for delimiter in _DELIMITERS}
    best = max(_DELIMITERS, key=lambda delimiter: found[delimiter][1])
    # "1,250" and "1 250" are one number or two. A few faulty lines should not decide which.
    rivals = [each for each in _DELIMITERS if len(found[each][0]) > 1 and found[each][1] >= 0.8 * found[best][1]]
    if len(found[best][0]) > 1 or not rivals:
        return best
    other = rivals[0]
    shape = found[other][0]
    data = [row for row in rows[other] if _shape(row) == shape]
    above = [line.lstrip("#% ") for line in lines[: rows[other].index(data[0])] if line.strip()]
    header = next((line for line in reversed(above) if not re.search(r"\d", line)), "")
    if other == "," and len(_split(header, ",")) == len(shape):
        return other
    if len(_NAME.findall(header)) == 1:
        return best
    with suppress(ValueError):
        first, second = np.array([row[:2] for row in data], np.float64).T
        interleaved = (first < second).all() and (second[:-1] <= first[1:]).all()
        if len(data) > 1 and (np.diff(second) > 0).all() and (counts_rows(first) or interleaved):
            return other
    return best


def _is_decimal(mark: str, columns: list[list[str]]) -> bool | None:
    """Whether `mark` is a decimal mark or one between thousands; None if the numbers do not tell."""
    marked = [field for column in columns for field in column if mark in field]
    if any(not (match := _GROUPED.fullmatch(field)) or match[1] != mark for field in marked):
        return True
    if any(len(re.findall("[.,]", field)) > 1 for field in marked):
        return False
    for column in columns:
        if any(mark in field for field in column) and all(field.replace(mark, "").isdecimal() for field in column):
            fractions, wholes = (np.array([field.replace(mark, to) for field in column], float) for to in (".", ""))
            rising = backtracking(fractions) < 0.5, backtracking(wholes) < 0.5
            if rising[0] != rising[1]:
                return rising[0]
            if not rising[0]:  # pixels, of which only a few are past 999
                return bool(wholes.max() >= 10_000 or wholes.min() >= 1000)
    return None


class Table:
    """A file's layout, as its first and last lines show it. `numeric` is empty if it has no rows of numbers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            head = file.read(_HEAD_CHARACTERS).split("\n")
            cut = len(head) > 1 and bool(file.read(1))
        lines = [] if _BINARY.search("".join(head), endpos=2**13) else head[: min(len(head) - cut, _HEAD_LINES)]
        self.delimiter = _find_delimiter(lines)
        rows = [_split(line, self.delimiter) for line in lines]
        self.numeric = _usual_shape(rows)[0]
        self._skipped = self._first_row(rows)
        self.preamble = [line.strip().lstrip("#% ") for line in lines[: self._skipped] if line.strip()]
        tail = self._tail() if len(lines) < len(head) else []
        rows = rows[self._skipped :] + [_split(line, self.delimiter) for line in tail]
        self.sample = [row for row in rows if row and _shape(row) == self.numeric]
        self.row_estimate = round(path.stat().st_size * len(lines) / max(1, sum(map(len, lines)) + len(lines)))
        self._width = max(map(len, self.sample), default=0)
        self._padded = bool(self.delimiter) and any(line.endswith(self.delimiter or "") for line in lines[-3:])
        self._find_marks()
        self.headers = self._headers(lines[: self._skipped])

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def _tail(self) -> list[str]:
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
        return lines[1:-1][-_HEAD_LINES // 8 :]  # either end may be part of a line

    def _first_row(self, rows: list[list[str]]) -> int:
        """Rows that nearly have the usual shape count as data, so that a faulty first one is reported."""

        def is_data(row: list[str]) -> bool:
            shape = _shape(row)
            numbered = len(row) > 2 and [field for field in row if field] == list(map(str, range(len(shape))))
            most = 2 * len(set(shape) & set(self.numeric)) > len(self.numeric)
            near = most or (shape[:1] == self.numeric[:1] and len(self.numeric) <= 2)
            return bool(shape) and near and not (numbered and len(shape) > 3)  # pandas numbers unnamed columns

        first = next((number for number, row in enumerate(rows) if is_data(row)), len(rows))
        # So does any row with a number in its place that stands between the header and them.
        above = [number for number in range(first)[::-1] if rows[number]]
        for number, over in pairwise(above):
            shape = set(_shape(rows[number]))
            if not shape or not shape < set(self.numeric) or len(rows[number]) <= self.numeric[-1]:
                break
            if len(rows[over]) > self.numeric[-1] and not _shape(rows[over]):
                first = number
        return first

    def _find_marks(self) -> None:
        units = {
            column: {match[0] if (match := _UNIT.search(row[column])) else "" for row in self.sample}
            for column in self.numeric
        }
        self.cell_units = {column: found.pop() if len(found) == 1 else "" for column, found in units.items()}
        columns = [[_UNIT.sub("", row[column]) for row in self.sample] for column in self.numeric]
        self._seen = "".join(set().union(*(field.lower() for column in columns for field in column)))
        point, comma = (_is_decimal(mark, columns) for mark in ".,")
        marks = [mark for mark in ".," if mark in self._seen]
        self.ambiguous_mark = marks[0] if marks and point is None and comma is None else None
        self._mixed = bool(point and comma)
        self._set_decimal("," if not point and (comma or point is False or self.ambiguous_mark == ",") else ".")

    def _set_decimal(self, mark: str) -> None:
        grouping = _SPACERS if self._mixed else _SPACERS + ".,".replace(mark, "")
        changes = [(each, "") for each in grouping] + [(",", ".")] * (mark == ",") + [("−", "-")]
        units = sorted(filter(None, self.cell_units.values()), key=len, reverse=True)
        self._changes = [(unit, "") for unit in units] + [(old, new) for old, new in changes if old in self._seen]
        if mark == "," and "." not in self._seen:  # a point that turns up later must not pass for a decimal one
            self._changes.insert(0, (".", "?"))
        self._worded = any(letter in self._seen for letter in "tfo")

    def take_mark_as_thousands(self) -> None:
        """Settles `ambiguous_mark`, which is otherwise taken as decimal."""
        self._set_decimal("," if self.ambiguous_mark == "." else ".")

    def _headers(self, lines: list[str]) -> list[list[str]]:
        """Each line above the data that could name the columns, nearest first."""
        headers = []
        indexed = self.numeric[:1] == (0,) and counts_rows(self.sample_column(0)[:20])
        for line in (line.lstrip("#% ") for line in reversed(lines)):
            splits = [_split(line, self.delimiter or "\t"), _NAME.findall(line), _split(line, ",")]
            fitting = [names for names in splits if len(names) == self._width]
            names = next(iter(fitting), splits[0] if self.delimiter and self._width else splits[1])
            if names and len(names) >= self._width - 1:
                blank = [""] * (self._width - len(names))
                headers.append(blank + names if indexed else names + blank)
        if len(headers) > 1 and len(headers[0]) == len(headers[1]):  # a row of units may follow the names
            headers.append([f"{name} {unit}" for unit, name in zip(*headers[:2], strict=True)])
        return headers

    def _plain(self, text: str) -> str:
        for old, new in self._changes:
            text = text.replace(old, new)
        if self._worded:
            text = text.lower()
            for word, digit in _WORDS.items():
                text = text.replace(word, digit)
        return text

    def sample_column(self, column: int) -> np.ndarray:
        plain = [self._plain(row[column]).lower() for row in self.sample]
        return np.array([field for field in plain if _PLAIN.fullmatch(field)] or ["0"], np.float64)

    def number(self, line: int, fields: list[str], column: int) -> Decimal:
        field = fields[column] if column < len(fields) else ""
        if not _PLAIN.fullmatch(plain := self._plain(field).lower()) or not is_number(field):
            cause = f"{field[:30]!r} is not a number like those around it" if field else f"column {column + 1} is empty"
            raise EvinterpError(f"{self.path}, line {line}: {cause}; correct or remove that line")
        return Decimal(plain)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The number and the fields of each line of data."""
        with self._open() as file:
            yield from self._rows(islice(file, self._skipped, None), self._skipped + 1)

    def _rows(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        return (
            (number, fields) for number, line in enumerate(lines, first) if (fields := _split(line, self.delimiter))
        )

    def numbers(self, line: int, fields: list[str], columns: Sequence[int]) -> list[Decimal]:
        width = max([self._width, *map(len, self.headers[:1])])
        if any(map(is_number, fields[width:])):
            raise EvinterpError(
                f"{self.path}, line {line}: {len(fields)} columns where other lines have {self._width}; "
                "correct that line, or save the numbers without thousands marks"
            )
        return [self.number(line, fields, column) for column in columns]

    def blocks(self, columns: Sequence[int]) -> Iterator[list[np.ndarray]]:
        """These columns of the whole file, a part at a time."""
        whole = {column for column in columns if all(self._plain(row[column]).isdigit() for row in self.sample)}
        with self._open() as file:
            first = 1 + sum(1 for _ in islice(file, self._skipped))
            while text := file.read(_BLOCK_CHARACTERS) + file.readline(_BLOCK_CHARACTERS):
                block = self._load(text, columns, whole) or self._load(text, columns, set())
                if block is None:  # line by line, which skips empty rows and names a faulty one
                    rows = [self.numbers(*row, columns) for row in self._rows(text.split("\n"), first)]
                    block = list(np.array(rows, np.float64).reshape(-1, len(columns)).T)
                yield block
                first += text.count("\n")

    def _load(self, text: str, columns: Sequence[int], whole: set[int]) -> list[np.ndarray] | None:
        """For regular lines; None if there are others. `whole` columns are read as integers, which is exact."""
        text = _COMMENT.sub("", text) if "#" in text else text
        if any(old == self.delimiter for old, _ in self._changes) or not text.strip():
            return None
        text = self._plain(text.replace(f"{self.delimiter}\n", "\n") if self._padded else text)
        if plain := read_plain_columns(text, self.delimiter, self._width, columns):
            return [
                each if column in whole else each.astype(float) for column, each in zip(columns, plain, strict=True)
            ]
        kinds = ["i8" if column in whole else "f8" if column in columns else "U1" for column in range(self._width)]
        try:
            rows = np.loadtxt(
                text.split("\n"), ",".join(kinds), comments=None, delimiter=self.delimiter, quotechar='"', ndmin=1
            )
        except ValueError:
            return None
        block = [rows[f"f{column}"] for column in columns]
        return block if all(np.isfinite(values).all() for values in block) else None
