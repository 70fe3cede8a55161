"""Simulated examples for the reconciler: short blurry clips, as the other two shipped networks draw them."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.inference.exposures import Exposures
from evinterp.inference.networks import Networks
from evinterp.inference.pipelines import event_tensors, sharp_drafts
from evinterp.inference.revise import draft_of, grouped
from evinterp.media import Events, Frames
from evinterp.models.deblurrer.reconciler import Draft, Reconciler
from evinterp.ops.event_maps import EventBlock, SensorView
from evinterp.ops.imaging import luma
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import to_images
from evinterp.simulation.camera import Camera
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene
from evinterp.training.losses import frame_loss, psnr
from evinterp.training.pretrain.material import FOOTAGE_STEPS, Material

EXPOSURES = 3
PERIOD_US = 1000  # too short for any silence to pass for a gap in the recording
CROP = 64
# With fewer clean examples it distrusts all frames and events. They are drawn apart, so that it judges each alone.
CLEAN_CAMERAS, CLEAN_SENSORS = 0.4, 0.25


class Example(NamedTuple):
    draft: Draft
    truth: Tensor


@cache
def _shipped(device: torch.device) -> Networks:
    return Networks(device=str(device) if device.type == "cuda" else device.type)


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    scene = material.scene(rng, size, footage_share=0.3, speeds=(4, 32), shimmer=0.35)
    footage, factor = isinstance(scene, FootageScene), rng.choice([4, 5, 7, 7, 7, 8])
    steps = factor * (1 if footage or rng.chance(0.4) else rng.choice([2, 3]))
    # An exposure has an odd number of steps, and lasts for three output frames or more.
    halves = [half for half in range((steps + 1) // 2) if (2 * half + 1) * factor >= 3 * steps]
    half, reach = halves[-1] if rng.chance(0.6) else rng.choice(halves), EXPOSURES * steps // 2 + 1
    ticks = torch.arange(-reach, reach + 1, device=rng.device)
    instants = scene.render(0.5 + ticks / (FOOTAGE_STEPS if footage else steps))
    middles = reach + (np.arange(EXPOSURES) - EXPOSURES // 2) * steps
    camera = Camera(gamma=1, noise=0, quantiser=0) if rng.chance(CLEAN_CAMERAS) else Camera.draw(rng)
    exposed = torch.stack([camera.expose(instants[middle - half : middle + half + 1]) for middle in middles])
    shutter = min((2 * half + 1) / steps * (1 + rng.gauss(0, 0.05) * rng.chance(0.2)), 1)
    blurry = camera.develop(rng, exposed) if rng.chance(0.5) else exposed
    times = ((np.arange(len(ticks)) - middles[0]) / steps).tolist()
    rig = {"one_sensor": 1.0, "flawed": 0.0} if rng.chance(CLEAN_SENSORS) else {"one_sensor": 0.7, "flawed": 0.8}
    exposures = _exposures(blurry, shutter, observe(rng, instants, times, **rig) if rng.chance(0.8) else None)
    examples = []
    positions = (np.arange(EXPOSURES * factor + 1 - factor % 2) - factor // 2) / factor
    frames = sharp_drafts(exposures, _shipped(rng.device), positions.tolist(), cuts=False)
    for group in grouped(frames, PERIOD_US / factor, exposures):
        if draft := draft_of(group, exposures):
            truth = instants[[middles[0] + round(time / PERIOD_US * steps) for time in group.times]].clamp(max=1)
            examples.append(Example(Draft(*(plane.half().clone() for plane in draft)), truth.half()))
    return examples or make_examples(rng, material, size)


def _exposures(blurry: Tensor, shutter: float, observed: tuple[EventBlock, SensorView] | None) -> Exposures:
    images, name = to_images(blurry, np.empty((*blurry.shape[2:], 3), np.uint8)), Path("simulated")
    size = blurry.shape[2], blurry.shape[3]
    frames = Frames(name, size, np.arange(EXPOSURES) * PERIOD_US, lambda start, stop: iter(images[start:stop]))
    stream = view = None
    if observed:
        block, view = observed
        time, x, y, brighter = (column.cpu().numpy() for column in block)
        events = Events(np.rint(time * PERIOD_US).astype(np.int64), x, y, brighter)
        stream = EventStream(Source(name, "simulated", [lambda: events]))
    recording = Recording(frames, frames, stream)
    tensors = event_tensors(recording, _shipped(blurry.device))
    if tensors and view:
        tensors.view = view
    return Exposures(recording, np.full(EXPOSURES, shutter * PERIOD_US), tensors)


def make_batch(rng: Rng, examples: list[Example]) -> list[Example]:
    """Crops, some of them grey. They stay apart, since each has its own number of frames."""
    batch = []
    for draft, truth in examples:
        top, left = (4 * rng.randint(0, (extent - CROP) // 4) for extent in truth.shape[2:])
        draft, truth = draft.crop(top, left, CROP, CROP), truth[..., top : top + CROP, left : left + CROP].float()
        if rng.chance(0.1):
            draft, truth = draft._replace(frames=luma(draft.frames), blurry=luma(draft.blurry)), luma(truth)
        batch.append(Example(draft, truth))
    return batch


def supervised_loss(network: Reconciler, batch: list[Example]) -> Tensor:
    return torch.stack([frame_loss(network(draft), truth).mean() for draft, truth in batch]).mean()


def score(network: Reconciler, examples: list[Example]) -> dict[str, Tensor]:
    """Mean PSNR of each example's frames."""
    scores = defaultdict[str, list[Tensor]](list)
    for draft, truth in examples:
        revised = network(draft.crop(0, 0, *truth.shape[2:]))
        scores["events" if draft.coverage.any() else "frames only"].append(psnr(revised, truth.float()).mean())
    return {name: torch.stack(each) for name, each in scores.items()}
