from pathlib import Path
from typing import Annotated

from typer import Argument

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import FrameProgress, say, say_notes


def view(
    file: Annotated[Path, Argument(help="An event recording.")],
    frames: options.Frames = None,
    camera: options.Camera = None,
    capture_fps: options.CaptureFps = None,
    speed: Annotated[
        str | None, options.time_option(metavar="S", help="Playback speed.  [default: 1, or slower to last 3 s]")
    ] = None,
    fps: Annotated[str, options.time_option(metavar="RATE", help="The rate to play at.")] = "30",
    start: Annotated[
        str | None, options.time_option(metavar="TIME", help="Begin this long after the first event.")
    ] = None,
    end: Annotated[
        str | None, options.time_option(metavar="TIME", help="Stop this long after the first event.")
    ] = None,
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    codec: options.Codec = None,
    crf: options.Crf = None,
    timestamps: options.Timestamps = None,
    calibration: options.Calibration = None,
    align: options.Align = True,
    offset: options.Offset = None,
    quiet: options.Quiet = False,
) -> None:
    """Make a video of a recording's events, over its frames if it has any."""
    with FrameProgress(quiet) as progress:
        result = evinterp.view(
            file,
            output,
            frames=frames,
            camera=camera,
            capture_fps=capture_fps,
            speed=speed,
            fps=fps,
            start=start,
            end=end,
            overwrite=overwrite,
            codec=codec,
            crf=crf,
            timestamps=timestamps,
            calibration=calibration,
            align=align,
            offset=offset,
            progress=progress,
        )
    say_notes(result.notes, quiet)
    say(f"Wrote {result.frames} frames to {result.output}, at {result.speed:.4g}x speed.", quiet)
