"""Prophesee's RAW and DAT files."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from evinterp.errors import Unusable, reading
from evinterp.events import binary, evt
from evinterp.events.source import CHUNK_EVENTS, Source
from evinterp.media import Events

_VGA, _HD = (480, 640), (720, 1280)
# Headers from before Metavision 3 name the camera's model and not its size.
_SIZE_OF_SYSTEM = {
    **dict.fromkeys((0x15, 0x17, 0x19, 0x1C, 0x1D, 0x21, 0x22, 0x23, 0x28, 0x29, 0x97, 0x99, 0xA1, 0xA2), _VGA),
    **dict.fromkeys((0x1A, 0x1E, 0x1F, 0x27, 0x2E, 0x30, 0x31, 0x32), _HD),
}
_VERSIONS = {"EVT2": "2.0", "EVT21": "2.1", "EVT3": "3.0"}
_DAT_RECORD = np.dtype([("t", "<u4"), ("data", "<u4")])
_DAT_EVENTS, _DAT_TRIGGERS = (0, 12), 14


def _header(path: Path) -> tuple[dict[str, str], int]:
    """Keys in lower case, with the options of `% format EVT3;height=720;width=1280` among them."""
    lines, position = binary.read_header(path, r"% ?\w\w", r"% ?end")
    facts = {key.lower(): value.strip() for key, _, value in (line.lstrip("% ").partition(" ") for line in lines)}
    facts["format"], *options = facts.get("format", "").split(";")
    return facts | {key: value for key, _, value in (option.partition("=") for option in options)}, position


def _size(facts: dict[str, str]) -> tuple[int, int] | None:
    if "height" in facts and "width" in facts:
        return int(facts["height"]), int(facts["width"])
    if match := re.fullmatch(r"(\d+)x(\d+)", facts.get("geometry", "")):
        return int(match[2]), int(match[1])
    own = all(value == "Prophesee" for key, value in facts.items() if key.endswith("integrator_name"))
    return _SIZE_OF_SYSTEM.get(int(facts["system_id"])) if own and facts.get("system_id", "").isdecimal() else None


def open_prophesee(path: Path) -> Source | None:
    """None if the file's `%` lines are followed by neither format."""
    facts, position = _header(path)
    stated = _VERSIONS.get(facts["format"].upper(), facts["format"]) or facts.get("evt")
    start = binary.read_words(path, position, "u1", 2**16)
    if len(start) >= 2 and start[1] == 8 and start[0] < 16 and (not stated or "data" in facts):
        return _open_dat(path, facts, position + 2, int(start[0]))
    if (version := stated or _recognise(start)) is None:
        return None
    decoders: dict[str, type[evt.Decoder]] = {"2.0": evt.Evt2, "2.1": _halves(facts, start), "3.0": evt.Evt3}
    if version not in decoders:
        raise Unusable(f"its encoding, {version[:20]}, is not EVT 2.0, 2.1 or 3.0; convert it to HDF5 with Metavision")
    source = Source(path, f"Prophesee RAW (EVT {version})", [], _size(facts))
    decoder = decoders[version](source)
    count = evt.BLOCK_BYTES // np.dtype(decoder.word).itemsize
    source.chunks = decoder.decode(binary.blocks(path, position, decoder.word, count))
    return source


def _recognise(start: np.ndarray) -> str | None:
    """The encoding in which nearly every word is of a kind that exists, and some give the time."""
    for version, word, kinds, timing in (
        ("2.0", "<u4", [0, 1, 8, 10, 14, 15], [8]),
        ("3.0", "<u2", [0, 2, 3, 4, 5, 6, 7, 8, 10, 14, 15], [6, 8]),
    ):
        words = start[: len(start) // 4 * 4].view(word)
        found = words >> 8 * words.itemsize - 4
        if np.isin(timing, found).all() and np.isin(found, kinds).mean() > 0.99:
            return version
    return None


def _halves(facts: dict[str, str], start: np.ndarray) -> type[evt.Evt21]:
    if "endianness" in facts:
        return evt.LegacyEvt21 if facts["endianness"] == "legacy" else evt.Evt21
    words = start[: len(start) // 8 * 8].view("<u4").reshape(-1, 2)
    first, second = ((words >> 28 == evt.TIME_HIGH) & (words[:, ::-1] == 0)).sum(0)  # a time word's other half is empty
    return evt.LegacyEvt21 if first > second else evt.Evt21


def _open_dat(path: Path, facts: dict[str, str], position: int, kind: int) -> Source:
    if kind not in _DAT_EVENTS:
        content = "triggers" if kind == _DAT_TRIGGERS else f"records of type {kind}"
        raise Unusable(f"a DAT file of {content}, not of events; pass the one whose name ends in _cd.dat or _td.dat")
    x_bits, y_bits = (9, 8) if facts.get("version", "2") in ("0", "1") else (14, 14)

    def load(start: int) -> Events:
        records = binary.read_words(path, start, _DAT_RECORD, CHUNK_EVENTS)
        data = np.ascontiguousarray(records["data"])
        x, y = data & (1 << x_bits) - 1, data >> x_bits & (1 << y_bits) - 1
        return Events(records["t"].astype(np.int64), x, y, data >> x_bits + y_bits & 1 > 0)

    starts = binary.block_positions(path, position, CHUNK_EVENTS * _DAT_RECORD.itemsize)
    source = Source(path, "Prophesee DAT", (partial(load, start) for start in starts), _size(facts))
    beside = path.with_name(re.sub(r"_[ct]d(\.dat)$", r"_trigger\1", path.name, flags=re.IGNORECASE))
    if beside != path and beside.is_file():
        source.files = [beside]
        with reading(beside):
            records = binary.read_words(beside, _header(beside)[1] + 2, _DAT_RECORD, beside.stat().st_size // 8)
        rising = records["data"] & 15 > 0
        source.triggers.add(
            np.unwrap(records["t"].astype(np.int64), period=2**32)[rising], records["data"][rising] >> 26
        )
    return source
