from pathlib import Path
from typing import Annotated

from typer import Argument

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import frame_progress, say_summary


def deblur(
    frames: Annotated[
        Path, Argument(metavar="INPUT", help="A blurry video, a folder of images, or a recording with frames.")
    ],
    events: options.Events = None,
    factor: Annotated[
        str | None,
        options.time_option(metavar="N", help="Output frames per input frame.  [default: 1; 7 with --extrapolate]"),
    ] = None,
    speed: options.Speed = None,
    at: options.At = None,
    fps: options.Fps = None,
    extrapolate: Annotated[
        bool,
        options.time_option("--extrapolate", help="Add the frames before the first and after the last mid-exposure."),
    ] = False,
    shutter: Annotated[
        float | None, options.picture_option(metavar="DEGREES", help="The shutter angle.  [default: read or estimated]")
    ] = None,
    exposure: Annotated[
        float | None, options.picture_option(metavar="MS", help="The exposure time, in place of --shutter.")
    ] = None,
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    save_times: options.SaveTimes = None,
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
    """Make sharp frames from motion-blurred video, with or without events."""
    with frame_progress(quiet) as progress:
        summary = evinterp.deblur(
            frames=frames,
            events=events,
            factor=factor,
            speed=speed,
            at=at,
            extrapolate=extrapolate,
            shutter=shutter,
            exposure=exposure,
            output=output,
            overwrite=overwrite,
            save_times=save_times,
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
