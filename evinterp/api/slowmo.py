"""`slowmo`: slow motion from a video, with or without events."""

from typing import Unpack, overload

from evinterp.api.batches import Batch, Takes
from evinterp.api.rendering import FrameStream, Summary, stream
from evinterp.api.request import Command, DrawingOptions, Request
from evinterp.api.running import WritingOptions, write
from evinterp.files import PathLike
from evinterp.inference.jobs import slowmo_job
from evinterp.recording.inputs import EventInput, FrameInput

_COMMAND = Command("slowmo", 8, slowmo_job, {})


@overload
def slowmo(  # type: ignore[overload-overlap]  # a str is also a sequence of paths
    frames: FrameInput | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    **options: Unpack[WritingOptions],
) -> Summary: ...
@overload
def slowmo(
    frames: Takes,
    events: EventInput | None = None,
    output: PathLike | None = None,
    **options: Unpack[WritingOptions],
) -> Batch[Summary]: ...
def slowmo(
    frames: FrameInput | Takes | None = None,
    events: EventInput | None = None,
    output: PathLike | None = None,
    **options: Unpack[WritingOptions],
) -> Summary | Batch[Summary]:
    """Writes slow motion. The keywords are the command's options."""
    return write(_COMMAND, frames, events, output, **options)


def slowmo_frames(
    frames: FrameInput | None = None, events: EventInput | None = None, **options: Unpack[DrawingOptions]
) -> FrameStream:
    """The frames that `slowmo` would write: [height, width, 1, 3 (RGB) or 4 (RGBA)], of the input's type."""
    return stream(Request.checked(_COMMAND, frames, events, **options))
