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
    dataset: Annotated[
        str | None,
        options.input_option(
            metavar="NAME",
            help="The public set in INPUT: gopro, gopro-blur, gopro-blur-gamma, adobe240, "
            "hs-ergb-close, hs-ergb-far, bs-ergb or reblur.",
        ),
    ] = None,
    truth: Annotated[
        Path | None,
        options.input_option(
            metavar="PATH", help="Sharp or high-rate frames to score against; for several takes, a folder of them."
        ),
    ] = None,
    check_truth: Annotated[
        bool, options.input_option("--check-truth/--no-check-truth", help="For deblur, refuse truth that is blurred.")
    ] = True,
    shutter: Annotated[
        float | None,
        options.input_option(
            metavar="DEGREES", help="The blurry frames' shutter angle.  [default: 225; with --truth, read or estimated]"
        ),
    ] = None,
    exposure: options.Exposure = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="slowmo or deblur.  [default: slowmo; deblur for one true frame each]")
    ] = None,
    skip: Annotated[
        int | None,
        Option(help="Frames hidden per input frame.  [default: 1; 7 for deblur; 6 for --blur mean; or the set's]"),
    ] = None,
    blur: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="camera: a partial shutter, linear light, noise and compression. mean: the papers' exact mean.  "
            "[default: camera, or the set's]",
        ),
    ] = None,
    simulate_events: Annotated[
        bool, Option("--simulate-events", help="Simulate events from all the frames, for footage that has none.")
    ] = False,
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
    align: Annotated[
        bool | None,
        options.alignment_option(
            "--align/--no-align", help="Find or check timing and geometry; or trust the inputs, as --dataset does."
        ),
    ] = None,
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
            dataset=dataset,
            model=model,
            skip=skip,
            blur=blur,
            simulate_events=simulate_events,
            truth=truth,
            check_truth=check_truth,
            shutter=shutter,
            exposure=exposure,
            output=output,
            overwrite=overwrite,
            timestamps=timestamps,
            calibration=calibration,
            align=dataset is None if align is None else align,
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
        _say_takes(result, as_json, quiet, by_frame=dataset is not None)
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


def _say_takes(batch: "Evaluations", as_json: bool, quiet: bool, by_frame: bool) -> None:
    if as_json:
        facts = {
            "scores": batch.scores,
            "frame_scores": batch.frame_scores,
            "centre_scores": batch.centre_scores,
            "notes": batch.notes,
            "results": {str(take): asdict(result) for take, result in batch.results.items()},
            "failures": {str(take): cause for take, cause in batch.failures.items()},
        }
        print(json.dumps(facts, indent=2, default=str))
    elif batch.results:
        say_notes(_notes(batch), quiet)
        means = [("Mean", batch.scores)]
        if by_frame:
            means.append(("All frames", batch.frame_scores))
            if batch.centre_scores != batch.frame_scores:
                means.append(("Centre frames", batch.centre_scores))
        _say_table([*((take.name, result.scores) for take, result in batch.results.items()), *means])
        for method in batch.scores:
            if (count := sum(method in result.scores for result in batch.results.values())) < len(batch.results):
                say(f"note: the mean for '{method}' is over only {count} of the {len(batch.results)} takes", quiet)
    check_takes(batch)


def _notes(batch: "Evaluations") -> list[str]:
    """What every take says is said once."""
    first, *others = (result.notes for result in batch.results.values())
    shared = [note for note in first if others and all(note in notes for notes in others)]
    own = [f"{take.name}: {note}" for take, each in batch.results.items() for note in each.notes if note not in shared]
    return [*batch.notes, *shared, *own]


def _say_table(rows: "list[tuple[str | None, Scores]]") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    names = [Column("Take", overflow="fold")] if rows[0][0] else []
    table = Table(*names, "Method", "PSNR (dB) ↑", "SSIM ↑", "IE ↓", "Flicker ↓", box=None)
    for name, scores in rows:
        for method, score in scores.items():
            cells = [f"{value:.{4 if key == 'ssim' else 2}f}" for key, value in score.items()]
            table.add_row(*([one_line(name)] if name else []), method, *cells)
    Console(markup=False, emoji=False).print(table)
