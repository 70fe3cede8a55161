"""The order of files that are named by a count or by a time."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import numpy as np

_DECIMAL = re.compile(r"((?:(?<![^_ ])-)?\d+(?:\.\d+)?(?:e[-+]\d\d)?)")  # a dash after a word only separates


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """2.png before 10.png, and 1.05.png before 1.1.png, without hidden files."""

    def key(path: Path) -> list[int | str]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    counted = sorted((path for path in paths if not path.name.startswith(".")), key=key)
    numbers = _varying_numbers(counted)
    if not numbers or not _are_decimals(numbers):
        return counted
    return [path for _, path in sorted(zip(map(Decimal, numbers), counted, strict=True))]


def _varying_numbers(paths: list[Path]) -> list[str] | None:
    """The first part in which the names differ, if it is a number."""
    columns = zip(*(_DECIMAL.split(path.name.lower()) for path in paths), strict=False)
    place, column = next(((place, each) for place, each in enumerate(columns) if len(set(each)) > 1), (0, ()))
    return list(column) if place % 2 else None


def _are_decimals(numbers: list[str]) -> bool:
    """A dot may also stand between two counts, as in take 1, frame 10. The reading with the evener steps is taken."""
    decimals = sorted(map(Decimal, numbers))
    if len(set(decimals)) < len(decimals):
        return False
    if not all(re.fullmatch(r"\d+\.\d+", number) for number in numbers):
        return True
    pairs = [number.split(".") for number in numbers]
    width = max(len(second) for _, second in pairs)
    counts = sorted({Decimal(f"{first}.{second:0>{width}}") for first, second in pairs})
    return len(counts) < len(decimals) or _unevenness(decimals) <= _unevenness(counts)


def _unevenness(values: list[Decimal]) -> float:
    steps = np.log(np.diff(np.array(values)).astype(float))
    return float(np.abs(steps - np.median(steps)).mean())
