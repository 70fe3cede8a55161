import json
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import FrameProgress, check_takes, one_line, say, say_error, say_notes
from evinterp.errors import EvinterpError

if TYPE_CHECKING:
    from evinterp.api.evaluate import Evaluation, Evaluations, Scores


def evaluate(
    inputs: options.Inputs = None,
    frames: options.Frames = None,
    events: options.Events = None,
    truth: Annotated[
        Path | None,
        options.input_option(
            metavar="PATH", help="Sharp or high-rate frames to score against; for several takes, a folder of them."
        ),
    ] = None,
    shutter: options.Shutter = None,
    exposure: options.Exposure = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="slowmo or deblur.  [default: slowmo; deblur for one true frame each]")
    ] = None,
    skip: Annotated[
        int | None, Option(help="Frames hidden, or averaged in, per frame kept.  [default: 1; 6 for deblur]")
    ] = None,
    as_json: options.Json = False,
    output: Annotated[
        Path | None,
        options.output_option(
            "--output", "-o", metavar="FILE", help="The comparison picture, a PNG file; or a folder for several."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    timestamps: options.Timestamps = None,
    calibration: options.Calibration = None,
    align: options.Align = True,
    offset: options.Offset = None,
    capture_fps: options.CaptureFps = None,
    camera: options.Camera = None,
    start: options.Start = None,
    end: options.End = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Rebuild hidden, blurred or separately stored frames, and score the result."""
    with FrameProgress(quiet) as progress:
        result = evinterp.evaluate(
            options.given_frames(inputs, frames),
            events=events,
            model=model,
            skip=skip,
            truth=truth,
            shutter=shutter,
            exposure=exposure,
            output=output,
            overwrite=overwrite,
            timestamps=timestamps,
            calibration=calibration,
            align=align,
            offset=offset,
            capture_fps=capture_fps,
            camera=camera,
            start=start,
            end=end,
            weights=weights or (),
            device=device,
            progress=progress,
            report=partial(_say_failure, progress=progress),
        )
    from evinterp.api.evaluate import Evaluations

    if isinstance(result, Evaluations):
        _say_takes(result, as_json, quiet)
    elif as_json:
        print(json.dumps(asdict(result), indent=2, default=str))
    else:
        say_notes(result.notes, quiet)
        _say_table([(None, result.scores)])
        say(f"Scored {result.frames} frames. The comparison is in {result.picture}.", quiet)


def _say_failure(take: Path, outcome: "Evaluation | EvinterpError", progress: FrameProgress) -> None:
    progress.close()
    if isinstance(outcome, EvinterpError):
        say_error(f"error: {outcome}")


def _say_takes(batch: "Evaluations", as_json: bool, quiet: bool) -> None:
    if as_json:
        takes = {str(take): asdict(result) for take, result in batch.results.items()}
        failures = {str(take): cause for take, cause in batch.failures.items()}
        print(json.dumps({"scores": batch.scores, "results": takes, "failures": failures}, indent=2, default=str))
    elif batch.results:
        say_notes((f"{take.name}: {note}" for take, result in batch.results.items() for note in result.notes), quiet)
        _say_table([*((take.name, result.scores) for take, result in batch.results.items()), ("Mean", batch.scores)])
        for method in batch.scores:
            if (count := sum(method in result.scores for result in batch.results.values())) < len(batch.results):
                say(f"note: the mean for '{method}' is over only {count} of the {len(batch.results)} takes", quiet)
    check_takes(batch)


def _say_table(rows: "list[tuple[str | None, Scores]]") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    names = [Column("Take", overflow="fold")] if rows[0][0] else []
    table = Table(*names, "Method", "PSNR (dB) ↑", "SSIM ↑", "IE ↓", "Flicker ↓", box=None)
    for name, scores in rows:
        for method, score in scores.items():
            cells = f"{score['psnr']:.2f}", f"{score['ssim']:.4f}", f"{score['ie']:.2f}", f"{score['flicker']:.2f}"
            table.add_row(*([one_line(name)] if name else []), method, *cells)
    Console(markup=False, emoji=False).print(table)
