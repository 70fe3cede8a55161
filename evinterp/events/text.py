"""Events as lines of text, with the Event Camera Dataset's `images.txt` if that lies beside."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from evinterp.errors import Unusable
from evinterp.events.columns import ROLES, columns_to_events, find_roles, time_first
from evinterp.events.source import Source
from evinterp.media import Frames
from evinterp.tables import Table, counts_rows
from evinterp.timestamps import Name, event_unit, read_times, settle_marks, to_microseconds
from evinterp.video.images import image_frames

_SIZE_LINE = re.compile(r"(?:geometry\W*)?(\d+)[\s,;x]+(\d+)[\s,;]*")


def open_text(path: Path) -> Source | None:
    """None if the file does not begin like a list of events."""
    table = Table(path)
    if len(table.numeric) < 4 and not any(sum(map(bool, find_roles(header))) >= 3 for header in table.headers):
        return None
    if not table.numeric:
        raise Unusable("holds a header and no events; export it again")
    header = max(table.headers, key=lambda header: _how_telling(table, header), default=None)
    is_named = header and (_how_telling(table, header) >= 2 or len(table.numeric) < 4)
    order = _named_order(table, header) if header and is_named else None
    name = header[order[0]] if header and order else ""
    order = order or _usual_order(table)
    unit = _unit(table, order[0], f"{table.cell_units[order[0]]} {name}".strip())
    chunks = (columns_to_events(to_microseconds(t, unit), x, y, p) for t, x, y, p in table.blocks(order))
    sizes = [(int(match[2]), int(match[1])) for match in map(_SIZE_LINE.fullmatch, table.preamble) if match]
    return Source(
        path,
        "text",
        chunks,
        sizes[-1] if sizes else None,
        _listed_images(path, unit),
        files=[path.with_name("images.txt")],
    )


def _named(table: Table, header: list[str]) -> list[list[int]]:
    return [[column for column in columns if column in table.numeric] for columns in find_roles(header)]


def _how_telling(table: Table, header: list[str]) -> float:
    named = _named(table, header)
    return sum(map(bool, named)) + any(Name.parse(header[column]).unit_us for column in named[0]) / 2


def _usual_order(table: Table) -> list[int]:
    columns = [table.sample_column(column) for column in table.numeric]
    rows = np.stack([column[: min(map(len, columns))] for column in columns], 1)
    return [table.numeric[column] for column in time_first(rows)]


def _named_order(table: Table, header: list[str]) -> list[int]:
    named = _named(table, header)
    for role, columns in zip(ROLES, named, strict=True):
        if len(columns) > 1:
            raise Unusable(f"both {header[columns[0]]!r} and {header[columns[1]]!r} could be the {role}; keep one")
    order = [columns[0] if columns else None for columns in named]
    spare = [column for column in table.numeric if column not in order]
    if spare and spare[0] == table.numeric[0] and counts_rows(table.sample_column(spare[0])[:20]):
        del spare[0]
    missing = [role for role, column in zip(ROLES, order, strict=True) if column is None]
    if missing and (len(missing), len(spare)) != (1, 1):
        raise Unusable(f"has no {' or '.join(missing)} column with numbers; give four columns named t, x, y and p")
    return [spare[0] if column is None else column for column in order]


def _unit(table: Table, column: int, name: str) -> float:
    unit, remedy = Name.parse(name).unit_us, "name the time column t_s, t_ms, t_us or t_ns in the first line"
    if unit is None and re.search(r"[\[(].*\w", name):
        raise Unusable(f"the unit in {name!r} is unknown; {remedy}")
    settle_marks(table, column, unit)
    if unit is None:
        times = table.sample_column(column)
        unit = event_unit(times, times[-1], table.row_estimate)
        if unit <= 1 and (times % 1).any():
            raise Unusable(f"its times, from {times[0]:g} to {times[-1]:g}, could be in s, ms or µs; {remedy}")
    return unit


def _listed_images(path: Path, unit_us: float) -> Frames | None:
    listing = path.with_name("images.txt")
    if path.name.lower() != "events.txt" or not listing.is_file() or not listing.stat().st_size:
        return None
    listed = read_times(listing)
    files = [path.parent / label.replace("\\", "/") for label in listed.labels or ()]
    if not files or not files[0].is_file():
        return None
    return image_frames(path, files, replace(listed, unit_us=listed.unit_us or unit_us).fit(None)[0])
