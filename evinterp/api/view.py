"""`view`: a video of a recording's events, over its frames if it has any."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, repeat
from pathlib import Path
from typing import Unpack

import numpy as np

from evinterp.alignment.signals import EventGrid
from evinterp.api.comparing import FULL_COLOUR, EventSums
from evinterp.api.pictures import with_events
from evinterp.api.segmenting import Progress, reported
from evinterp.errors import EvinterpError
from evinterp.events import open_source
from evinterp.events.stream import EventStream
from evinterp.files import PathLike
from evinterp.media import DisplayInfo, Frames
from evinterp.recording.inputs import FrameInput, InputOptions, Inputs, stem_of
from evinterp.recording.opening import open_take
from evinterp.retiming import FASTEST, SLOWEST
from evinterp.timeline import DEFAULT_RATE, Number, parse_number, parse_rate
from evinterp.video.writer import Destination

SHORTEST_S = 3  # a shorter recording is slowed to last this long


@dataclass(frozen=True)
class View:
    output: Path
    frames: int
    fps: Fraction
    speed: float
    notes: list[str]


def view(
    events: PathLike,
    output: PathLike | None = None,
    *,
    frames: FrameInput | None = None,
    speed: Number | None = None,
    fps: Number = DEFAULT_RATE,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[InputOptions],
) -> View:
    """`start` and `end` count from the first event."""
    inputs, rate = Inputs(frames, events, **options), parse_rate("--fps", fps)
    asked = None if speed is None else float(parse_number("--speed", speed, SLOWEST, FASTEST))
    inputs.check()
    destination = Destination.plan(output, f"{stem_of(events)}-view", inputs.paths, overwrite, codec, crf)
    source, recording = open_source(Path(events), inputs.camera), None
    if frames is not None or source.frames:
        recording = open_take(inputs).recording.without_alpha()
        recording.protect_from(destination.output)
    destination.output.protect(source.files)
    stream = recording.events if recording and recording.events else EventStream(source)
    start_us, end_us = _span(stream, *inputs.span_s)
    pace = asked or min(max((end_us - start_us) / 1e6 / SHORTEST_S, SLOWEST), 1)
    step_us = 1e6 * pace / rate
    count = max(math.ceil((end_us - start_us) / step_us - 1e-3), 1)
    sums = EventSums(recording) if recording else EventGrid(stream, max(stream.facts.size))
    backdrops = _frames_at(recording.frames, start_us + step_us / 2, step_us) if recording else repeat(None)

    def images() -> Iterator[np.ndarray]:
        for index, backdrop in enumerate(islice(backdrops, count)):
            now = sums.between(start_us + index * step_us, start_us + (index + 1) * step_us)
            yield with_events(np.zeros((*now.shape, 1), np.uint8) if backdrop is None else backdrop, now, FULL_COLOUR)

    written = destination.write(reported(images(), count, progress), rate, DisplayInfo())
    return View(destination.path, count, rate, pace, (recording.notes if recording else stream.notes) + written.notes)


def _span(stream: EventStream, start_s: float | None, end_s: float | None) -> tuple[int, int]:
    if not stream.facts.count:
        raise EvinterpError(f"{stream.path}: holds no events; record or copy it again")
    first, last = stream.facts.span_us
    start, end = first + round(1e6 * (start_s or 0)), last + 1 if end_s is None else first + round(1e6 * end_s)
    if start >= min(end, last + 1):
        raise EvinterpError(
            f"{stream.path}: no events between --start and --end; they run from 0 to {(last - first) / 1e6:.3f} s"
        )
    return start, min(end, last + 1)


def _frames_at(frames: Frames, time_us: float, step_us: float) -> Iterator[np.ndarray]:
    """The nearest frame to each of an endless run of times."""
    changes = frames.times_us[:-1] + np.diff(frames.times_us) // 2
    first = int(np.searchsorted(changes, time_us))
    for index, image in enumerate(frames.read(first, len(frames)), first):
        while index == len(changes) or time_us <= changes[index]:
            yield image
            time_us += step_us
