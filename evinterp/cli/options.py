"""Options that mean the same in every command that has them."""

from pathlib import Path
from typing import Annotated

from typer import Option

Frames = Annotated[Path | None, Option("--frames", metavar="VIDEO", help="A video, or a folder of images.")]
Events = Annotated[
    Path | None,
    Option("--events", metavar="FILE", help="An event recording. One that holds frames is enough by itself."),
]
Timestamps = Annotated[
    Path | None, Option(metavar="FILE", help="One mid-exposure time per frame, on the events' clock.")
]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="What `evinterp align` saved for this rig.")]
Align = Annotated[bool, Option("--align/--no-align", help="Find or check timing and geometry; or trust the inputs.")]
Offset = Annotated[
    float | None, Option(metavar="SECONDS", help="About how long after the first event the first frame comes.")
]
CaptureFps = Annotated[
    str | None, Option(metavar="RATE", help="The rate that the video was shot at, if it plays at another.")
]
Camera = Annotated[str | None, Option(metavar="NAME", help="Which camera, in a file that holds several.")]
Start = Annotated[float | None, Option(metavar="SECONDS", help="Begin this long after the first frame.")]
End = Annotated[float | None, Option(metavar="SECONDS", help="Stop this long after the first frame.")]

VideoOutput = Annotated[
    str | None, Option("--output", "-o", metavar="PATH", help="A video file or, ending in /, a folder of PNG files.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Fps = Annotated[str | None, Option(metavar="RATE", help="The rate to play at.  [default: the input's]")]
Codec = Annotated[str | None, Option(metavar="NAME", help="h264, hevc, av1, prores or ffv1.  [default: h264]")]
Crf = Annotated[int | None, Option(help="The encoder's quality; lower is better.")]
Audio = Annotated[bool, Option("--audio/--no-audio", help="Keep the sound, stretched to the new length.")]
Cuts = Annotated[bool, Option("--cuts/--no-cuts", help="Draw nothing across scene cuts, and replace repeated frames.")]
Grain = Annotated[bool, Option("--grain/--no-grain", help="Give new frames as much grain as the input frames have.")]

Weights = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Tuned weights. Repeatable; the last for each network counts.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print errors only.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Model = Annotated[str, Option(metavar="NAME", help="The network: slowmo or deblur.")]
Minutes = Annotated[float | None, Option(help="How long to train.  [default: 10, without --steps]")]
Steps = Annotated[int | None, Option(help="How many steps to train.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="Seeds every random choice.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run that was writing this output.")]
WeightsOutput = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The safetensors file to write.")]
