"""Several takes in one call. A bad one is recorded, and the rest go on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, is_path
from evinterp.recording.inputs import FrameInput, Inputs, stem_of
from evinterp.recording.takes import takes_in

Result = TypeVar("Result")
Takes = Sequence[PathLike]
Report = Callable[[Path, Result | EvinterpError], None]  # called as each take ends


@dataclass(frozen=True)
class Batch(Generic[Result]):
    results: dict[Path, Result] = field(default_factory=dict)
    failures: dict[Path, str] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)  # finished by the run that was resumed


def split_takes(given: FrameInput | Takes | None) -> tuple[FrameInput | None, list[Path]]:
    """The frames of a single take, or else the takes of a list of paths or of a folder."""
    if is_path(given):
        found = takes_in(Path(given))
        return (given, []) if found == [Path(given)] else (None, found)
    if isinstance(given, list | tuple) and given and all(map(is_path, given)):
        return None, list(dict.fromkeys(take for path in given for take in takes_in(Path(path))))
    return given, []  # type: ignore[return-value]  # a sequence that is not of paths is of images


def check_batch(takes: list[Path], inputs: Inputs) -> None:
    if len(takes) > 1 and (inputs.events is not None or inputs.timestamps is not None):
        raise EvinterpError("--events and --timestamps belong to one video; pass that video alone")
    inputs.check_options()
    named: dict[str, Path] = {}
    for take in takes:
        if (other := named.setdefault(stem_of(take).casefold(), take)) != take:
            raise EvinterpError(
                f"{other} and {take} would give results of one name; rename one or, if they are a video and its "
                "events, pass those alone with --events"
            )


def output_folder(given: PathLike | None, option: str = "--output") -> Path:
    folder = Path(given or ".")
    named_as_file = folder.suffix and not os.fspath(given or "").endswith(("/", os.sep))
    if not os.path.isdir(folder) and (named_as_file or os.path.lexists(folder)):
        raise EvinterpError(f"{folder}: several takes need a folder; name one with {option}, ending in /")
    return folder


def run_each(takes: Sequence[Path], work: Callable[[Path], Result], report: Report[Result] | None) -> Batch[Result]:
    batch = Batch[Result]()
    for take in takes:
        outcome: Result | EvinterpError
        try:
            outcome = batch.results[take] = work(take)
        except (EvinterpError, MemoryError) as error:
            cause = str(error) if isinstance(error, EvinterpError) else "out of memory; use smaller frames"
            batch.failures[take] = cause if cause.startswith(str(take)) else f"{take}: {cause}"
            outcome = EvinterpError(batch.failures[take])
        if report:
            report(take, outcome)
    return batch
