"""`simulate`: the recording that an event camera would have made of a video."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from evinterp.errors import EvinterpError
from evinterp.events.writers import Shot, check_recording_name, write_recording
from evinterp.files import Output, PathLike
from evinterp.inference.devices import choose_device, reporting_memory
from evinterp.media import Events
from evinterp.ops.imaging import luma
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.tensors import to_tensor
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import Sensor, SensorSettings
from evinterp.timeline import Number, parse_number

START_US = 1_700_000_000_000_000  # cameras stamp from the Unix epoch


@dataclass(frozen=True)
class Simulation:
    output: Path
    events: int
    frames: int
    notes: list[str]


def watch(shots: Iterable[Shot], settings: SensorSettings, rng: Rng, keep_every: int = 1) -> Iterator[Events | Shot]:
    """The events between all the shots, among every so many of the shots. Settings are in seconds."""
    sensor, first_us, previous_us = None, 0, 0
    for index, shot in enumerate(shots):
        grey = luma(to_tensor(shot.image, rng.device))[0, 0, : shot.image.shape[0], : shot.image.shape[1]]
        if sensor is None:
            sensor, first_us = Sensor(settings, rng, grey, 0.0), shot.middle_us
        else:
            phase, x, y, brighter = (
                column.cpu().numpy() for column in sensor.advance(grey, (shot.middle_us - first_us) / 1e6)
            )
            t = previous_us + np.rint(phase.astype(np.float64) * (shot.middle_us - previous_us)).astype(np.int64)
            yield Events(t, x.astype(np.int16), y.astype(np.int16), brighter)
        previous_us = shot.middle_us
        if index % keep_every == 0:
            yield shot


@reporting_memory()
def simulate(
    video: PathLike,
    output: PathLike | None = None,
    *,
    keep_every: int = 1,
    threshold: float = 0.2,
    mismatch: float = 0.05,
    noise: float = 0.1,
    hot_pixels: int = 0,
    lag: float = 0.0,
    refractory: float = 0.0,
    seed: int = 0,
    capture_fps: float | str | None = None,
    start: Number | None = None,
    end: Number | None = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> Simulation:
    """Writes events and every `keep_every`th frame. `noise` is per pixel and second; times are in ms."""
    inputs = Inputs(video, capture_fps=capture_fps, start=start, end=end)
    inputs.check()
    limits = [
        ("--keep-every", keep_every, 1, 1e6),
        ("--threshold", threshold, 0.02, 2),
        ("--mismatch", mismatch, 0, 0.5),
        ("--noise", noise, 0, 100),
    ]
    limits += [
        ("--hot-pixels", hot_pixels, 0, 10_000),
        ("--lag", lag, 0, 1000),
        ("--refractory", refractory, 0, 1000),
        ("--seed", seed, 0, 2**31),
    ]
    for limit in limits:
        parse_number(*limit)
    path = Path(output or f"{inputs.stem}-events.aedat4")
    check_recording_name(path)
    destination = Output(path, inputs.paths, overwrite)
    where, notes = choose_device(device)
    rng, recording = Rng(seed, where), open_recording(inputs)
    recording.protect_from(destination)
    frames = recording.frames
    if len(frames) < 2:
        raise EvinterpError(f"{video}: one frame makes no events; pass a video")
    settings = SensorSettings(
        threshold,
        mismatch=mismatch,
        lag=lag / 1e3,
        refractory=refractory / 1e3,
        noise_rate=noise,
        hot_pixels=hot_pixels,
        hot_rate=1000,
    )
    count = 0

    def shots() -> Iterator[Shot]:
        for index, image in enumerate(frames.read(0, len(frames))):
            yield Shot(START_US + int(frames.times_us[index] - frames.times_us[0]), 0, image)
            if progress:
                progress(index + 1, len(frames))

    def counted() -> Iterator[Events | Shot]:
        nonlocal count
        for item in watch(shots(), settings, rng, keep_every):
            count += len(item) if isinstance(item, Events) else 0
            yield item

    with torch.inference_mode(), destination.staged() as draft:
        write_recording(draft, frames.size, counted())
    if keep_every == 1:
        notes.append(
            "these events add nothing to the frames that they came from; --keep-every 8 makes a test recording"
        )
    return Simulation(path, count, len(range(0, len(frames), keep_every)), notes)
