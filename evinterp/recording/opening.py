"""Opens the user's files as one aligned recording. Every command comes through here."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evinterp.alignment.calibration import Calibration
from evinterp.errors import EvinterpError
from evinterp.events import find_source, open_source
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.media import Frames
from evinterp.recording.inputs import Inputs
from evinterp.recording.pairing import Pairing, Take, video_times
from evinterp.recording.recording import Recording
from evinterp.timeline import DEFAULT_RATE
from evinterp.timestamps import fit_times, read_times
from evinterp.video.interlacing import field_times
from evinterp.video.reader import open_frames


def open_recording(inputs: Inputs) -> Recording:
    """Only the frames between `start` and `end`, and opaque."""
    recording, shown = open_with_range(inputs)
    return recording.select(shown).without_alpha()


def open_with_range(inputs: Inputs) -> tuple[Recording, range]:
    """The recording, and which of its frames lie between `start` and `end`."""
    whole = open_take(inputs).recording
    recording, shown = whole.around(whole.indices_between(inputs.start, inputs.end))
    assert recording.timeline  # so that impossible times are refused before any model loads
    return recording, shown


def open_take(inputs: Inputs) -> Take:
    inputs.check()
    saved = None if inputs.calibration is None else Calibration.load(Path(inputs.calibration))
    frames, source = _open_files(inputs)
    stream = EventStream(source) if source else None
    notes = frames.notes  # the same list, as reading the frames adds to it
    notes += stream.notes if stream else []
    if stream and not stream.facts.count:
        if inputs.events is not None:
            raise EvinterpError(
                f"{stream.path}: holds no events; record again, or pass it as --frames to use its frames alone"
            )
        stream = None
    times = _listed_times(inputs, frames, stream)
    if stream is None:
        if saved or inputs.offset is not None:
            raise EvinterpError("--calibration and --offset place events on a video; pass the events with --events")
        times = video_times(inputs, frames) if times is None else times
        return Take(Recording(replace(frames, times_us=times), frames, notes=notes))
    take = Pairing(inputs, frames.without_alpha(), stream, saved, notes).take(times)
    with_alpha = replace(take.recording.frames, read=frames.read, has_alpha=frames.has_alpha)
    return replace(take, recording=replace(take.recording, frames=with_alpha))


def _open_files(inputs: Inputs) -> tuple[Frames, Source | None]:
    if inputs.frames is None or inputs.events is None:
        path = inputs.paths[0]
        source = (open_source if inputs.frames is None else find_source)(path, inputs.camera)
        if source and not source.frames:
            raise EvinterpError(
                f"{path}: holds no frames; pass it as --events, and a video of the same take as --frames"
            )
        return source.frames if source and source.frames else open_frames(path), source
    other = find_source(Path(inputs.frames), inputs.camera)
    return other.frames if other and other.frames else open_frames(Path(inputs.frames)), open_source(
        Path(inputs.events), inputs.camera
    )


def _listed_times(inputs: Inputs, frames: Frames, stream: EventStream | None) -> np.ndarray | None:
    if inputs.timestamps is None:
        return None
    path = Path(inputs.timestamps)
    times = read_times(path)
    if len(times) != (count := len(frames) // frames.fields):
        raise EvinterpError(
            f"{path}: {len(times)} times for the {count} frames of {frames.path}; give one time per frame"
        )
    fitted = fit_times(path, times, stream.facts.span_us if stream else None)
    return fitted if frames.fields == 1 else field_times(fitted, (frames.rate or DEFAULT_RATE) / 2)
