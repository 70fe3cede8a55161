"""Checks on input and output paths, and writes that never leave a half-made file under its final name."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from evinterp.errors import EvinterpError

PathLike = str | os.PathLike[str]


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]


def check_input(path: Path) -> None:
    if not path.exists():
        raise EvinterpError(f"{path}: no such file; check the path")
    if not os.access(path, os.R_OK):
        raise EvinterpError(f"{path}: not readable; check its permissions")
    if not path.is_dir() and path.stat().st_size == 0:
        raise EvinterpError(f"{path}: the file is empty; record or copy it again")


def check_output(path: Path, inputs: Iterable[Path | None], overwrite: bool, folder: bool = False) -> None:
    """Refuses an output that would replace an input, or anything else without leave."""
    if path.exists():
        for source in filter(None, inputs):
            if source.exists() and (path.samefile(source) or path.resolve() in source.resolve().parents):
                raise EvinterpError(f"{path}: this would replace the input {source}; choose another --output")
        if path.is_dir() != folder:
            remedy = "name a file" if path.is_dir() else "name a folder"
            raise EvinterpError(f"{path}: is {'a folder' if path.is_dir() else 'a file'}; {remedy} with --output")
        if not overwrite and not (folder and not any(path.iterdir())):
            raise EvinterpError(f"{path}: already exists; pass --overwrite or choose another --output")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise EvinterpError(f"{path}: cannot write in {parent}; choose another --output")


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden folder on the same disk as `path`, removed afterwards."""
    try:
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=path.absolute().parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        cause = error.strerror or error
        raise EvinterpError(
            f"{path}: could not be written ({cause}); free some space or choose another --output"
        ) from error


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block finishes."""
    with scratch_beside(path) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)
