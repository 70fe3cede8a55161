"""Slow-motion and deblurring jobs: checked first, then run lazily as a stream of frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from evinterp.errors import EvinterpError
from evinterp.files import PathLike, as_paths, check_input
from evinterp.inference.between import Renderer
from evinterp.inference.deblurring import Deblurring
from evinterp.inference.devices import pick_device
from evinterp.inference.exposures import measure_shutter
from evinterp.inference.slow_motion import SlowMotion
from evinterp.models.checkpoints import NETWORKS, SomeNetwork, find_weights, load_network, network_name
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.deblurrer.reconciler import Reconciler
from evinterp.models.deblurrer.shutter import ShutterReader
from evinterp.models.interpolator.network import Interpolator
from evinterp.recording.recording import Recording
from evinterp.timeline import parse_number

LONG_EXPOSURE = 0.4  # of the period
LONG_EXPOSURE_US = 8000  # below this, blur is slight however much of the period it is


class Networks:
    """Where to run and with which weights. Making one checks both; loading waits until it is needed."""

    def __init__(self, weights: PathLike | Sequence[PathLike] = (), device: str = "auto") -> None:
        self.files = as_paths(weights)
        for path in self.files:
            check_input(path)
        self.paths = {name: find_weights(name, self.files) for name in NETWORKS}
        self.device = pick_device(device)

    def load(self, kind: type[SomeNetwork]) -> SomeNetwork:
        network = load_network(self.paths[network_name(kind)], self.device)
        assert isinstance(network, kind)
        return network

    def renderer(self) -> Renderer:
        return Renderer(self.load(Interpolator))


@dataclass(frozen=True)
class Shutter:
    """The user's word on the exposure, if any."""

    degrees: float | None = None
    milliseconds: float | None = None

    def __post_init__(self) -> None:
        if self.degrees is not None and self.milliseconds is not None:
            raise EvinterpError("--shutter and --exposure say the same thing; pass only one")
        for option, value, highest in ("--shutter", self.degrees, 360), ("--exposure", self.milliseconds, 60_000):
            if value is not None:
                parse_number(option, value, 0, highest)

    def lengths(self, recording: Recording, networks: Networks) -> tuple[np.ndarray, str]:
        """Each frame's exposure in microseconds, and a note that says where that came from."""
        frames, period = recording.frames, recording.timeline.period_us
        lengths: np.ndarray | float
        if self.milliseconds is not None:
            lengths, origin = self.milliseconds * 1e3, "as given"
            if len(frames) > 1 and lengths > 1.02 * period:
                raise EvinterpError(
                    f"--exposure {self.milliseconds:g}: longer than the {period / 1e3:.1f} ms between frames; "
                    "check it, or pass --capture-fps"
                )
        elif self.degrees is not None:
            lengths, origin = self.degrees / 360 * period, "as given"
        elif frames.exposures_us is not None:
            lengths, origin = frames.exposures_us, "from the file"
        else:
            lengths = measure_shutter(recording, networks.load(ShutterReader)) * period
            origin = "estimated from the blur" if lengths else "as no motion blur was found; --shutter overrides this"
        usual = float(np.median(lengths))
        angle = f" ({usual / period * 360:.0f}° shutter)" if len(frames) > 1 else ""
        return np.broadcast_to(lengths, len(frames)).astype(
            np.float64
        ), f"exposure {usual / 1e3:.1f} ms{angle}, {origin}"


@dataclass
class Job:
    """`frames` runs the networks as it is read; `mode` and `all_notes` are final after that."""

    engine: SlowMotion
    frames: Iterator[np.ndarray]
    count: int
    factor: Fraction
    notes: list[str] = field(default_factory=list)

    def mode(self) -> str:
        engine, tally = self.engine, self.engine.tally
        if isinstance(engine, Deblurring):
            used, total, unit = engine.with_events, len(engine.recording.frames), "frames"
        else:
            used, total, unit = tally.with_events, tally.with_events + tally.without_events, "frame pairs"
        return (
            "frames only"
            if not used
            else "frames and events" + (f" (events for {used} of {total} {unit})" if used < total else "")
        )

    def all_notes(self) -> list[str]:
        tally, notes = self.engine.tally, [*self.engine.recording.notes, *self.notes]
        if tally.cuts:
            notes.append(
                f"scene cuts before frames {', '.join(map(str, tally.cuts[:20]))}{', ...' * (len(tally.cuts) > 20)}"
            )
        if tally.repeats:
            notes.append(f"{len(tally.repeats)} repeated frames replaced by the motion that they hid")
        return notes


def slowmo_job(
    recording: Recording, networks: Networks, factor: Fraction, extrapolate: bool = False, cuts: bool = True
) -> Job:
    timeline, exposures = recording.timeline, recording.frames.exposures_us
    engine, count = SlowMotion(recording, networks.renderer(), cuts), timeline.count(factor, through_last_period=True)
    job = Job(engine, engine.frames(timeline.positions(factor, count), extrapolate), count, factor)
    if exposures is not None and (usual := np.median(exposures)) > max(
        LONG_EXPOSURE * timeline.period_us, LONG_EXPOSURE_US
    ):
        job.notes.append(
            f"exposures last {usual / 1e3:.0f} ms, so motion is blurred; "
            f"`evinterp deblur --factor {factor}` gives sharp slow motion"
        )
    return job


def deblur_job(
    recording: Recording,
    networks: Networks,
    factor: Fraction,
    shutter: Shutter,
    extrapolate: bool = False,
    cuts: bool = True,
) -> Job:
    timeline, (lengths, note) = recording.timeline, shutter.lengths(recording, networks)
    engine = Deblurring(recording, lengths, networks.load(Deblurrer), networks.renderer(), cuts)
    if factor == 1 and timeline.even:
        return Job(engine, engine.middles(), len(recording.frames), factor, [note])
    count = timeline.count(factor, through_last_period=extrapolate)
    positions = timeline.positions(factor, count, lead=int(factor / 2) * extrapolate)
    return Job(engine, engine.frames_at(positions, factor, networks.load(Reconciler)), count, factor, [note])
