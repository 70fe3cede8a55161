from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import FrameProgress, say, say_notes


def simulate(
    video: Annotated[Path, Argument(help="A video, best at a high frame rate, or a folder of images.")],
    output: Annotated[
        Path | None, options.output_option("--output", "-o", metavar="FILE", help="An .aedat4 or .h5 file.")
    ] = None,
    keep_every: Annotated[int, Option(metavar="N", help="Store every Nth frame; all of them make events.")] = 1,
    threshold: Annotated[float, Option(help="The change of log brightness that fires an event.")] = 0.2,
    mismatch: Annotated[float, Option(help="The thresholds' relative spread between pixels.")] = 0.05,
    noise: Annotated[float, Option(help="Background events per pixel and second.")] = 0.1,
    hot_pixels: Annotated[int, Option(help="Pixels that fire by themselves.")] = 0,
    lag: Annotated[float, Option(metavar="MS", help="The photoreceptor's time constant.")] = 0.0,
    refractory: Annotated[float, Option(metavar="MS", help="A pixel's dead time after an event.")] = 0.0,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    capture_fps: options.CaptureFps = None,
    start: options.Start = None,
    end: options.End = None,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Make the recording that an event camera would have made of a video."""
    with FrameProgress(quiet) as progress:
        result = evinterp.simulate(
            video=video,
            output=output,
            keep_every=keep_every,
            threshold=threshold,
            mismatch=mismatch,
            noise=noise,
            hot_pixels=hot_pixels,
            lag=lag,
            refractory=refractory,
            seed=seed,
            overwrite=overwrite,
            capture_fps=capture_fps,
            start=start,
            end=end,
            device=device,
            progress=progress,
        )
    say_notes(result.notes, quiet)
    say(f"Wrote {result.events:,} events and {result.frames} frames to {result.output}.", quiet)
