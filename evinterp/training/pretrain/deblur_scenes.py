"""Simulated examples for the deblurrer, and its supervised loss on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.deblurrer.exposure import PHASES, Exposure, double_integral, frames_only
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.ops.blur import KNOTS, even_phases
from evinterp.ops.event_maps import CONTEXT, event_maps
from evinterp.ops.imaging import halve, luma, shrink
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.response import fit_response
from evinterp.simulation.camera import Camera
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import Scene
from evinterp.training.losses import flow_loss, frame_loss, psnr
from evinterp.training.pretrain.material import Material

SLACK = 32  # scenes are this much larger than an example, for better flow and a choice of crops
CROPS_PER_SCENE = 4
BORDER = 6  # blur near the edge comes from outside the picture, and is not scored
MIDDLE = 0.5  # a scene's time at mid-exposure


class Example(NamedTuple):
    exposure: Exposure
    sharp: Tensor  # at mid-exposure
    phase: Tensor
    latent: Tensor  # at `phase`
    trajectory: Tensor
    has_trajectory: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    return film(rng, material.scene(rng, size + SLACK, footage_share=0.15, speeds=(4, 40), shimmer=0.35), size)


def film(rng: Rng, scene: Scene, size: int) -> list[Example]:
    """Blurs a scene of `size + SLACK` pixels with a random camera, and crops it in several ways."""
    shutter = 1.0 if rng.chance(0.3) else rng.uniform(0.3, 1) if rng.chance(0.9) else rng.uniform(0, 0.3)
    camera, count = Camera.draw(rng), rng.choice([7, 11, 15, 15, 19])
    phases = even_phases(count, rng.device)
    margins = torch.cat([phases[:1] - CONTEXT, phases, phases[-1:] + CONTEXT])
    instants = scene.render(MIDDLE + margins * shutter)
    around = [camera.expose(scene.render(MIDDLE + side + even_phases(7, rng.device) * shutter)) for side in (-1, 1)]
    blurry, *neighbours = camera.develop(rng, torch.stack([camera.expose(instants[1:-1]), *around])).split(1)
    missing = rng.choice([0, 1]) if rng.chance(0.25) else None
    sides = [None if side == missing else (image, dense_flow(blurry, image)) for side, image in enumerate(neighbours)]
    believed = min(shutter * (1 + rng.gauss(0, 0.07) * rng.chance(0.6)), 1)
    exposure = _add_events(rng, frames_only(blurry, sides, believed), instants, margins.tolist())
    motion = scene.motion(phases.new_full((len(KNOTS),), MIDDLE), MIDDLE + phases.new_tensor(KNOTS) * shutter)
    flows = motion.flows if motion else None
    trajectory = torch.zeros_like(exposure.event_trajectory[0]) if flows is None else flows.flatten(0, 1)
    examples = []
    for _ in range(CROPS_PER_SCENE):
        top, left = (FLOW_SCALE * rng.randint(0, SLACK // FLOW_SCALE) for _ in range(2))
        other = rng.choice([index for index in range(count) if index != count // 2])
        sharp, latent = instants[[1 + count // 2, 1 + other], :, top : top + size, left : left + size].clamp(max=1)
        cropped = Exposure(*(plane[0] for plane in exposure.crop(top, left, size, size)))
        part = trajectory[:, top // FLOW_SCALE :, left // FLOW_SCALE :][:, : size // FLOW_SCALE, : size // FLOW_SCALE]
        examples.append(
            Example(cropped, sharp, phases[other].view(1, 1, 1), latent, part, trajectory.new_tensor(flows is not None))
        )
    return examples


def _add_events(rng: Rng, exposure: Exposure, instants: Tensor, times: list[float]) -> Exposure:
    events, view = observe(rng, instants, times, one_sensor=0.7)
    maps = event_maps([events], PHASES, view)
    # In use, the response is fitted to neighbouring exposures; this spares simulating their events.
    start, end = (halve(luma(instants[index, None]).clamp(max=1)) for index in (1, -2))
    response = fit_response(start, end, maps.rows(-1, None).since(maps.rows(0, 1)).each(halve), halve(view.coverage))
    response = response._replace(threshold=response.threshold * rng.gauss(1, 0.03))
    return exposure.with_events(
        double_integral(luma(exposure.blurry), response.change(maps).transpose(0, 1), response),
        maps.timing()[PHASES.index(0), None],
        view.coverage,
        response.threshold,
    )


def without_events(example: Example) -> Example:
    return example._replace(exposure=example.exposure.without_events())


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    batch = default_collate(examples if rng.chance(0.55) else [without_events(each) for each in examples])
    if rng.chance(0.12):
        grey = batch.exposure._replace(blurry=luma(batch.exposure.blurry))
        batch = batch._replace(exposure=grey, sharp=luma(batch.sharp), latent=luma(batch.latent))
    return batch


def _inner(image: Tensor, scale: int = 1) -> Tensor:
    return image[..., BORDER // scale : -BORDER // scale, BORDER // scale : -BORDER // scale]


def supervised_loss(network: Deblurrer, batch: Example) -> Tensor:
    trajectory = network.motion(batch.exposure)
    result = network(batch.exposure, trajectory)
    latent = network.latent(batch.exposure, trajectory.detach(), result.image.detach(), batch.phase)
    loss = frame_loss(_inner(result.image), _inner(batch.sharp)) + 0.3 * frame_loss(
        _inner(latent), _inner(batch.latent)
    )
    for stage in result.stages[:-1]:
        scale = batch.sharp.shape[-1] // stage.shape[-1]
        loss = loss + 0.3 * frame_loss(_inner(stage, scale), _inner(shrink(luma(batch.sharp), scale), scale))
    return (loss + flow_loss(trajectory.flatten(1, 2), batch.trajectory) * batch.has_trajectory).mean()


def score(network: Deblurrer, examples: list[Example]) -> dict[str, Tensor]:
    """PSNR of each sharp middle frame, with and without its events."""
    scores = {}
    for name, each in ("events", examples), ("frames only", [without_events(example) for example in examples]):
        batch = default_collate(each)
        scores[name] = psnr(_inner(network(batch.exposure, network.motion(batch.exposure)).image), _inner(batch.sharp))
    return scores
