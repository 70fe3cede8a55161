"""The hidden folder in which a long job keeps its finished segments."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from evinterp.errors import EvinterpError
from evinterp.files import Output
from evinterp.inference.jobs import Tally
from evinterp.video.segments import Layout


@dataclass(frozen=True)
class Record:
    """Written after a segment's files, to say that they are whole."""

    size: int  # of its files; after a power cut they may be shorter
    layout: Layout
    tally: Tally
    run: str  # which process of which run drew it
    notes: list[str]  # on the input, as far as that process had read it


class Workspace:
    def __init__(self, output: Output) -> None:
        self._name, self._root = output.path, output.workspace
        self.folder = self._root / "segments"
        self._fingerprint = self.folder / "job.json"
        self._lock = FileLock(self._root / "lock", timeout=0)

    def open(self, fingerprint: dict[str, str], resume: bool) -> list[str]:
        """Takes the folder for this run, and gives notes on what was in it."""
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise EvinterpError(
                f"{self._name}: another run is writing it; wait for that one, or choose another --output"
            ) from None
        if resume and self.has_segments():
            if changed := self.differences(fingerprint):
                raise EvinterpError(
                    f"{self._name}: {' and '.join(changed)} changed since the interrupted run; "
                    "repeat its command, or leave out --resume to start again"
                )
            return []
        notes = ["an interrupted run's segments were discarded; --resume would have kept them"] * self.has_segments()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self._fingerprint.write_text(json.dumps(fingerprint))
        return notes

    def differences(self, fingerprint: dict[str, str]) -> list[str]:
        try:
            stored = dict(json.loads(self._fingerprint.read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            return ["the folder of segments"]
        return [name for name, digest in fingerprint.items() if stored.get(name) != digest]

    def has_segments(self) -> bool:
        return any(self.folder.glob("*.record"))

    def save(self, frames: range, record: Record) -> None:
        self._record_path(frames).write_text(json.dumps(asdict(record), default=sorted))

    def load(self, frames: range, paths: list[Path]) -> Record | None:
        """None if the segment is missing or not whole."""
        try:
            stored = json.loads(self._record_path(frames).read_text())
            tally = Tally(**{name: set(indices) for name, indices in stored["tally"].items()})
            record = Record(stored["size"], Layout(*stored["layout"]), tally, stored["run"], stored["notes"])
            return record if record.size == total_size(paths) else None
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def close(self, finished: bool) -> None:
        """Removes the folder, unless it holds something to resume from or is another run's."""
        if self._lock.is_locked:
            remove = finished or not self.has_segments()
            if remove:
                shutil.rmtree(self.folder, ignore_errors=True)
            self._lock.release()
            if remove:
                shutil.rmtree(self._root, ignore_errors=True)

    def _record_path(self, frames: range) -> Path:
        return self.folder / f"{frames.start:08d}-{frames.stop:08d}.record"


def total_size(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)
