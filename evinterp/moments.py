"""Files of output times: those that `--save-times` writes and `--at` reads."""

import csv
import re
from itertools import count, repeat
from pathlib import Path

import numpy as np

from evinterp.errors import reading
from evinterp.timeline import Number
from evinterp.timestamps import UNITS_US, check_list, read_times

_HEADER = "frame", "seconds", "event_us"


def write_moments(path: Path, seconds: np.ndarray, event_times_us: np.ndarray | None) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_HEADER)
        on_events = repeat("") if event_times_us is None else event_times_us
        writer.writerows(zip(count(), (f"{time:.9f}" for time in seconds), on_events))


def read_moments(path: Path) -> list[Number]:
    """Seconds, from a saved list, a list with times such as 1:02.5, or any table of times."""
    check_list(path)
    with reading(path):
        lines = [line.partition("#")[0].strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
        lines = list(filter(None, lines))
        if lines[:1] == [",".join(_HEADER)]:
            return [line.split(",")[1] for line in lines[1:]]
    if any(re.fullmatch(r"[\d.]+(:[\d.]+)+", line) for line in lines):
        return list(lines)
    listed = read_times(path)
    return [float(time) * (listed.unit_us or UNITS_US["s"]) / UNITS_US["s"] for time in listed.times]
