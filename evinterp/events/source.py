"""What a reader of any event format returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.media import Events, Frames

CHUNK_EVENTS = 2**18
_ALIASES = (
    ("t", "ts", "timestamp", "timestamps", "time"),
    ("x", "xs"),
    ("y", "ys"),
    ("p", "ps", "pol", "polarity", "polarities"),
)

Loader = Callable[[], Events]


@dataclass
class Source:
    """A file's contents. `chunks` is gone through once, in the file's order.

    A format with random access gives functions that load a chunk whenever asked; others give the
    events themselves. `triggers_us` and `notes` are complete only after that pass.
    """

    path: Path
    format: str
    chunks: Iterable[Loader | Events]
    size: tuple[int, int] | None = None  # height, width, if the file states them
    frames: Frames | None = None
    one_sensor: bool = True  # whether `frames` share the events' pixels
    triggers_us: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: Sequence[Path] = ()  # what it reads besides `path` and its frames, which no output may replace


def choose_camera(path: Path, names: Sequence[str], wanted: str | None) -> str:
    matching = [name for name in names if wanted is None or wanted.lower() in name.lower()]
    exact = [name for name in matching if name == wanted]
    if len(exact or matching) != 1:
        cause = "holds several cameras" if wanted is None else f"--camera {wanted} does not single out a camera"
        raise EvinterpError(f"{path}: {cause}; pass --camera with one of {', '.join(names)}")
    return (exact or matching)[0]


def columns_to_events(t_us: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> Events:
    if not t_us.size == x.size == y.size == p.size:
        raise ValueError("event columns of different lengths")
    return Events(t_us.reshape(-1), x.reshape(-1), y.reshape(-1), p.reshape(-1) > 0)


def name_columns(names: Iterable[str]) -> list[str] | None:
    """Which of `names` are time, x, y and polarity, if all four are there."""
    by_lower_case = {name.lower(): name for name in names}
    found = [by_lower_case[alias] for aliases in _ALIASES for alias in [a for a in aliases if a in by_lower_case][:1]]
    return found if len(found) == 4 else None


def time_first(rows: np.ndarray) -> list[int]:
    """Which columns of an unnamed table are time, x, y and polarity: `t x y p`, `x y t p` or `x y p t`."""
    falls = (np.diff(rows[:, :4].astype(np.float64), axis=0) < 0).mean(0) if len(rows) > 1 else np.zeros(4)
    orders = [
        order for order in ([0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]) if np.isin(rows[:, order[3]], (-1, 0, 1)).all()
    ]
    if not orders:
        raise ValueError("no column holds polarities")
    return min(orders, key=lambda order: falls[order[0]])
