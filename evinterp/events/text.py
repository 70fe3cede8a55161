"""Events as lines of text, as in the Event Camera Dataset, with its `images.txt` if that lies beside."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.events.source import CHUNK_EVENTS, Source, columns_to_events, name_columns, time_first
from evinterp.media import Events, Frames
from evinterp.timestamps import event_unit, to_microseconds
from evinterp.video.images import image_frames

_EVENT_LINE = re.compile(r"\s*([-+]?[\d.]+([eE][-+]?\d+)?\s+){3}[-+]?\d")
_HEAD_BYTES = 2**16


def _separators(head: str) -> dict[int, str]:
    """Turns any separator into a space. Commas are decimal where another mark already separates fields."""
    decimal = re.search(r"\d,\d+\"?[;\t ]\"?\d+\"?[;\t ]", head)
    return str.maketrans({",": "." if decimal else " ", ";": " ", "|": " ", '"': " ", "\xa0": " ", "\x1a": " "})


def open_text(path: Path) -> Source | None:
    """None if the file does not begin like a list of events."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_BYTES)
    table = _separators(head)
    lines = head.translate(table).split("\n")
    skipped = next((number for number, line in enumerate(lines[:200]) if _EVENT_LINE.match(line)), None)
    if skipped is None:
        return None
    size, order = None, None
    for fields in (line.lstrip("#% ").split() for line in lines[:skipped]):
        if len(fields) == 2 and all(field.isdecimal() for field in fields):
            size = int(fields[1]), int(fields[0])
        elif len(fields) <= 6 and (names := name_columns(fields)):
            order = [fields.index(name) for name in names]
    tables = _tables(path, table, skipped, max(order or [3]) + 1)
    first = next(tables)
    order = order or time_first(first)
    times = first[:, order[0]]
    unit = event_unit(times, times[-1], len(times))

    def events(rows: np.ndarray) -> Events:
        t, x, y, p = rows.T[order]
        return columns_to_events(to_microseconds(t, unit), x, y, p)

    return Source(path, "text", map(events, chain([first], tables)), size, _listed_images(path, unit))


def _tables(path: Path, separators: dict[int, str], skipped: int, columns: int) -> Iterator[np.ndarray]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        rest = islice(file, skipped, None)
        while text := "".join(islice(rest, CHUNK_EVENTS)).translate(separators):
            if text.strip():
                try:
                    yield np.loadtxt(text.split("\n"), usecols=range(columns), ndmin=2)
                except ValueError as error:
                    cause = str(error).partition(" at row")[0]
                    raise EvinterpError(
                        f"{path}: a line is not an event ({cause}); give `t x y p` on each line"
                    ) from error


def _listed_images(path: Path, unit_us: float) -> Frames | None:
    listing = path.with_name("images.txt")
    if path.name.lower() != "events.txt" or not listing.is_file():
        return None
    rows = [
        line.split(maxsplit=1) for line in listing.read_text("utf-8-sig").splitlines() if line.strip()[:1].isdigit()
    ]
    times = np.array([round(Decimal(time) * Decimal(unit_us)) for time, _ in rows], np.int64)
    files = [path.parent / name.strip() for _, name in rows]
    return image_frames(path, files, times) if files and files[0].exists() else None
