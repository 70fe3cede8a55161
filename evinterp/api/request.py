"""The options that `slowmo` and `deblur` share, and the way from them to a job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Unpack

from evinterp.api.comparing import Comparison
from evinterp.files import is_path
from evinterp.inference.jobs import Drawing, Job
from evinterp.inference.networks import Networks, Weights
from evinterp.recording.inputs import EventInput, FrameInput, InputOptions, Inputs
from evinterp.recording.opening import open_with_range
from evinterp.recording.recording import Recording
from evinterp.recording.region import Region
from evinterp.retiming import Speed, Times, Timing
from evinterp.timeline import Number


class DrawingOptions(InputOptions, total=False):
    """The keywords that decide the frames."""

    factor: Number | None
    speed: Speed | None
    at: Times | None
    fps: Number | None
    extrapolate: bool
    cuts: bool
    grain: bool
    use_events: bool
    compare: bool
    crop: str | None
    scale: Number
    weights: Weights
    device: str


class Command(NamedTuple):
    """What sets `slowmo` and `deblur` apart."""

    label: str  # ends the default name
    usual_factor: int
    make_job: Callable[[Recording, range, Networks, Drawing], Job]
    options: dict[str, float | None]  # its own, which `make_job` knows


@dataclass(frozen=True)
class Request:
    command: Command
    inputs: Inputs
    drawing: Drawing
    region: Region
    use_events: bool
    compare: bool
    networks: Networks
    other_paths: list[Path]  # that the call reads, and no output may replace

    @classmethod
    def checked(
        cls,
        command: Command,
        frames: FrameInput | None,
        events: EventInput | None,
        *,
        factor: Number | None = None,
        speed: Speed | None = None,
        at: Times | None = None,
        fps: Number | None = None,
        extrapolate: bool = False,
        cuts: bool = True,
        grain: bool = True,
        use_events: bool = True,
        compare: bool = False,
        crop: str | None = None,
        scale: Number = 1,
        weights: Weights = (),
        device: str = "auto",
        **options: Unpack[InputOptions],
    ) -> "Request":
        inputs = Inputs(frames, events, **options)
        drawing = Drawing(Timing.checked(factor, speed, at, fps, command.usual_factor), extrapolate, cuts, grain)
        region, lists = Region.checked(crop, scale), [Path(at)] if is_path(at) else []
        return cls(command, inputs, drawing, region, use_events, compare, Networks(weights, device), lists)

    @property
    def stem(self) -> str:
        """The output's default name."""
        return f"{self.inputs.stem}-{self.command.label}"

    @property
    def paths(self) -> list[Path]:
        return [*self.inputs.paths, *self.networks.files, *self.other_paths]

    def open(self) -> tuple[Recording, range]:
        """The recording, and which of its frames to show."""
        recording, shown = open_with_range(self.inputs, self.use_events)
        return self.region.of(recording), shown

    def job(self, recording: Recording, shown: range) -> Job:
        job = self.command.make_job(recording, shown, self.networks, self.drawing)
        return replace(job, present=Comparison(job.schedule)) if self.compare else job
