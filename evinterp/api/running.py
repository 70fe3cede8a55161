"""The options of writing, and the way from a call of `slowmo` or `deblur` to its takes."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from evinterp.api.batches import Batch, Report, Takes, check_batch, output_folder, run_each, split_takes
from evinterp.api.rendering import Progress, Summary, Writing, write_take
from evinterp.api.request import Command, DrawingOptions, Request
from evinterp.files import PathLike
from evinterp.recording.inputs import EventInput, FrameInput, stem_of
from evinterp.video.writer import default_suffix


class WritingOptions(DrawingOptions, total=False):
    save_times: PathLike | None
    overwrite: bool
    codec: str | None
    crf: int | None
    audio: bool
    progress: Progress | None
    report: Report[Summary] | None


def write(
    command: Command,
    frames: FrameInput | Takes | None,
    events: EventInput | None,
    output: PathLike | None,
    *,
    save_times: PathLike | None = None,
    overwrite: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    progress: Progress | None = None,
    report: Report[Summary] | None = None,
    **options: Unpack[DrawingOptions],
) -> Summary | Batch[Summary]:
    single, takes = split_takes(frames)
    request = Request.checked(command, single, events, **options)
    writing = Writing(output, save_times, overwrite, codec, crf, audio)
    if not takes:
        return write_take(request, writing, progress)
    folder, suffix = output_folder(output), default_suffix(codec)
    times_folder = None if save_times is None else output_folder(save_times, "--save-times")
    # Where results go beside their takes, those of an earlier run are no takes themselves.
    results = {(folder / f"{stem_of(take)}-{command.label}{suffix}").resolve() for take in takes}
    takes = [take for take in takes if take.resolve() not in results]
    check_batch(takes, request.inputs)

    def work(take: Path) -> Summary:
        own = replace(request, inputs=replace(request.inputs, frames=take), other_paths=[*request.other_paths, *takes])
        times = times_folder and times_folder / f"{own.stem}.csv"
        return write_take(own, replace(writing, output=folder / (own.stem + suffix), save_times=times), progress)

    return run_each(takes, work, report)
