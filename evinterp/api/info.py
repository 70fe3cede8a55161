"""`info`: what a file holds, and whether it is healthy."""

from pathlib import Path
from typing import Any

import numpy as np

from evinterp.api.pictures import save_picture
from evinterp.api.rate_plot import rate_plot
from evinterp.errors import EvinterpError
from evinterp.events.stream import EventStream
from evinterp.files import Output, PathLike
from evinterp.media import Frames
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_file
from evinterp.recording.pairing import Pairing
from evinterp.timeline import Timeline

_MOST_LISTED = 100


def info(
    file: PathLike, camera: str | None = None, *, plot: PathLike | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Plain data, ready for JSON. `events` and `frames` are None where the file has none; `response` needs both."""
    path = Path(file)
    if plot is not None and Path(plot).suffix.lower() != ".png":
        raise EvinterpError(f"{plot}: the plot is a PNG picture; end the name with .png")
    picture = None if plot is None else Output(Path(plot), [path], overwrite, option="--plot")
    frames, source = open_file(path, camera)
    stream = EventStream(source) if source else None
    events = _events(stream) if stream and stream.facts.count else None
    if not events and not frames:
        raise EvinterpError(f"{path}: holds neither events nor frames; record or copy it again")
    if picture:
        if not (stream and events):
            raise EvinterpError(f"{path}: holds no events to plot; leave out --plot")
        picture.protect(stream.source.files, frames.files if frames else ())
        save_picture(picture, rate_plot(stream, frames))
    triggers = len(source.triggers) if source else 0
    present = {"events": events, "frames": frames, "triggers": triggers, "sound": frames and frames.has_sound}
    return {
        "file": str(path),
        "format": source.format if source else "images" if path.is_dir() else "video",
        "streams": [name for name, content in present.items() if content],
        "events": events,
        "frames": _frames(frames) if frames else None,
        "response": _response(path, frames, stream) if frames and stream and events else None,
        "triggers": triggers,
        "notes": stream.notes if stream else frames.notes if frames else [],
    }


def _extent(size: tuple[int, int], start_us: int, end_us: int) -> dict[str, Any]:
    return {
        "width": size[1],
        "height": size[0],
        "start_us": start_us,
        "end_us": end_us,
        "duration_s": (end_us - start_us) / 1e6,
    }


def _events(stream: EventStream) -> dict[str, Any]:
    facts = stream.facts
    extent = _extent(facts.size, *facts.span_us)
    return {
        "count": facts.count,
        "positive": facts.positive,
        **extent,
        "rate_per_s": round(facts.count / extent["duration_s"]) if extent["duration_s"] else None,
        "fractional_coordinates": facts.pitch is not None,
        "hot_pixels": facts.hot_count,
        "hot_pixel_xy": np.argwhere(facts.hot)[:_MOST_LISTED, ::-1].tolist(),
        "gaps": len(facts.gaps_us),
        "gap_spans_us": facts.gaps_us[:_MOST_LISTED].tolist(),
    }


def _response(path: Path, frames: Frames, stream: EventStream) -> dict[str, Any] | None:
    """Of the file as it stands, since a search for a better alignment would be slow."""
    from evinterp.inference.sensor import measure_response  # other files need not wait for torch to load

    try:
        take = Pairing(Inputs(events=path, align=False), frames.without_alpha(), stream, None, []).take(None, None)
        response, measured = measure_response(take.recording)
    except EvinterpError:  # frames that miss the events, or cannot be read, still leave the rest to report
        return None
    dark, threshold, bias, *_, fit = response.values()
    return {
        "measured": measured,
        "positive_threshold": round(threshold + bias, 3),
        "negative_threshold": round(threshold - bias, 3),
        "dark_level": round(dark, 3),
        "fit": round(fit, 2) if measured else None,
    }


def _frames(frames: Frames) -> dict[str, Any]:
    timeline, image, exposures = Timeline(frames.times_us, frames.rate), next(frames.read(0, 1)), frames.exposures_us
    return {
        "count": len(frames) // frames.fields,
        **_extent(frames.size, int(frames.times_us[0]), int(frames.times_us[-1])),
        "fps": round(float(timeline.rate / frames.fields), 4),
        "evenly_spaced": timeline.even,
        "colour": image.shape[2] >= 3,
        "alpha": frames.has_alpha,
        "deep": image.dtype == np.uint16,
        "exposure_us": None
        if exposures is None
        else {"min": int(exposures.min()), "median": int(np.median(exposures)), "max": int(exposures.max())},
    }
