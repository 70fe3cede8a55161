import json
from pathlib import Path
from typing import Annotated

from typer import Argument

import evinterp
from evinterp.cli import options
from evinterp.cli.reporting import say, say_notes


def info(
    file: Annotated[Path, Argument(help="An event recording, a video or a folder of images.")],
    camera: options.Camera = None,
    as_json: options.Json = False,
    plot: Annotated[
        Path | None, options.output_option(metavar="FILE", help="Draw the event rate, exposures and gaps, as PNG.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show what a file holds: streams, size, time span, events, frames, hot pixels, gaps and thresholds."""
    facts = evinterp.info(file, camera, plot=plot, overwrite=overwrite)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    say(f"{facts['file']}: {facts['format']} with {', '.join(facts['streams'])}")
    if events := facts["events"]:
        say(
            f"Events:     {events['count']:,} ({events['positive']:,} positive), "
            f"{events['width']}x{events['height']}, {events['rate_per_s'] or 0:,} a second"
        )
        say(
            f"            {events['duration_s']:.3f} s, "
            f"from {events['start_us'] / 1e6:.6f} to {events['end_us'] / 1e6:.6f} s"
        )
        say(f"Hot pixels: {events['hot_pixels']}")
        say(f"Gaps:       {events['gaps']}")
    if frames := facts["frames"]:
        kind = (
            ("colour" if frames["colour"] else "grey")
            + " with alpha" * frames["alpha"]
            + ", over 8 bits" * frames["deep"]
        )
        spacing = "" if frames["evenly_spaced"] else ", unevenly spaced"
        say(
            f"Frames:     {frames['count']:,}, {frames['width']}x{frames['height']}, {kind}, "
            f"{frames['fps']:g} fps{spacing}"
        )
        say(
            f"            {frames['duration_s']:.3f} s, "
            f"from {frames['start_us'] / 1e6:.6f} to {frames['end_us'] / 1e6:.6f} s"
        )
        exposure = frames["exposure_us"]
        say(
            "Exposures:  "
            + (f"{exposure['min'] / 1e3:g} to {exposure['max'] / 1e3:g} ms" if exposure else "not stored")
        )
    if response := facts["response"]:
        origin = (
            f"explains {response['fit']:.0%} of the frames' change"
            if response["measured"]
            else "usual values, as the frames do not tell"
        )
        say(
            f"Response:   thresholds +{response['positive_threshold']:.2f} and -{response['negative_threshold']:.2f}, "
            f"dark level {response['dark_level']:.2f}; {origin}"
        )
    if facts["triggers"]:
        say(f"Triggers:   {facts['triggers']:,}")
    say_notes(facts["notes"])
