"""The stages, chained. Any stretch of positions gives the frames that a run over the whole clip gives there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat

from evinterp.inference.exposures import Exposures, Lengths
from evinterp.inference.frame import Frame
from evinterp.inference.instants import Mix
from evinterp.inference.interpolate import Interpolation, key_range
from evinterp.inference.match import match
from evinterp.inference.networks import Networks
from evinterp.inference.pixels import decode, without_colour
from evinterp.inference.restore import restore
from evinterp.models.deblurrer.mixer import Mixer
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.interpolator.network import Interpolator
from evinterp.ops.blurred_flow import blurred_flow
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors


def blurred_exposures(recording: Recording, lengths_us: Lengths, networks: Networks) -> Exposures:
    """Parallax is not followed, since motion blur shifts bright edges and passes for it."""
    return Exposures(recording, lengths_us, event_tensors(replace(recording, follow_parallax=False), networks))


def event_tensors(recording: Recording, networks: Networks) -> EventTensors | None:
    return EventTensors(recording, networks.device) if recording.events else None


def slow_motion(
    recording: Recording, networks: Networks, positions: Sequence[float], extrapolate: bool = False, edits: bool = True
) -> Iterator[Frame]:
    """The frames at increasing positions. `edits` looks for scene cuts and repeated frames."""
    runtime, events = networks.runtime, event_tensors(recording, networks)
    edits = edits and not events  # a take that an event camera shares has been neither edited nor padded
    interpolate = Interpolation(recording, events, networks.load(Interpolator), runtime, extrapolate)
    frames = decode(recording.frames, key_range(positions, len(recording.frames)), runtime, 1, drop_repeats=edits)
    frames = match(frames, runtime, find_cuts=edits)
    return interpolate(frames, positions)


def restored(
    exposures: Exposures, networks: Networks, wanted: range, cuts: bool = True, knots: bool = False
) -> Iterator[Frame]:
    """A sharp frame for each of the `wanted` input frames."""
    source, runtime = exposures.recording.frames, networks.runtime
    coarse = exposures.count_with_events(range(len(source))) > 0.9 * len(source)  # events give the motion's detail
    greys = map(runtime.run, repeat(without_colour), decode(source, wanted, runtime, 2))
    frames = match(greys, runtime, coarse, cuts and not exposures.events, blurred_flow)
    return restore(frames, wanted, exposures, networks.load(Deblurrer), runtime, knots)


def sharp_motion(
    exposures: Exposures, networks: Networks, positions: Sequence[float], cuts: bool = True, mix: Mix | None = None
) -> Iterator[Frame]:
    """Sharp frames at increasing positions. `mix` stands in for the mixer."""
    recording, runtime = exposures.recording, networks.runtime
    keys = key_range(positions, len(recording.frames))
    interpolate = Interpolation(
        recording, exposures.events, networks.load(Interpolator), runtime, True, mix or networks.load(Mixer)
    )
    frames = restored(exposures, networks, range(max(keys.start - 1, 0), keys.stop + 1), cuts, knots=True)
    frames = match(frames, runtime, coarse=True)
    return interpolate(frames, positions)
