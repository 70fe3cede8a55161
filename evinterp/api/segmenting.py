"""Runs a job in segments, which an interrupted run leaves for the next, and which processes share out."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice, takewhile
from typing import TypeVar

import numpy as np

from evinterp.api.processes import Processes
from evinterp.api.workspace import Record, Workspace, total_size
from evinterp.errors import EvinterpError
from evinterp.inference.jobs import Job, Tally
from evinterp.video.encoder import Encoder
from evinterp.video.segments import Layout, SegmentFiles
from evinterp.video.sound import Sound
from evinterp.video.tracks import Kept
from evinterp.video.writer import Destination, Interrupted, Pngs, Written

Progress = Callable[[int, int], None]  # frames done, and in all
Result = TypeVar("Result")

# Each starts with a key frame, so shorter ones make larger files. x264 by itself puts up to 250 frames between them.
SEGMENT_FRAMES = 120
_REMEDY = "--resume goes on from the finished segments"


def reported(frames: Iterator[np.ndarray], count: int, progress: Progress | None) -> Iterator[np.ndarray]:
    for done, frame in enumerate(frames, 1):
        yield frame
        if progress:
            progress(done, count)


def needs_segments(job: Job, destination: Destination, processes: Processes) -> bool:
    return len(job.schedule) > SEGMENT_FRAMES or processes.count > 1 or destination.output.workspace.exists()


class SegmentedRun:
    """Segments end at the same frames in every run, so the joined file does not depend on who drew which."""

    def __init__(self, job: Job, destination: Destination, sound: Sound | Kept | None, processes: Processes) -> None:
        self._job, self._destination, self._sound, self._processes = job, destination, sound, processes
        self._workspace, self._id = Workspace(destination.output), uuid.uuid4().hex
        self._files = SegmentFiles(
            self._workspace.folder, destination, job.schedule.rate, job.recording.playback.display
        )
        self._count, self._finished = len(job.schedule), False
        self._current: tuple[range, Pngs | Encoder] | None = None
        self._layout: Layout | None = None

    def write(self, fingerprint: dict[str, str], resume: bool, progress: Progress | None) -> Written:
        """Afterwards the job's tally covers all segments."""
        first, each, started = self._processes.first, self._processes.each, False
        try:
            notes = first(partial(self._guarded, partial(self._workspace.open, fingerprint, resume)))
            each(partial(self._guarded, partial(self._check_shared, fingerprint)))
            done, started = first(partial(self._guarded, self._done)), True
            each(partial(self._guarded, partial(self._draw, done, progress)))
            written, self._job.tally = first(partial(self._guarded, self._join))
        except EvinterpError as error:
            if started and not self._finished and self._workspace.has_segments():
                raise EvinterpError(f"{error}; {_REMEDY}") from error
            raise
        except KeyboardInterrupt:
            if started and not self._finished and self._processes.count == 1:
                self._guarded(self._leave_partial)
            raise
        finally:
            self._workspace.close(self._finished)
        if done:
            notes.append(f"resumed, with {sum(map(len, done))} of {self._count} frames already drawn")
        return written._replace(notes=notes + written.notes)

    def _guarded(self, work: Callable[[], Result]) -> Result:
        with self._destination.reporting():
            return work()

    def _segment(self, first: int) -> range:
        return range(first, min(first + SEGMENT_FRAMES, self._count))

    def _segments(self) -> Iterator[range]:
        return map(self._segment, range(0, self._count, SEGMENT_FRAMES))

    def _record(self, frames: range) -> Record | None:
        return self._workspace.load(frames, self._files.paths(frames))

    def _done(self) -> set[range]:
        return set(filter(self._record, self._segments())) if self._workspace.has_segments() else set()

    def _check_shared(self, fingerprint: dict[str, str]) -> None:
        if changed := self._workspace.differences(fingerprint):
            raise EvinterpError(
                f"{self._destination.path}: the processes differ in {' and '.join(changed)}; "
                "give them all the same command, with the input and the output in a folder that they share"
            )

    def _draw(self, done: set[range], progress: Progress | None) -> None:
        starts, finished = range(0, self._count, SEGMENT_FRAMES), {frames.start for frames in done}
        if not (own := self._processes.share([each for each in starts if each not in finished] if done else starts)):
            return
        last = self._segment(own[-1])
        left = (len(own) - 1) * SEGMENT_FRAMES + len(last)
        total = self._count if self._processes.count == 1 else left

        def counted(images: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
            nonlocal left
            for image in images:
                yield image
                left -= 1
                if progress:
                    progress(total - left, total)

        following = None
        for frames in map(self._segment, own):
            if frames.start != following:  # neighbours are drawn as one stream, and only the encoder starts anew
                stop = min([last.stop, *(start for start in finished if start > frames.start)])
                images = self._job.images(slice(frames.start, stop))
            self._write_segment(frames, counted(islice(images, len(frames))))
            following = frames.stop

    def _write_segment(self, frames: range, images: Iterator[np.ndarray]) -> None:
        self._job.tally, writer = Tally(), self._files.writer(frames)
        self._current = frames, writer
        with closing(writer):
            for image in images:
                self._layout = Layout(image.shape, image.dtype.name)
                writer.write(image)
        assert self._layout
        size, notes = total_size(self._files.paths(frames)), self._job.recording.notes
        self._workspace.save(frames, Record(size, self._layout, self._job.tally, self._id, notes))

    def _join(self) -> tuple[Written, Tally]:
        parts = list(self._segments())
        records: Sequence[Record] = list(filter(None, map(self._record, parts)))
        if len(records) < len(parts):
            raise EvinterpError(f"{self._workspace.folder}: segments went missing during the run; check the disk")
        draft, written = self._files.join(parts, records[0].layout, self._sound, keep=False)
        try:
            self._destination.output.publish(draft)
        finally:
            self._finished = not draft.exists() or (draft.is_dir() and not any(draft.iterdir()))
        others = {record.run: record.notes for record in records if record.run != self._id}
        notes = dict.fromkeys(note for own in others.values() for note in own if note not in self._job.recording.notes)
        return written._replace(notes=[*notes, *written.notes]), Tally.of([record.tally for record in records])

    def _leave_partial(self) -> None:
        """Raises `Interrupted` if there are any frames to leave."""
        parts = list(takewhile(self._record, self._segments()))
        record = self._record(parts[0]) if parts else None
        if self._current:
            frames, writer = self._current
            if writer.count and frames.start == sum(map(len, parts)):
                parts.append(frames[: writer.count])
        if parts and (layout := record.layout if record else self._layout):
            draft, written = self._files.join(parts, layout, self._sound, keep=True)
            kept = self._destination.output.set_aside(draft, "partial")
            raise Interrupted(kept, written.frames, _REMEDY if record else None) from None
