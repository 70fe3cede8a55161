"""The options of writing, and the way from a call of `slowmo` or `deblur` to its takes."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from evinterp.api.batches import Batch, Report, Takes, check_batch, output_folder, run_each, split_takes
from evinterp.api.processes import Processes
from evinterp.api.rendering import Summary, Writing, write_take
from evinterp.api.request import Command, DrawingOptions, Request
from evinterp.api.segmenting import Progress
from evinterp.files import PathLike
from evinterp.recording.inputs import EventInput, FrameInput, stem_of
from evinterp.video.writer import default_suffix


class WritingOptions(DrawingOptions, total=False):
    save_times: PathLike | None
    overwrite: bool
    resume: bool
    distributed: bool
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
    resume: bool = False,
    distributed: bool = False,
    codec: str | None = None,
    crf: int | None = None,
    audio: bool = True,
    progress: Progress | None = None,
    report: Report[Summary] | None = None,
    **options: Unpack[DrawingOptions],
) -> Summary | Batch[Summary]:
    single, takes = split_takes(frames)
    request = Request.checked(command, single, events, **options)
    writing = Writing(output, save_times, overwrite, resume, codec, crf, audio)
    processes = Processes.joined() if distributed else Processes()
    progress = progress if processes.rank == 0 else None
    if not takes:
        return write_take(request, writing, progress, processes)
    return _write_takes(takes, request, writing, progress, report, processes)


def _write_takes(
    listed: list[Path],
    request: Request,
    writing: Writing,
    progress: Progress | None,
    report: Report[Summary] | None,
    processes: Processes,
) -> Batch[Summary]:
    folder, suffix = output_folder(writing.output), default_suffix(writing.codec)
    times_folder = None if writing.save_times is None else output_folder(writing.save_times, "--save-times")
    outputs = {take: folder / f"{stem_of(take)}-{request.command.label}{suffix}" for take in listed}
    # Where results go beside their takes, those of an earlier run are no takes themselves.
    results = {path.resolve() for path in outputs.values()}
    takes = [take for take in listed if take.resolve() not in results]
    check_batch(takes, request.inputs)
    may_skip = writing.resume and not writing.overwrite  # with `overwrite`, a file there may be an older one
    skipped = processes.first(lambda: [take for take in takes if may_skip and outputs[take].is_file()])
    waiting = [take for take in takes if take not in skipped]

    def work(take: Path, processes: Processes) -> Summary:
        own = replace(request, inputs=replace(request.inputs, frames=take), other_paths=[*request.other_paths, *takes])
        times = times_folder and times_folder / f"{own.stem}.csv"
        return write_take(own, replace(writing, output=outputs[take], save_times=times), progress, processes)

    if len(waiting) < processes.count:
        batch = run_each(waiting, partial(work, processes=processes), report if processes.rank == 0 else None)
        return replace(batch, skipped=skipped)
    # With enough takes, each process has its own, and none waits while another aligns or joins one.
    parts = processes.each(lambda: run_each(processes.share(waiting), partial(work, processes=Processes()), report))
    return Batch(
        {take: summary for part in parts for take, summary in part.results.items()},
        {take: cause for part in parts for take, cause in part.failures.items()},
        skipped,
    )
