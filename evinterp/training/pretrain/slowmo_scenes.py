"""Simulated examples for the interpolator, and its supervised loss on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.interpolator.matcher import Choice
from evinterp.models.interpolator.network import Interpolation, Interpolator
from evinterp.models.interpolator.pair import EventPair, Evidence, KeyFrame, Pair, Window, lateness
from evinterp.ops.event_maps import CONTEXT, EventMaps, event_maps
from evinterp.ops.imaging import enlarge, halve, inside, luma, sample, shrink, smooth, targets
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.motion_fields import nearness, warp_by_each
from evinterp.ops.response import Response, fit_response
from evinterp.simulation.camera import Camera
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene, ReturningScene, Scene, SubjectScene, busy_crop
from evinterp.training.losses import flow_loss, frame_loss, psnr
from evinterp.training.pretrain.layer_losses import LayerTruth, choice_loss, layering_loss, matching_loss
from evinterp.training.pretrain.material import FOOTAGE_STEPS, Material

MARGIN = 32  # frames reach this far past the scored window, so that motion can enter it
TARGETS_PER_SCENE = 5
FASTEST = 100  # pixels a period
SCENE_SHARES = {
    "layers": 0.37,
    "subjects with events": 0.16,
    "returning": 0.1,
    "edited subjects": 0.24,
    "triplet": 0.13,
}


class Example(NamedTuple):
    """One frame to predict. Tensors have no batch dimension until `default_collate` adds it."""

    start: KeyFrame
    end: KeyFrame
    maps: tuple[EventMaps, EventMaps, EventMaps]  # at the start, the end and the target, within the window
    coverage: Tensor
    time: Tensor
    truth: Tensor


class Labelled(NamedTuple):
    example: Example
    layers: tuple[LayerTruth, LayerTruth, LayerTruth]  # of the start and the end, and of the target's window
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
    if kind == "layers":
        examples = _with_events(rng, material.scene(rng, whole, footage_share=0.25, speeds=(2, 56)), size)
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
    if rng.chance(0.15):  # at a recording's ends the events stop with the frames
        keep = events.time >= min(0, times[reach]) if rng.chance(0.5) else events.time <= max(1, times[-1 - reach])
        events = type(events)(*(column[keep] for column in events))
    choices = [tick for tick in range(steps + 1) if tick not in (first, last)]
    chosen = sorted(rng.sample(choices, TARGETS_PER_SCENE))
    maps = event_maps([events], [0, 1, *(times[tick + reach] for tick in chosen)], view)
    rows = [EventMaps(*(plane[row] for plane in maps)) for row in range(2 + len(chosen))]
    key_times = torch.tensor([first - span, first, last, last + span], device=rng.device) / steps
    camera, shutter = Camera.draw(rng), rng.chance(0.2) / steps
    inputs = scene.render(key_times)
    if shutter:
        inputs = camera.expose(
            torch.stack([scene.render(key_times - shutter), inputs, scene.render(key_times + shutter)], 1)
        )
    keys = _key_frames(rng, camera.develop(rng, inputs) if rng.chance(0.7) else inputs.clamp(max=1))
    examples = []
    for tick, row in zip(chosen, rows[2:], strict=True):
        truth = (
            camera.expose(frames[tick + reach - 1 : tick + reach + 2]) if shutter else frames[tick + reach].clamp(max=1)
        )
        time = truth.new_full((1, 1, 1), times[tick + reach])
        examples.append(Example(*keys, (rows[0], rows[1], row), view.coverage[0], time, truth))
    return _labelled(examples, scene, key_times[1:3], key_times.new_tensor(chosen) / steps)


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
        [_frames_only(keys, *each) for each in zip(weight, truths, strict=True)], scene, key_times[1:3], times
    )


def _real_triplets(rng: Rng, clip: Tensor, size: int) -> list[Labelled]:
    """Footage at its own rate, with one to three frames hidden between the inputs."""
    span = rng.choice([2, 2, 2, 3, 4])
    stretch = busy_crop(rng, clip, 3 * span + 1, size + 2 * MARGIN).to(rng.device) / 255
    axes = [axis for axis in (0, 1, 2, 3) if rng.chance(0.5)]  # time, colour order and both sides
    stretch = (stretch.mT if rng.chance(0.3) else stretch).flip(axes).contiguous()
    keys, inner = _key_frames(rng, stretch[::span]), Window(MARGIN, MARGIN, size, size)
    examples = [
        _frames_only(keys, stretch.new_full((1, 1, 1), step / span), inner.crop(stretch[span + step]).clone())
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


def _frames_only(keys: tuple[KeyFrame, KeyFrame], time: Tensor, truth: Tensor) -> Example:
    nothing = torch.zeros_like(truth[:1])
    blank = EventMaps.blank(nothing)
    return Example(*keys, (blank, blank, blank), nothing, time, truth)


def _unlabelled(examples: list[Example]) -> list[Labelled]:
    def unknown(image: Tensor, frames: int) -> LayerTruth:
        zero = torch.zeros_like(image[:1, ::FLOW_SCALE, ::FLOW_SCALE])
        return LayerTruth(zero.expand(2 * frames, -1, -1), zero.expand(frames, -1, -1) + 1, zero, zero)

    key, target = unknown(examples[0].start.image, 1), unknown(examples[0].truth, 2)
    return [Labelled(example, (key, key, target), example.time.new_zeros(())) for example in examples]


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
    for row, example in enumerate(examples, 1):
        flows, seen, order, subject = (inner.crop(plane[2 * row : 2 * row + 2], FLOW_SCALE).clone() for plane in truth)
        target = LayerTruth(flows.flatten(0, 1), seen[:, 0], order[0], subject.amax(0))
        labelled.append(Labelled(example, (start, end, target), example.time.new_ones(())))
    return labelled


def without_events(labelled: Labelled) -> Labelled:
    example = labelled.example
    return labelled._replace(example=_frames_only((example.start, example.end), example.time, example.truth))


def make_batch(rng: Rng, examples: list[Labelled]) -> Labelled:
    """Stacks examples; some batches lose their colour or their margin."""
    stacked = default_collate(examples)
    batch, layers = stacked.example, stacked.layers
    keys: tuple[KeyFrame, ...] = batch.start, batch.end
    if rng.chance(0.12):
        keys = tuple(key._replace(image=luma(key.image)) for key in keys)
        batch = batch._replace(truth=luma(batch.truth))
    if rng.chance(0.15):
        inner = window_of(batch)
        keys = tuple(
            KeyFrame(inner.crop(k.image), inner.crop(k.inward, 4), inner.crop(k.outward, 4), k.has_neighbour)
            for k in keys
        )
        whole = [LayerTruth(*(inner.crop(plane, FLOW_SCALE) for plane in each)) for each in layers[:2]]
        layers = [each.within_frame() for each in (*whole, layers[2])]
    return Labelled(batch._replace(start=keys[0], end=keys[1]), tuple(layers), stacked.has_layers)


def window_of(batch: Example) -> Window:
    height, width = batch.coverage.shape[-2:]
    margin = (batch.start.image.shape[-1] - width) // 2
    return Window(margin, margin, height, width)


def _response(batch: Example, lumas: tuple[Tensor, Tensor]) -> Response:
    """In use, equal frames take the response from other pairs of the recording. The target stands in for those."""
    start, end, truth = (halve(image) for image in (*lumas, luma(batch.truth)))
    to_end, to_target = (maps.since(batch.maps[0]).each(halve) for maps in batch.maps[1:])
    moved_to_end, moved_to_target = (
        shrink(each - start, 4).abs().mean((1, 2, 3), keepdim=True) for each in (end, truth)
    )
    returned = moved_to_end < moved_to_target / 2
    between = EventMaps(*(torch.where(returned, *planes) for planes in zip(to_target, to_end, strict=True)))
    return fit_response(start, torch.where(returned, truth, end), between, halve(batch.coverage))


def evidence_of(pair: Pair, batch: Example, response: Response | None) -> Evidence:
    window = window_of(batch)
    lumas = window.crop(pair.lumas[0][1]), window.crop(pair.lumas[1][1])
    return EventPair(lumas, batch.maps[:2], batch.coverage, response or _response(batch, lumas)).at(
        batch.maps[2], lateness(batch.time)
    )


def prepare(network: Interpolator, batch: Example, response: Response | None) -> tuple[Pair, Evidence, Window]:
    with torch.no_grad():  # the matcher learns only from true flows
        layers = network.prepare(batch.start, batch.end).layers
    pair = Pair(batch.start, batch.end)
    pair.layers = layers
    return pair, evidence_of(pair, batch, response), window_of(batch)


def predict(network: Interpolator, batch: Example, response: Response | None = None) -> Interpolation:
    pair, evidence, window = prepare(network, batch, response)
    return network(pair, batch.time, evidence, window)


def supervised_loss(network: Interpolator, labelled: Labelled) -> Tensor:
    batch, (start, end, target), known = labelled
    pair, matching = network.match(batch.start, batch.end)
    result = network(pair, batch.time, evidence_of(pair, batch, None), window_of(batch))
    weight = target.weight()
    guidance = 0.25 * torch.stack([flow_loss(flows, target.flows, weight) for flows in result.flows]).mean(0)
    loss = frame_loss(result.image, batch.truth, enlarge(weight, FLOW_SCALE).sqrt())
    if matching and result.layering:
        guidance = (
            guidance
            + 0.4 * matching_loss(matching, start, end)
            + 0.4 * layering_loss(result.layering, target, batch.time, shrink(batch.coverage, FLOW_SCALE))
        )
        loss = loss + 0.4 * _photometric_choice_loss(pair, batch, result.layering.choice) * (1 - known)
    return (loss + guidance * known).mean()


def _photometric_choice_loss(pair: Pair, batch: Example, choice: Choice) -> Tensor:
    """Footage has no true flow, so the best velocity is the one that draws the hidden frame best."""
    with torch.no_grad():
        origin, truth = window_of(batch).origin(2), halve(luma(batch.truth))
        velocities, bends = choice.candidates[:, :, :2], choice.candidates[:, :, 2:] / 2
        first, second = (
            warp_by_each(pair.balanced_lumas[side][2], bends + velocities * (side - batch.time[:, None]), 2, origin)
            for side in (0, 1)
        )
        errors = [halve((each[:, :, 0] - truth).abs()) for each in (first, second, (first + second) / 2)]
        merits = -4 * (smooth(torch.minimum(errors[0], errors[1]) + errors[2]) + 0.02).log()
    return choice_loss(choice.logits, merits, torch.ones_like(merits[:, :1]))


def score(network: Interpolator, examples: list[Labelled]) -> dict[str, Tensor]:
    """PSNR of each example without its events, and with them if it has any."""
    batches = {
        "events": [each for each in examples if each.example.coverage.any()],
        "frames only": [without_events(each) for each in examples if each.has_layers],
        "footage": [without_events(each) for each in examples if not each.has_layers],
    }
    stacked = {name: default_collate(each).example for name, each in batches.items() if each}
    return {name: psnr(predict(network, batch).image, batch.truth) for name, batch in stacked.items()}
