"""The options of writing, and the way from a call of `slowmo` or `deblur` to its takes."""

from typing import Unpack

from evinterp.api.rendering import Progress, Summary, Writing, write_take
from evinterp.api.request import Command, DrawingOptions, Request
from evinterp.files import PathLike
from evinterp.recording.inputs import EventInput, FrameInput


class WritingOptions(DrawingOptions, total=False):
    save_times: PathLike | None
    overwrite: bool
    codec: str | None
    crf: int | None
    audio: bool
    progress: Progress | None


def write(
    command: Command,
    frames: FrameInput | None,
    events: EventInput | None,
    output: PathLike | None,
    *,
    save_times: PathLike | None = None,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    progress: Progress | None = None,
    **options: Unpack[DrawingOptions],
) -> Summary:
    request = Request.checked(command, frames, events, **options)
    return write_take(request, Writing(output, save_times, overwrite, codec, crf, audio), progress)
