from typing import Annotated

from typer import Option

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import frame_progress, say_summary


def slowmo(
    frames: options.Frames = None,
    events: options.Events = None,
    factor: Annotated[str, Option(metavar="N", help="Output frames per input frame; may be fractional.")] = "8",
    extrapolate: Annotated[bool, Option("--extrapolate", help="Continue the motion past the last frame.")] = False,
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    fps: options.Fps = None,
    codec: options.Codec = None,
    crf: options.Crf = None,
    audio: options.Audio = True,
    cuts: options.Cuts = True,
    grain: options.Grain = True,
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
    """Turn a video, with or without events, into slow motion."""
    with frame_progress(quiet) as progress:
        summary = evinterp.slowmo(
            frames=frames,
            events=events,
            factor=factor,
            extrapolate=extrapolate,
            output=output,
            overwrite=overwrite,
            fps=fps,
            codec=codec,
            crf=crf,
            audio=audio,
            cuts=cuts,
            grain=grain,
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
    say_summary(summary, quiet)
