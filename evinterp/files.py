"""Checks on input and output paths. Every file that a command writes goes through `Output`."""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from typing_extensions import TypeIs

from evinterp.errors import EvinterpError

PathLike = str | os.PathLike[str]

_HIDDEN = ".unfinished-"
_NUMBERED_FRAME = re.compile(r"\d{8}\.png")
# FFmpeg plays the files that these list: a signature, and the pattern of a name.
_PLAYLISTS = {
    b"#EXTM3U": re.compile(r'^([^#\s].*?)\s*$|URI="(.+?)"', re.MULTILINE),
    b"ffconcat": re.compile(r"^\s*file\s+(?:'(.+)'|(\S+))", re.MULTILINE),
}


def is_path(given: object) -> TypeIs[PathLike]:
    return isinstance(given, str | os.PathLike)


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if is_path(given) else [Path(each) for each in given]


def check_input(path: Path) -> None:
    if not os.path.exists(path):
        raise EvinterpError(f"{path}: no such file; check the path")
    if not os.access(path, os.R_OK):
        raise EvinterpError(f"{path}: not readable; check its permissions")
    if not path.is_dir() and path.stat().st_size == 0:
        raise EvinterpError(f"{path}: the file is empty; record or copy it again")


def with_listed_files(path: Path) -> set[Path]:
    """A file and, if it is a playlist, all that it leads to."""
    found, waiting = set[Path](), [path]
    while waiting:
        file = waiting.pop()
        if not os.path.isfile(file) or not os.access(file, os.R_OK) or file.resolve() in found:
            continue
        found.add(file.resolve())
        with file.open("rb") as content:
            head = content.read(16)
        for signature, pattern in _PLAYLISTS.items():
            if head.startswith(signature):
                names = pattern.findall(file.read_text("utf-8", "surrogateescape"))
                waiting += [file.parent / "".join(name) for name in names]
    return found


class Output:
    """A file, or a folder of numbered frames, that gets its name only when it is whole.

    It never replaces an input, and without `overwrite` it replaces nothing, not even what appears during the run.
    """

    def __init__(
        self, path: Path, inputs: Iterable[Path], overwrite: bool, folder: bool = False, option: str = "--output"
    ) -> None:
        self.path, self.folder, self._may_replace, self._option = path, folder, overwrite, option
        # Links and `..` are resolved once, so that the place checked is the place written.
        self._target = target = Path(os.path.realpath(path))
        self.protect(inputs)
        with self.reporting():
            if target.exists() and not (target.is_dir() if folder else target.is_file()):
                kind = "a folder" if target.is_dir() else "a file" if target.is_file() else "a device or pipe"
                raise EvinterpError(f"{path}: is {kind}; name a {'folder' if folder else 'file'} with {option}")
            if os.path.lexists(target) and not overwrite and not _is_empty_folder(target):
                raise EvinterpError(f"{path}: already exists; pass --overwrite or choose another {self._option}")
            home = next(each for each in (self._home, *self._home.parents) if each.exists())
        if not home.is_dir() or not os.access(home, os.W_OK):
            raise EvinterpError(f"{path}: cannot write in {home}; choose another {self._option}")

    def protect(self, inputs: Iterable[Path], images: Iterable[Path] = ()) -> None:
        """Refuses to replace any of these files, or to add a picture among `images`, which are a recording's frames."""
        images = list(images)
        if os.path.exists(self._target):
            for source in (*inputs, *images):
                places = {source, *Path(os.path.realpath(source)).parents, source.parent} if self.folder else {source}
                if any(_same(self._target, place) for place in places):
                    raise EvinterpError(
                        f"{self.path}: this would replace the input {source}; choose another {self._option}"
                    )
        if self._target.suffix.lower() == ".png":
            for folder in {image.parent for image in images}:
                if _same(self._target.parent, folder):
                    raise EvinterpError(
                        f"{self.path}: would become one of the frames in {folder}; choose another {self._option}"
                    )

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden path on the output's disk. What is neither published nor set aside is removed afterwards."""
        with self.reporting():
            self._home.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(prefix=_HIDDEN, dir=self._home))
            try:
                yield scratch / ("frames" if self.folder else self.path.name)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A draft that is published if the block finishes."""
        with self.draft() as draft:
            yield draft
            self.publish(draft)

    def publish(self, draft: Path) -> None:
        try:
            if self.folder:
                self._publish_frames(draft)
            else:
                if not self._may_replace:
                    self._target.touch(exist_ok=False)  # takes the name in one step, on any file system
                draft.replace(self._target)
        except (FileExistsError, IsADirectoryError):
            kept = self.set_aside(draft, "new")
            raise EvinterpError(f"{self.path}: appeared during the run and was kept; the result is {kept}") from None
        self._may_replace = True  # training saves again and again

    def set_aside(self, draft: Path, label: str) -> Path:
        """Gives a draft an unused name beside the output, as `slow.partial.mp4`."""
        stem, suffix = (self._target.name, "") if self.folder else (self._target.stem, self._target.suffix)
        names = (self._target.with_name(f"{stem}.{label}{number or ''}{suffix}") for number in count())
        return draft.replace(next(name for name in names if not os.path.lexists(name)))

    def _publish_frames(self, draft: Path) -> None:
        """An earlier run's frames go; anything else in the folder stays."""
        if not os.path.lexists(self._target):
            draft.replace(self._target)
            return
        self._target.mkdir(exist_ok=True)  # raises if a file has taken the name
        earlier = [file for file in self._target.iterdir() if _NUMBERED_FRAME.fullmatch(file.name.lower())]
        if (earlier and not self._may_replace) or any(file.is_dir() for file in earlier):
            raise FileExistsError
        for file in earlier:
            file.unlink()
        for file in draft.iterdir():
            file.replace(self._target / file.name)

    @property
    def workspace(self) -> Path:
        """A hidden folder on the output's disk that a later run finds again. The checksum keeps its name short."""
        name = self._target.name
        return self._home / f"{_HIDDEN}{name[:40]}-{zlib.crc32(os.fsencode(name)):08x}"

    @property
    def _home(self) -> Path:
        """Where drafts go. An existing folder may be a disk of its own."""
        return self._target if self.folder and self._target.is_dir() else self._target.parent

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EvinterpError(
                f"{self.path}: could not be written ({error.strerror or error}); "
                f"check the name and the free space, or choose another {self._option}"
            ) from error


def _is_empty_folder(path: Path) -> bool:
    """What an interrupted run left in it does not count."""
    return path.is_dir() and all(each.name.startswith(_HIDDEN) for each in path.iterdir())


def _same(first: Path, second: Path) -> bool:
    """By identity, which sees through hard links and through file systems that ignore case."""
    return os.path.exists(first) and os.path.exists(second) and first.samefile(second)
