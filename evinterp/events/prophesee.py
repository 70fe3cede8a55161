"""Prophesee RAW (EVT 2.0 and 3.0), decoded by faery."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.events.source import CHUNK_EVENTS, Source
from evinterp.media import Events

_UNSTATED = 2048, 2048  # all that the encodings can address; faery would otherwise assume 1280x720


def open_raw(path: Path) -> Source:
    with path.open("rb") as file:
        header = file.read(4096).decode("latin-1")
    found = re.search(r"^% (?:evt ([23])\.0|format EVT([23])\b)", header, re.MULTILINE)
    if not found:
        raise EvinterpError(
            f"{path}: a Prophesee file that is not EVT 2.0 or 3.0; convert it to one of those, or to CSV, "
            "with Metavision"
        )
    source = Source(path, f"Prophesee RAW (EVT {found[1] or found[2]})", [])
    source.chunks = _chunks(source)
    return source


def _chunks(source: Source) -> Iterator[Events]:
    try:
        from faery import evt
    except ImportError as error:
        raise EvinterpError(f"{source.path}: reading Prophesee RAW needs faery; run `pip install faery`") from error
    parts, held = [], 0
    with evt.Decoder(source.path, _UNSTATED, None) as decoder:
        width, height = decoder.dimensions
        source.size = None if (width, height) == _UNSTATED else (height, width)
        for packet in decoder:
            if "triggers" in packet:
                source.triggers_us += packet["triggers"]["t"][packet["triggers"]["rising"]].tolist()
            if "events" in packet:
                parts.append(packet["events"])
                held += len(parts[-1])
            if held >= CHUNK_EVENTS:
                yield _joined(parts)
                parts, held = [], 0
    if parts:
        yield _joined(parts)


def _joined(parts: list[np.ndarray]) -> Events:
    t, x, y, p = (np.concatenate([part[name] for part in parts]) for name in ("t", "x", "y", "on"))
    return Events(t.astype(np.int64), x, y, p)
