"""Opens the user's files as one aligned recording. Every command comes through here."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evinterp.alignment.calibration import Calibration
from evinterp.errors import EvinterpError, NotAVideo
from evinterp.events import KNOWN_FORMATS, SUFFIXES, find_source, open_source
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.files import is_path
from evinterp.media import Frames
from evinterp.recording.arrays import array_frames, array_source, array_times
from evinterp.recording.inputs import EventInput, Inputs
from evinterp.recording.pairing import Pairing, Take, video_times
from evinterp.recording.recording import Recording
from evinterp.timeline import DEFAULT_RATE
from evinterp.timestamps import read_times
from evinterp.video.interlacing import field_times
from evinterp.video.reader import open_frames

_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".mxf"}
RECORDING_SUFFIXES = SUFFIXES | _VIDEO_SUFFIXES


def open_recording(inputs: Inputs) -> Recording:
    """Only the frames between `start` and `end`, and opaque."""
    recording, shown = open_with_range(inputs)
    return recording.select(shown).without_alpha()


def open_with_range(inputs: Inputs, use_events: bool = True) -> tuple[Recording, range]:
    """The recording, and which of its frames lie between `start` and `end`."""
    whole = open_take(inputs, use_events).recording
    recording, shown = whole.around(whole.indices_between(*inputs.span_s))
    assert recording.timeline  # so that impossible times are refused before any model loads
    return recording, shown


def open_take(inputs: Inputs, use_events: bool = True) -> Take:
    inputs.check()
    saved = None if inputs.calibration is None else Calibration.load(Path(inputs.calibration))
    frames, source = _open_files(inputs, use_events)
    stream = EventStream(source) if source and use_events else None
    notes = frames.notes  # the same list, as reading the frames adds to it
    notes += stream.notes if stream else []
    if stream and not stream.facts.count:
        if inputs.events is not None:
            raise EvinterpError(
                f"{stream.path}: holds no events; record again, or pass it as --frames to use its frames alone"
            )
        stream = None
    times, exposures = _listed_times(inputs, frames, stream)
    if stream is None:
        if use_events and (saved or inputs.offset is not None):
            raise EvinterpError("--calibration and --offset place events on a video; pass the events with --events")
        times = video_times(inputs, frames) if times is None else times
        exposures = frames.exposures_us if exposures is None else exposures
        return Take(Recording(replace(frames, times_us=times, exposures_us=exposures), frames, notes=notes))
    take = Pairing(inputs, frames.without_alpha(), stream, saved, notes).take(times, exposures)
    with_alpha = replace(take.recording.frames, read=frames.read, has_alpha=frames.has_alpha)
    return replace(take, recording=replace(take.recording, frames=with_alpha))


def open_file(path: Path, camera: str | None) -> tuple[Frames | None, Source | None]:
    """The frames and the events of a file or folder of any kind."""
    if source := find_source(path, camera):
        return source.frames, source
    try:
        return open_frames(path), None
    except NotAVideo as error:
        if path.suffix.lower() in _VIDEO_SUFFIXES:
            raise
        raise EvinterpError(
            f"{path}: neither events in a known format nor a video; pass a video, a folder of images, {KNOWN_FORMATS}"
        ) from error


def _open_files(inputs: Inputs, use_events: bool) -> tuple[Frames, Source | None]:
    source: Source | None
    if inputs.frames is None:
        assert inputs.events is not None
        source = _open_events(inputs.events, inputs.camera)
        frames = source.frames
    elif is_path(inputs.frames):
        frames, source = open_file(Path(inputs.frames), inputs.camera)
    else:
        frames, source = array_frames(inputs.frames), None
    if frames is None:
        assert source
        raise EvinterpError(
            f"{source.path}: {source.no_frames}; pass it as --events, and a video of the same take as --frames"
        )
    if inputs.frames is not None and inputs.events is not None and use_events:
        source = _open_events(inputs.events, inputs.camera)
    return frames, source


def _open_events(events: EventInput, camera: str | None) -> Source:
    return open_source(Path(events), camera) if is_path(events) else array_source(events)


def _listed_times(
    inputs: Inputs, frames: Frames, stream: EventStream | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The times and the exposures that `--timestamps` gives."""
    if inputs.timestamps is None:
        return None, None
    times = read_times(Path(inputs.timestamps)) if is_path(inputs.timestamps) else array_times(inputs.timestamps)
    if len(times) != (count := len(frames) // frames.fields):
        raise EvinterpError(
            f"{times.path}: {len(times)} times for the {count} frames of {frames.path}; give one time per frame"
        )
    fitted, exposures = times.fit(stream.facts.span_us if stream else None)
    if frames.fields == 1:
        return fitted, exposures
    fields = field_times(fitted, (frames.rate or DEFAULT_RATE) / 2)
    return fields, None if exposures is None else exposures.repeat(frames.fields)
