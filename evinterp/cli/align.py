from pathlib import Path
from typing import Annotated

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import say, say_notes


def align(
    frames: Annotated[Path, options.input_option(metavar="VIDEO", help="A video, or a folder of images.")],
    events: Annotated[Path, options.input_option(metavar="FILE", help="An event recording of the same take.")],
    output: Annotated[
        Path | None,
        options.output_option("--output", "-o", metavar="FILE", help="The JSON file to write; a PNG goes beside it."),
    ] = None,
    overwrite: options.Overwrite = False,
    timestamps: options.Timestamps = None,
    calibration: options.Calibration = None,
    offset: options.Offset = None,
    capture_fps: options.CaptureFps = None,
    camera: options.Camera = None,
    quiet: options.Quiet = False,
) -> None:
    """Find the clock and the geometry between a video and an event recording."""
    result = evinterp.align(
        frames=frames,
        events=events,
        output=output,
        overwrite=overwrite,
        timestamps=timestamps,
        calibration=calibration,
        offset=offset,
        capture_fps=capture_fps,
        camera=camera,
    )
    found = result.calibration
    confidence = (
        "not measured; the files state their alignment"
        if found.confidence is None
        else f"{found.confidence:.2f} (correlation; 1 is perfect)"
    )
    say_notes(result.notes, quiet)
    say(f"Offset:     {result.offset:+.6f} s from the first event to the first frame", quiet)
    say(f"Drift:      {found.clock.drift * 1e6:+.0f} ppm", quiet)
    say(f"Geometry:   {found.describe_geometry()}", quiet)
    say(f"Confidence: {confidence}", quiet)
    say(f"Wrote {result.output} and {result.picture}.", quiet)
