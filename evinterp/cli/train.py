from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import say, say_notes, say_train_state, training_progress


def train(
    recordings: Annotated[
        list[Path] | None, Argument(help="Recordings with frames, videos, or folders of them.")
    ] = None,
    frames: options.Frames = None,
    events: options.Events = None,
    model: options.Model = "slowmo",
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    resume: options.Resume = False,
    output: options.WeightsOutput = None,
    overwrite: options.Overwrite = False,
    objectives: Annotated[
        str, Option(metavar="LIST", help="For slowmo, which of these to use.")
    ] = "cycle,anchor,replay,adapter",
    perceptual: Annotated[bool, Option("--perceptual", help="Add the perceptual loss; downloads VGG-16 once.")] = False,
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
    """Fine-tune on your own recordings. No high-speed footage is needed."""
    with training_progress(quiet) as progress:
        result = evinterp.train(
            recordings=recordings or (),
            frames=frames,
            events=events,
            model=model,
            minutes=minutes,
            steps=steps,
            seed=seed,
            resume=resume,
            output=output,
            overwrite=overwrite,
            objectives=objectives,
            perceptual=perceptual,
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
    from evinterp.training.loop import rank

    if rank() == 0:
        say_notes(result.notes, quiet)
        say_train_state(result.standing, quiet)
        say(f"Wrote {result.output} for --weights, with {result.picture} and {result.log}.", quiet)
