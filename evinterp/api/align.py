"""`align`: saves a take's calibration and a picture by which to judge it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import cv2
import numpy as np

from evinterp.alignment.calibration import Calibration
from evinterp.alignment.geometry import Geometry, pixel_centres, projected
from evinterp.alignment.signals import EventGrid, scaling
from evinterp.api.pictures import plot, save_picture, side_by_side, with_events
from evinterp.errors import EvinterpError
from evinterp.files import Output, PathLike
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs
from evinterp.recording.opening import open_take
from evinterp.recording.pairing import Take

_PANEL_HEIGHT = 360


@dataclass(frozen=True)
class Alignment:
    offset: float  # seconds from the first event to the first frame
    calibration: Calibration
    output: Path
    picture: Path
    notes: list[str]


def align(
    frames: FrameInput,
    events: EventInput,
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    **inputs: Unpack[InputOptions],
) -> Alignment:
    """Finds the clock and the geometry between a video and an event recording, and saves them as JSON."""
    given = Inputs(frames, events, **inputs)
    given.check()
    path = Path(output or f"{given.stem}-calibration.json")
    if path.suffix.lower() != ".json":
        raise EvinterpError(f"{path}: a calibration is JSON; end the name with .json")
    picture = path.with_suffix(".png")
    saved, drawn = (Output(each, given.paths, overwrite) for each in (path, picture))
    take = open_take(given)
    take.recording.protect_from(saved, drawn)
    assert take.calibration and take.recording.events
    image = _picture(take)
    with saved.staged() as draft:
        take.calibration.save(draft)
    save_picture(drawn, image)
    offset = (take.calibration.clock.offset_us - take.recording.events.facts.span_us[0]) / 1e6
    return Alignment(offset, take.calibration, path, picture, take.recording.notes)


def _picture(take: Take) -> np.ndarray:
    """Events over a frame as the files come and as aligned, and the match against the offset."""
    frames, stream = take.recording.without_alpha().frames, take.recording.events
    assert stream
    times, half = frames.times_us, take.recording.timeline.period_us / 2
    shared = [index for index, time in enumerate(times.tolist()) if stream.covers(time - half, time + half)] or [0]
    index, grid = shared[len(shared) // 2], EventGrid(stream, 640)
    image, (height, width) = next(frames.read(index, index + 1)), frames.size

    def overlay(time: float, geometry: Geometry) -> np.ndarray:
        sums = grid.between(time - half, time + half)
        cells = projected(geometry.on_sensor(pixel_centres(frames.size)), grid.from_sensor)
        return with_events(image, cv2.remap(sums, cells, None, cv2.INTER_LINEAR))

    stretched = Geometry(scaling(stream.facts.size[1] / width, stream.facts.size[0] / height))
    panels = {
        "before": overlay(stream.facts.span_us[0] + times[index] - times[0], stretched),
        "after": overlay(times[index], take.recording.geometry),
    }
    if take.fit and take.fit.curve:
        points = [((offset - take.fit.clock.offset_us) / 1e3, score) for offset, score in take.fit.curve]
        panels["match against offset"] = plot(points, "ms", _PANEL_HEIGHT)
    return side_by_side(panels, _PANEL_HEIGHT)
