"""Simulated examples for the shutter reader, and its loss on them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.deblurrer.shutter import (
    SHARES,
    Moving,
    ShutterFeatures,
    ShutterReader,
    likeliest_share,
    shutter_features,
)
from evinterp.ops.imaging import luma
from evinterp.simulation.filming import Phone
from evinterp.simulation.optics import defocused
from evinterp.simulation.rng import Rng
from evinterp.training.pretrain.blurry_clips import FRAMES, draw_shutters, film_clip, flow_between, layered_scene
from evinterp.training.pretrain.material import Material


class Example(NamedTuple):
    inputs: ShutterFeatures
    share: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    """One scene as it was filmed, out of focus, and with no motion blur, so that only that blur tells them apart.

    Footage is not used, since it has blur of its own.
    """
    scene = layered_scene(rng, material, size, sway_share=0.35, soft_share=0.05)
    shutters = draw_shutters(rng, rng.random() if rng.chance(0.9) else 1)
    ghosted, count = rng.chance(0.2), rng.choice([5, 7, 7])
    clip = film_clip(rng, scene, shutters, [count] * FRAMES if ghosted else [3, 5, 5, 5, 3], ghosted)
    forward = [*(flow_between(rng, scene, clip, index, index + 1, True) for index in range(FRAMES - 1)), None]
    backward = [None, *(flow_between(rng, scene, clip, index + 1, index, True) for index in range(FRAMES - 1))]
    frames = [Moving.of(image, flows) for image, *flows in zip(clip.frames, backward, forward, strict=True)]

    def example(trio: list[Moving], share: float) -> Example:
        before, frame, after = trio
        ends = (None, frame._replace(backward=None), after), (before, frame._replace(forward=None), None)
        inputs = shutter_features(*rng.choice(ends)) if rng.chance(0.12) else shutter_features(before, frame, after)
        return Example(inputs, frame.image.new_tensor(share))

    def refilmed(exposed: Tensor, share: float, soft: bool) -> Example:
        images = luma(Phone.draw(rng).develop(rng, defocused(rng, [exposed])[0] if soft else exposed)).split(1)
        return example([frame._replace(image=image) for frame, image in zip(frames[1:-1], images, strict=True)], share)

    sharp = torch.stack([take.instants[len(take.instants) // 2].clamp(max=1) for take in clip.takes[1:-1]])
    return [
        *(example(frames[index - 1 : index + 2], shutters[index]) for index in (2, rng.choice([1, 3]))),
        refilmed(clip.exposed[1:-1], shutters[2], soft=rng.chance(0.7)),
        refilmed(sharp, 0, soft=rng.chance(0.75)),
    ]


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    """Some patches are left out each time, so that no scene is learned by heart."""
    batch = default_collate(examples)
    moving = batch.inputs.moving & (rng.uniforms(*batch.inputs.moving.shape) < 0.85)
    return batch._replace(inputs=batch.inputs._replace(moving=moving))


def supervised_loss(network: ShutterReader, batch: Example) -> Tensor:
    wanted = (-(((SHARES.to(batch.share) - batch.share[:, None]) / 0.05) ** 2)).softmax(1)
    return -(wanted * network(batch.inputs)).sum(1).mean()


def score(network: ShutterReader, examples: list[Example]) -> dict[str, Tensor]:
    """The error in decibels below a whole period, so that higher is better here too."""
    batch = default_collate(examples)
    return {"shutter": -20 * ((likeliest_share(network(batch.inputs)) - batch.share).abs() + 0.1).log10()}
