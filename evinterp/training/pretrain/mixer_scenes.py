"""Simulated examples for the mixer: three blurry frames with events, as the other two shipped networks draw them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.inference.exposures import Exposures
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import event_tensors, sharp_motion
from evinterp.media import Events, Frames
from evinterp.models.deblurrer.mixer import Estimates, Mixer
from evinterp.ops.event_maps import EventBlock, SensorView
from evinterp.ops.imaging import luma
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import to_images
from evinterp.simulation.filming import Phone
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene
from evinterp.training.losses import frame_loss, psnr
from evinterp.training.pretrain.material import FOOTAGE_STEPS, Material

EXPOSURES, MOST_DRAWN = 3, 4
PERIOD_US = 1000  # too short for any silence to pass for a gap in the recording
CROP = 64
CLEAN_SENSORS = 0.3  # with fewer, it distrusts all events


class Example(NamedTuple):
    estimates: Estimates
    truth: Tensor


@cache
def _shipped(device: torch.device) -> Networks:
    return Networks(device=str(device) if device.type == "cuda" else device.type)


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    """Some instants of the middle exposure."""
    scene = material.scene(rng, size, footage_share=0.3, speeds=(4, 28), shimmer=0.4)
    footage = isinstance(scene, FootageScene)
    steps = rng.choice([5, 7, 8] if footage else [5, 7, 8, 11, 14])
    half = (steps - 1) // 2 if rng.chance(0.5) else rng.randint(min(2, steps // 2), (steps - 1) // 2)
    reach = EXPOSURES * steps // 2 + 1
    ticks = torch.arange(-reach, reach + 1, device=rng.device)
    instants, phone = scene.render(0.5 + ticks / (FOOTAGE_STEPS if footage else steps)), Phone.draw(rng)
    middles = reach + (np.arange(EXPOSURES) - EXPOSURES // 2) * steps
    exposed = torch.stack([phone.camera.expose(instants[middle - half : middle + half + 1]) for middle in middles])
    shutter = min((2 * half + 1) / steps * (1 + rng.gauss(0, 0.05) * rng.chance(0.2)), 1)
    rig = {"one_sensor": 1.0, "flawed": 0.0} if rng.chance(CLEAN_SENSORS) else {"one_sensor": 0.65, "flawed": 0.8}
    observed = observe(rng, instants, ((np.arange(len(ticks)) - middles[0]) / steps).tolist(), **rig)
    exposures, examples = _exposures(phone.develop(rng, exposed), shutter, *observed), []

    def keep(estimates: Estimates) -> Tensor:
        truth = instants[reach + round(float(estimates.phase) * shutter * steps), None].clamp(max=1)
        examples.append(Example(estimates, luma(truth)))
        return torch.zeros_like(estimates.drawn)

    offsets = rng.sample([*range(-half, 0), *range(1, half + 1)], MOST_DRAWN)
    list(sharp_motion(exposures, _shipped(rng.device), [1 + each / steps for each in sorted(offsets)], False, keep))
    return sorted(examples, key=lambda each: float(each.estimates.phase)) or make_examples(rng, material, size)


def _exposures(blurry: Tensor, shutter: float, block: EventBlock, view: SensorView) -> Exposures:
    images, name = to_images(blurry, np.empty((*blurry.shape[2:], 3), np.uint8)), Path("simulated")
    size = blurry.shape[2], blurry.shape[3]
    frames = Frames(name, size, np.arange(EXPOSURES) * PERIOD_US, lambda start, stop: iter(images[start:stop]))
    time, x, y, brighter = (column.cpu().numpy() for column in block)
    events = Events(np.rint(time * PERIOD_US).astype(np.int64), x, y, brighter)
    recording = Recording(frames, frames, EventStream(Source(name, "simulated", [lambda: events])))
    tensors = event_tensors(recording, _shipped(blurry.device))
    assert tensors
    tensors.view = view
    return Exposures(recording, np.full(EXPOSURES, shutter * PERIOD_US), tensors)


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    """Crops, mirrored or transposed at random."""

    def crop(estimates: Estimates, truth: Tensor) -> Example:
        top, left = (4 * rng.randint(0, (extent - CROP) // 4) for extent in truth.shape[2:])
        axes, transposed = [axis for axis in (1, 2) if rng.chance(0.5)], rng.chance(0.5)
        planes = [*estimates.crop(top, left, CROP, CROP), truth[..., top : top + CROP, left : left + CROP]]
        turned = [(plane[0].mT if transposed else plane[0]).flip(axes) for plane in planes]
        return Example(Estimates(*turned[:-1]), turned[-1])

    return default_collate([crop(*each) for each in examples])


def supervised_loss(network: Mixer, batch: Example) -> Tensor:
    return frame_loss(batch.estimates.drawn + network(batch.estimates), batch.truth, least=3e-5).mean()


def score(network: Mixer, examples: list[Example]) -> dict[str, Tensor]:
    return {"events": torch.cat([psnr(each.drawn + network(each), truth) for each, truth in examples])}
