"""`deblur`: sharp frames from motion-blurred video, with or without events."""

from functools import partial
from typing import Unpack, overload

from evinterp.api.batches import Batch, Takes
from evinterp.api.rendering import FrameStream, Summary, stream
from evinterp.api.request import Command, DrawingOptions, Request
from evinterp.api.running import WritingOptions, write
from evinterp.files import PathLike
from evinterp.inference.jobs import Shutter, deblur_job
from evinterp.recording.inputs import EventInput, FrameInput

EXTRAPOLATION_FACTOR = 7


def _command(shutter: Shutter, options: DrawingOptions) -> Command:
    factor = EXTRAPOLATION_FACTOR if options.get("extrapolate") else 1
    own = {"shutter": shutter.degrees, "exposure": shutter.milliseconds}
    return Command("sharp", factor, partial(deblur_job, shutter=shutter), own)


@overload
def deblur(  # type: ignore[overload-overlap]  # a str is also a sequence of paths
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    shutter: float | None = None,
    exposure: float | None = None,
    **options: Unpack[WritingOptions],
) -> Summary: ...
@overload
def deblur(
    frames: Takes,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    shutter: float | None = None,
    exposure: float | None = None,
    **options: Unpack[WritingOptions],
) -> Batch[Summary]: ...
def deblur(
    frames: FrameInput | Takes | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    *,
    shutter: float | None = None,
    exposure: float | None = None,
    **options: Unpack[WritingOptions],
) -> Summary | Batch[Summary]:
    """Writes sharp frames. `shutter` is in degrees and `exposure` in milliseconds; the rest is as for `slowmo`."""
    return write(_command(Shutter(shutter, exposure), options), frames, events, output, **options)


def deblur_frames(
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    *,
    shutter: float | None = None,
    exposure: float | None = None,
    **options: Unpack[DrawingOptions],
) -> FrameStream:
    """The frames that `deblur` would write, as `slowmo_frames` gives them."""
    return stream(Request.checked(_command(Shutter(shutter, exposure), options), frames, events, **options))
