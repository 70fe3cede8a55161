import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import frame_progress, say, say_notes
from evinterp.errors import EvinterpError


def evaluate(
    recording: Annotated[Path | None, Argument(help="A recording with frames, or a video.")] = None,
    frames: options.Frames = None,
    events: options.Events = None,
    model: options.Model = "slowmo",
    skip: Annotated[
        int | None, Option(help="Frames hidden, or averaged in, per frame kept.  [default: 1; 6 for deblur]")
    ] = None,
    as_json: options.Json = False,
    output: Annotated[
        Path | None, options.output_option("--output", "-o", metavar="FILE", help="The comparison picture, a PNG file.")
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
    """Hide or blur frames of a recording, rebuild them, and score the result."""
    if recording and frames:
        raise EvinterpError(f"{recording} and --frames {frames} both give frames; pass one of them")
    with frame_progress(quiet) as progress:
        result = evinterp.evaluate(
            recording or frames,
            events=events,
            model=model,
            skip=skip,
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
        )
    if as_json:
        print(json.dumps(asdict(result), indent=2, default=str))
        return
    from rich.console import Console
    from rich.table import Table

    table = Table("Method", "PSNR (dB) ↑", "SSIM ↑", "IE ↓", "Flicker ↓", box=None)
    for method, score in result.scores.items():
        table.add_row(
            method, f"{score['psnr']:.2f}", f"{score['ssim']:.4f}", f"{score['ie']:.2f}", f"{score['flicker']:.2f}"
        )
    say_notes(result.notes, quiet)
    Console().print(table)
    say(f"Scored {result.frames} frames. The comparison is in {result.picture}.", quiet)
