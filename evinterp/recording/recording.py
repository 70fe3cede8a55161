"""A recording: frames and, optionally, events on the same clock with a known place in the picture."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from evinterp.alignment.geometry import Geometry
from evinterp.errors import EvinterpError
from evinterp.events.stream import EventStream
from evinterp.files import Output, with_listed_files
from evinterp.media import Frames
from evinterp.timeline import LONGEST_GAP, Timeline


@dataclass(frozen=True)
class Recording:
    """`frames.times_us` are on the events' clock; `playback` has the same frames as their file times them."""

    frames: Frames
    playback: Frames
    events: EventStream | None = None
    geometry: Geometry = Geometry()
    notes: list[str] = field(default_factory=list)
    start_s: float = 0  # from the file's first frame to the first of these, on `clock`
    follow_parallax: bool = False  # whether each pair may add an offset field to `geometry`

    @cached_property
    def clock(self) -> Timeline:
        """The video's own clock, which the user's times are on. Images without one have the times given them."""
        timed = self.playback if self.playback.timed else self.frames
        return Timeline(timed.times_us, timed.rate)

    @cached_property
    def timeline(self) -> Timeline:
        timeline = Timeline(self.frames.times_us, self.frames.rate)
        if not timeline.even and np.diff(self.frames.times_us).max() > LONGEST_GAP * timeline.period_us:
            raise EvinterpError(
                f"{self.frames.path}: a pause of over {LONGEST_GAP} frame periods; "
                "choose one side of it with --start or --end"
            )
        return timeline

    @property
    def files(self) -> list[Path]:
        """All that it reads, apart from `image_files`."""
        of_events = [self.events.path, *self.events.source.files] if self.events else []
        return [self.frames.path, *with_listed_files(self.frames.path), *of_events]

    @property
    def image_files(self) -> list[Path]:
        own = self.events.source.frames if self.events else None
        return [*self.frames.files, *(own.files if own else ())]

    def protect_from(self, *outputs: Output) -> None:
        """Refuses outputs that would harm the files that this recording refers to."""
        for output in outputs:
            output.protect(self.files, self.image_files)

    def indices_between(self, start_s: float | None, end_s: float | None) -> range:
        """The frames shown from `start_s` up to `end_s`, counting from the first."""
        shown = (self.clock.times_us - self.clock.times_us[0]) / 1e6
        # Half a millisecond allows for containers that round their stamps.
        first, stop = np.searchsorted(shown + 5e-4, [start_s or 0, np.inf if end_s is None else end_s]).tolist()
        if first >= stop:
            raise EvinterpError(
                f"{self.frames.path}: no frames between --start and --end; its frames run from 0 to {shown[-1]:.3f} s"
            )
        return range(first, stop)

    def around(self, indices: range) -> tuple["Recording", range]:
        """All that no long pause parts from some frames, and their place in it."""
        times = self.frames.times_us
        pauses = (np.flatnonzero(np.diff(times) > LONGEST_GAP * Timeline(times).period_us) + 1).tolist()
        first = max((pause for pause in pauses if pause <= indices.start), default=0)
        stop = min((pause for pause in pauses if pause >= indices.stop), default=len(times))
        return self.select(range(first, stop)), range(indices.start - first, indices.stop - first)

    def has_events_between(self, first: int, second: int) -> bool:
        """Whether the sensor was recording from one frame to another."""
        return self.events is not None and self.events.covers(*self.frames.times_us[[first, second]].tolist())

    def without_alpha(self) -> "Recording":
        """As seen over black."""
        return replace(self, frames=self.frames.without_alpha())

    def without_events(self) -> "Recording":
        return replace(self, events=None)

    def select(self, indices: range) -> "Recording":
        frames, playback = _selected(self.frames, indices), _selected(self.playback, indices)
        start_s = self.start_s + self.clock.elapsed_us(indices.start) / 1e6
        return replace(self, frames=frames, playback=playback, start_s=start_s)


def _selected(frames: Frames, indices: range) -> Frames:
    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        wanted = indices[start:stop]
        return islice(frames.read(wanted[0], wanted[-1] + 1), 0, None, wanted.step) if wanted else iter(())

    exposures = None if frames.exposures_us is None else frames.exposures_us[indices]
    rate = frames.rate and frames.rate / indices.step
    return replace(frames, times_us=frames.times_us[indices], read=read, exposures_us=exposures, rate=rate)
