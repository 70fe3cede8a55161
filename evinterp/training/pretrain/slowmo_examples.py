"""Examples for the interpolator from generated scenes and footage, with their true motion where it is known."""

from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.interpolator.chain import STEPS, TIMES, integrated_frames
from evinterp.models.interpolator.pair import KeyFrame, Window
from evinterp.ops.event_maps import CONTEXT, EventMaps, event_maps
from evinterp.ops.imaging import inside, luma, sample, shrink, targets
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.motion_fields import nearness
from evinterp.ops.response import Response, fit_sharp_response
from evinterp.simulation.camera import Camera
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene, LayeredScene, ReturningScene, Scene, SubjectScene, busy_crop
from evinterp.training.examples import MARGIN, Example, PairRecord
from evinterp.training.pretrain.layer_losses import LayerTruth, StepTruth
from evinterp.training.pretrain.material import FOOTAGE_STEPS, Material

TARGETS_PER_SCENE = 5
FASTEST = 100  # pixels a period
SCENE_SHARES = {
    "layers": 0.24,
    "steady": 0.07,
    "trembling": 0.13,
    "subjects with events": 0.17,
    "returning": 0.05,
    "edited subjects": 0.2,
    "triplet": 0.14,
}


class Labelled(NamedTuple):
    example: Example
    layers: tuple[LayerTruth, LayerTruth, LayerTruth]  # of the start and the end, and of the target's window
    steps: StepTruth
    has_layers: Tensor  # 0 for footage


def make_examples(rng: Rng, material: Material, size: int) -> list[Labelled]:
    """Several targets from one scene, whose drawing costs more than a training step on one of them."""
    kind, whole = rng.choices(list(SCENE_SHARES), list(SCENE_SHARES.values()))[0], size + 2 * MARGIN
    clips = [clip for clip in material.clips if min(clip.shape[2:]) >= whole]
    if kind == "triplet" and clips:
        return _real_triplets(rng, rng.choice(clips), size)
    if kind == "returning":
        inner = SubjectScene(rng, material.photos, whole, 60, edited=False) if rng.chance(0.5) else None
        return _with_events(rng, ReturningScene(rng, inner or material.scene(rng, whole, 0, speeds=(3, 20))), size)
    if kind == "trembling":  # a camera that is held still shakes by as much as it moves
        return _with_events(rng, LayeredScene(rng, material.photos, whole, (0.7, 6), unrest=4), size)
    if kind in ("layers", "steady"):
        # In steady motion the frames alone are nearly right, and a poor sensor can only do harm.
        steady = LayeredScene(rng, material.photos, whole, (4, 80), unrest=0.05) if kind == "steady" else None
        examples = _with_events(rng, steady or material.scene(rng, whole, footage_share=0.25, speeds=(2, 56)), size)
        return [without_events(each) if rng.chance(0.22) else each for each in examples]
    edited = kind != "subjects with events"
    scene = SubjectScene(rng, material.photos, whole, FASTEST if edited else 0.7 * FASTEST, edited)
    return _edited(rng, scene, size) if edited else _with_events(rng, scene, size)


def _with_events(rng: Rng, scene: Scene, size: int) -> list[Labelled]:
    steps = FOOTAGE_STEPS if isinstance(scene, FootageScene) else rng.choice([8, 12, 16])
    steps = 16 if isinstance(scene, SubjectScene | ReturningScene) else steps  # or small things would jump, not sweep
    first, last = rng.choice([(0, steps // 2), (steps // 2, steps)]) if rng.chance(0.1) else (0, steps)
    span, reach = last - first, round(CONTEXT * steps)
    ticks = range(-reach, steps + reach + 1)
    frames = scene.render(torch.tensor(ticks, device=rng.device) / steps, MARGIN)
    times = [(tick - first) / span for tick in ticks]
    events, view = observe(rng, frames, times)
    if rng.chance(0.18):  # at a recording's ends the events stop with the frames
        begun, going = events.time >= min(0, times[reach]), events.time <= max(1, times[-1 - reach])
        keep = rng.choice([begun, going, begun & going])
        events = type(events)(*(column[keep] for column in events))
    choices = [tick for tick in range(steps + 1) if tick not in (first, last)]
    chosen = sorted(rng.sample(choices, TARGETS_PER_SCENE))
    maps = event_maps([events], [*TIMES, *(times[tick + reach] for tick in chosen)], view)
    key_times = torch.tensor([first - span, first, last, last + span], device=rng.device) / steps
    camera, shutter = Camera.draw(rng), rng.chance(0.2) / steps
    inputs = scene.render(key_times)
    if shutter:
        inputs = camera.expose(
            torch.stack([scene.render(key_times - shutter), inputs, scene.render(key_times + shutter)], 1)
        )
    keys = _key_frames(rng, camera.develop(rng, inputs) if rng.chance(0.7) else inputs.clamp(max=1))
    truths = [
        camera.expose(frames[tick + reach - 1 : tick + reach + 2]) if shutter else frames[tick + reach].clamp(max=1)
        for tick in chosen
    ]
    record = _record(keys, torch.stack(truths), maps, view.coverage)
    examples = [
        Example(*keys, record, maps.each(itemgetter(row)), truth.new_full((1, 1, 1), times[tick + reach]), truth)
        for row, (tick, truth) in enumerate(zip(chosen, truths, strict=True), len(TIMES))
    ]
    return _labelled(examples, scene, key_times[1:3], key_times.new_tensor(chosen) / steps)


def _record(keys: tuple[KeyFrame, KeyFrame], truths: Tensor, maps: EventMaps, coverage: Tensor) -> PairRecord:
    """`maps` are at TIMES, and then at the times of `truths`."""
    start, end = (Window(MARGIN, MARGIN, *truths.shape[2:]).crop(luma(key.image[None])) for key in keys)
    others = torch.cat([end, luma(truths)])
    moved = shrink(others - start, 8).abs().mean((1, 2, 3))
    # In use, equal frames take the response from other pairs of the recording. A target stands in for those.
    other = int(moved.argmax()) if moved[0] < moved.max() / 2 else 0
    ends, at_other = (maps.rows(0, 1), maps.rows(STEPS, STEPS + 1)), maps.rows(STEPS + other, STEPS + other + 1)
    response = fit_sharp_response((start, others[other, None]), (ends[0], at_other), coverage)
    integrated = integrated_frames((start, end), ends, [maps.rows(1, STEPS)], coverage, response)
    first, last = (maps.each(itemgetter(row)) for row in (0, STEPS))
    return PairRecord((first, last), integrated[0], coverage[0], Response(*(value[0] for value in response)))


def _edited(rng: Rng, scene: Scene, size: int) -> list[Labelled]:
    """Frames alone, sometimes with a flash or a fade."""
    key_times = torch.arange(-1.0, 3, device=rng.device)
    times = key_times.new_tensor([rng.uniform(0.05, 0.95), rng.uniform(0.05, 0.95), rng.uniform(0.4, 0.6)])
    gains = torch.ones_like(key_times).view(-1, 1, 1, 1)
    if rng.chance(0.05):
        gains[rng.randrange(4)] = rng.log_uniform(1.2, 3)
    elif rng.chance(0.05):
        gains = (1 - rng.uniform(0.03, 0.3) * (gains.cumsum(0) - 1)).flip([0] * rng.chance(0.5))
    inputs, sharp, weight = scene.render(key_times) * gains, scene.render(times, MARGIN), times.view(-1, 1, 1, 1)
    truths = torch.lerp((sharp * gains[1]).clamp(max=1), (sharp * gains[2]).clamp(max=1), weight)
    keys = _key_frames(rng, Camera.draw(rng).develop(rng, inputs) if rng.chance(0.6) else inputs.clamp(max=1))
    return _labelled(
        [Example.without_events(*keys, *each) for each in zip(weight, truths, strict=True)],
        scene,
        key_times[1:3],
        times,
    )


def _real_triplets(rng: Rng, clip: Tensor, size: int) -> list[Labelled]:
    """Footage at its own rate, with one to five frames hidden between the inputs."""
    span = rng.choice([2, 2, 3, 4, 4, 6])
    stretch = busy_crop(rng, clip, 3 * span + 1, size + 2 * MARGIN).to(rng.device) / 255
    axes = [axis for axis in (0, 1, 2, 3) if rng.chance(0.5)]  # time, colour order and both sides
    stretch = (stretch.mT if rng.chance(0.3) else stretch).flip(axes).contiguous()
    keys, inner = _key_frames(rng, stretch[::span]), Window(MARGIN, MARGIN, size, size)
    examples = [
        Example.without_events(
            *keys, stretch.new_full((1, 1, 1), step / span), inner.crop(stretch[span + step]).clone()
        )
        for step in range(1, span)
    ]
    return _unlabelled(examples)


def _key_frames(rng: Rng, frames: Tensor) -> tuple[KeyFrame, KeyFrame]:
    before, start, end, after = frames.split(1)

    def key(image: Tensor, other: Tensor, neighbour: Tensor) -> KeyFrame:
        inward, known = dense_flow(image, other)[0], rng.chance(0.75)
        outward = dense_flow(image, neighbour)[0] if known else torch.zeros_like(inward)
        return KeyFrame(image[0].clone(), inward, outward, image.new_full((1, 1, 1), known))

    return key(start, end, before), key(end, start, after)


def _unlabelled(examples: list[Example]) -> list[Labelled]:
    def unknown(image: Tensor, frames: int) -> LayerTruth:
        zero = torch.zeros_like(image[:1, ::FLOW_SCALE, ::FLOW_SCALE])
        return LayerTruth(zero.expand(2 * frames, -1, -1), zero.expand(frames, -1, -1) + 1, zero, zero)

    key, target = unknown(examples[0].start.image, 1), unknown(examples[0].truth, 2)
    steps = _unknown_steps(target.order)
    return [Labelled(example, (key, key, target), steps, example.time.new_zeros(())) for example in examples]


def _unknown_steps(like: Tensor) -> StepTruth:
    zero = like.new_zeros(())
    return StepTruth(zero.expand(STEPS - 1, 4, *like.shape[1:]), zero.expand(STEPS - 1, *like.shape))


def _steps(scene: Scene, key_times: Tensor, window: Window) -> StepTruth:
    times = torch.lerp(key_times[0], key_times[1], key_times.new_tensor(TIMES))
    motion = scene.motion(times[1:-1].repeat_interleave(2), torch.stack([times[:-2], times[2:]], 1).flatten())
    assert motion
    flows, relative = (window.crop(each, FLOW_SCALE).unflatten(0, (-1, 2)) for each in (motion.flows, motion.relative))
    return StepTruth(flows.flatten(1, 2), 1 - nearness(relative, 0.5).amin(1))


def _labelled(examples: list[Example], scene: Scene, key_times: Tensor, times: Tensor) -> list[Labelled]:
    starts = torch.cat([key_times.flip(0), times.repeat_interleave(2)])
    motion = scene.motion(starts, key_times.repeat(1 + len(times)))
    if motion is None:
        return _unlabelled(examples)
    # The first row is the end's, and leads to the start; the second is the start's.
    positions = targets(motion.flows / FLOW_SCALE)
    there = sample(motion.order[:2].flip(0).repeat(1 + len(times), 1, 1, 1), positions.round())
    visible = (there < motion.order + 0.5) * inside(positions, there.shape)
    truth = LayerTruth(motion.flows, visible, motion.order, 1 - nearness(motion.relative, 1.5))
    end, start = (LayerTruth(*(plane[row].clone() for plane in truth)) for row in (0, 1))
    inner, labelled = Window(MARGIN, MARGIN, *examples[0].truth.shape[1:]), []
    has_events = examples[0].events.coverage.any()
    steps = _steps(scene, key_times, inner) if has_events else _unknown_steps(inner.crop(start.order, FLOW_SCALE))
    for row, example in enumerate(examples, 1):
        flows, seen, order, subject = (inner.crop(plane[2 * row : 2 * row + 2], FLOW_SCALE).clone() for plane in truth)
        target = LayerTruth(flows.flatten(0, 1), seen[:, 0], order[0], subject.amax(0))
        labelled.append(Labelled(example, (start, end, target), steps, example.time.new_ones(())))
    return labelled


def without_events(labelled: Labelled) -> Labelled:
    example = labelled.example
    return labelled._replace(example=Example.without_events(example.start, example.end, example.time, example.truth))
