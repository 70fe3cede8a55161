"""Simulated examples for the interpolator, and its supervised loss on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.interpolator.network import Interpolation, Interpolator
from evinterp.models.interpolator.pair import EventPair, Evidence, KeyFrame, Pair, Window, lateness
from evinterp.ops.event_maps import CONTEXT, EventMaps, event_maps
from evinterp.ops.imaging import luma
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.response import Response
from evinterp.simulation.camera import Camera
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene, Scene
from evinterp.training.losses import flow_loss, frame_loss, psnr
from evinterp.training.pretrain.material import FOOTAGE_STEPS, Material

MARGIN = 32  # frames reach this far past the scored window, so that motion can enter it
TARGETS_PER_SCENE = 5


class Example(NamedTuple):
    """One frame to predict. Tensors have no batch dimension until `default_collate` adds it."""

    start: KeyFrame
    end: KeyFrame
    maps: tuple[EventMaps, EventMaps, EventMaps]  # at the start, the end and the target, within the window
    coverage: Tensor
    time: Tensor
    truth: Tensor
    flows: Tensor
    has_flows: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    """Several targets from one scene, whose drawing costs more than a training step on one of them."""
    scene = material.scene(rng, size + 2 * MARGIN, footage_share=0.22, speeds=(2, 56))
    steps = FOOTAGE_STEPS if isinstance(scene, FootageScene) else rng.choice([8, 12, 16])
    first, last = rng.choice([(0, steps // 2), (steps // 2, steps)]) if rng.chance(0.1) else (0, steps)
    span, reach = last - first, round(CONTEXT * steps)
    ticks = range(-reach, steps + reach + 1)
    frames = scene.render(torch.tensor(ticks, device=rng.device) / steps, MARGIN)
    times = [(tick - first) / span for tick in ticks]
    events, view = observe(rng, frames, times)
    if rng.chance(0.15):  # at a recording's ends the events stop with the frames
        keep = events.time >= min(0, times[reach]) if rng.chance(0.5) else events.time <= max(1, times[-1 - reach])
        events = type(events)(*(column[keep] for column in events))
    choices = [tick for tick in range(steps + 1) if tick not in (first, last)]
    chosen = sorted(rng.sample(choices, TARGETS_PER_SCENE))
    maps = event_maps([events], [0, 1, *(times[tick + reach] for tick in chosen)], view)
    rows = [EventMaps(*(plane[row] for plane in maps)) for row in range(2 + len(chosen))]
    key_times = torch.tensor([first - span, first, last, last + span], device=rng.device) / steps
    camera, shutter = Camera.draw(rng), rng.chance(0.2) / steps
    keys = _key_frames(rng, scene, camera, key_times, shutter)
    examples = []
    for tick, row in zip(chosen, rows[2:], strict=True):
        truth = (
            camera.expose(frames[tick + reach - 1 : tick + reach + 2]) if shutter else frames[tick + reach].clamp(max=1)
        )
        flows = scene.flow(tick / steps, key_times[1:3])
        known = truth.new_tensor(flows is not None)
        inner = Window(MARGIN, MARGIN, size, size)
        flows = (
            truth.new_zeros(4, size // 4, size // 4) if flows is None else inner.crop(flows, FLOW_SCALE).flatten(0, 1)
        )
        time = truth.new_full((1, 1, 1), times[tick + reach])
        examples.append(Example(*keys, (rows[0], rows[1], row), view.coverage[0], time, truth, flows, known))
    return examples


def _key_frames(rng: Rng, scene: Scene, camera: Camera, times: Tensor, shutter: float) -> tuple[KeyFrame, KeyFrame]:
    frames = scene.render(times)
    if shutter:
        frames = camera.expose(torch.stack([scene.render(times - shutter), frames, scene.render(times + shutter)], 1))
    before, start, end, after = (camera.develop(rng, frames) if rng.chance(0.7) else frames.clamp(max=1)).split(1)

    def key(image: Tensor, other: Tensor, neighbour: Tensor) -> KeyFrame:
        inward, known = dense_flow(image, other)[0], rng.chance(0.75)
        outward = dense_flow(image, neighbour)[0] if known else torch.zeros_like(inward)
        return KeyFrame(image[0], inward, outward, image.new_full((1, 1, 1), known))

    return key(start, end, before), key(end, start, after)


def without_events(example: Example) -> Example:
    nothing = torch.zeros_like(example.coverage)
    blank = EventMaps.blank(nothing)
    return example._replace(maps=(blank, blank, blank), coverage=nothing)


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    """Stacks examples; some lose their events, and some batches their colour or their margin."""
    batch = default_collate([without_events(each) if rng.chance(0.27) else each for each in examples])
    keys: tuple[KeyFrame, ...] = batch.start, batch.end
    if rng.chance(0.15):
        keys = tuple(key._replace(image=luma(key.image)) for key in keys)
        batch = batch._replace(truth=luma(batch.truth))
    if rng.chance(0.2):
        inner = window_of(batch)
        keys = tuple(
            KeyFrame(inner.crop(k.image), inner.crop(k.inward, 4), inner.crop(k.outward, 4), k.has_neighbour)
            for k in keys
        )
    return batch._replace(start=keys[0], end=keys[1])


def window_of(batch: Example) -> Window:
    height, width = batch.coverage.shape[-2:]
    margin = (batch.start.image.shape[-1] - width) // 2
    return Window(margin, margin, height, width)


def prepare(batch: Example, response: Response | None) -> tuple[Pair, Evidence, Window]:
    pair, window = Pair(batch.start, batch.end), window_of(batch)
    lumas = window.crop(pair.lumas[0][1]), window.crop(pair.lumas[1][1])
    evidence = EventPair(lumas, batch.maps[:2], batch.coverage, response).at(batch.maps[2], lateness(batch.time))
    return pair, evidence, window


def predict(network: Interpolator, batch: Example, response: Response | None = None) -> Interpolation:
    pair, evidence, window = prepare(batch, response)
    return network(pair, batch.time, evidence, window)


def supervised_loss(network: Interpolator, batch: Example) -> Tensor:
    result = predict(network, batch)
    guidance = torch.stack([flow_loss(flows, batch.flows) for flows in result.flows]).mean(0)
    return (frame_loss(result.image, batch.truth) + 0.25 * guidance * batch.has_flows).mean()


def score(network: Interpolator, examples: list[Example]) -> dict[str, Tensor]:
    """PSNR of each example, with and without its events."""
    batches = {"events": examples, "frames only": [without_events(each) for each in examples]}
    stacked = {name: default_collate(each) for name, each in batches.items()}
    return {name: psnr(predict(network, batch).image, batch.truth) for name, batch in stacked.items()}
