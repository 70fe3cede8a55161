"""Options that mean the same in every command that has them."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evinterp.errors import EvinterpError

# Options under each heading of `--help`.
input_option = partial(Option, rich_help_panel="Input")
time_option = partial(Option, rich_help_panel="Time")
picture_option = partial(Option, rich_help_panel="Picture")
output_option = partial(Option, rich_help_panel="Output")
alignment_option = partial(Option, rich_help_panel="Two cameras")

Inputs = Annotated[
    list[Path] | None,
    Argument(metavar="INPUT...", help="A video, a folder of images or a recording; or several, or a folder of them."),
]
Frames = Annotated[Path | None, input_option("--frames", metavar="VIDEO", help="A video, or a folder of images.")]
Events = Annotated[
    Path | None,
    input_option("--events", metavar="FILE", help="An event recording. One that holds frames is enough by itself."),
]
NoEvents = Annotated[bool, input_option("--no-events", help="Ignore the events.")]
Camera = Annotated[str | None, input_option(metavar="NAME", help="Which camera, in a file that holds several.")]
Start = Annotated[
    str | None, input_option(metavar="TIME", help="Begin this long after the first frame: seconds, or [h:]m:s.")
]
End = Annotated[str | None, input_option(metavar="TIME", help="Stop this long after the first frame.")]
CaptureFps = Annotated[
    str | None, input_option(metavar="RATE", help="The rate that the video was shot at, if it plays at another.")
]

Shutter = Annotated[
    float | None, input_option(metavar="DEGREES", help="The shutter angle.  [default: read or estimated]")
]
Exposure = Annotated[float | None, input_option(metavar="MS", help="The exposure time, in place of --shutter.")]

Timestamps = Annotated[
    Path | None, alignment_option(metavar="FILE", help="One mid-exposure time per frame, on the events' clock.")
]
Calibration = Annotated[Path | None, alignment_option(metavar="FILE", help="What `evinterp align` saved for this rig.")]
Align = Annotated[
    bool, alignment_option("--align/--no-align", help="Find or check timing and geometry; or trust the inputs.")
]
Offset = Annotated[
    float | None,
    alignment_option(metavar="SECONDS", help="About how long after the first event the first frame comes."),
]

Speed = Annotated[
    str | None,
    time_option(metavar="S", help="Playback speed, in place of --factor; or a ramp of TIME:S, as 0:1,1.2:1,1.4:0.1."),
]
At = Annotated[Path | None, time_option(metavar="FILE", help="Draw exactly the times listed, in seconds.")]
Fps = Annotated[str | None, time_option(metavar="RATE", help="The rate to play at.  [default: the input's]")]

Crop = Annotated[str | None, picture_option(metavar="WxH+X+Y", help="Work on this part of the frames.")]
Scale = Annotated[str, picture_option(metavar="S", help="Work at this multiple of the size.")]
Compare = Annotated[bool, picture_option("--compare", help="Show the input, the events and the result side by side.")]
Cuts = Annotated[
    bool, picture_option("--cuts/--no-cuts", help="Draw nothing across scene cuts, and replace repeated frames.")
]
Grain = Annotated[bool, picture_option("--grain/--no-grain", help="Even out grain and sharpness from frame to frame.")]

VideoOutput = Annotated[
    str | None,
    output_option(
        "--output",
        "-o",
        metavar="PATH",
        help="A video file or, ending in /, a folder of PNG files. For several takes, a folder.",
    ),
]
Overwrite = Annotated[bool, output_option("--overwrite", help="Replace an existing output.")]
SaveTimes = Annotated[Path | None, output_option(metavar="FILE", help="Write each output frame's time, as CSV.")]
Codec = Annotated[str | None, output_option(metavar="NAME", help="h264, hevc, av1, prores or ffv1.  [default: h264]")]
Crf = Annotated[int | None, output_option(help="The encoder's quality; lower is better.")]
Audio = Annotated[bool, output_option("--audio/--no-audio", help="Keep the sound, stretched to the new length.")]
Json = Annotated[bool, output_option("--json", help="Print JSON.")]
Resume = Annotated[bool, output_option("--resume", help="Continue the run that was writing this output.")]
WeightsOutput = Annotated[
    Path | None, output_option("--output", "-o", metavar="FILE", help="The safetensors file to write.")
]

Weights = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Tuned weights. Repeatable; the last for each network counts.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print errors only.")]

Model = Annotated[str, Option(metavar="NAME", help="The network: slowmo or deblur.")]
Minutes = Annotated[float | None, Option(help="How long to train.  [default: 10, without --steps]")]
Steps = Annotated[int | None, Option(help="How many steps to train.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="Seeds every random choice.")]


def given_frames(inputs: list[Path] | None, frames: Path | None) -> Path | list[Path] | None:
    if inputs and frames:
        raise EvinterpError(f"{inputs[0]} and --frames {frames} both give frames; pass one of them")
    return frames or (inputs[0] if inputs and len(inputs) == 1 else inputs or None)
