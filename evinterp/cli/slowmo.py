from functools import partial
from typing import Annotated

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import FrameProgress, say_result, say_take


def slowmo(
    inputs: options.Inputs = None,
    frames: options.Frames = None,
    events: options.Events = None,
    no_events: options.NoEvents = False,
    factor: Annotated[
        str | None,
        options.time_option(metavar="N", help="Output frames per input frame; may be fractional.  [default: 8]"),
    ] = None,
    speed: options.Speed = None,
    at: options.At = None,
    fps: options.Fps = None,
    extrapolate: Annotated[
        bool, options.time_option("--extrapolate", help="Continue the motion past the last frame.")
    ] = False,
    crop: options.Crop = None,
    scale: options.Scale = "1",
    compare: options.Compare = False,
    output: options.VideoOutput = None,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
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
    """Turn a video, with or without events, into slow motion."""
    with FrameProgress(quiet) as progress:
        result = evinterp.slowmo(
            frames=options.given_frames(inputs, frames),
            events=events,
            use_events=not no_events,
            crop=crop,
            scale=scale,
            compare=compare,
            factor=factor,
            speed=speed,
            at=at,
            extrapolate=extrapolate,
            output=output,
            overwrite=overwrite,
            resume=resume,
            distributed=True,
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
            report=partial(say_take, progress=progress, quiet=quiet),
        )
    say_result(result, quiet)
