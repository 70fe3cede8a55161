"""Simulated examples for the shutter reader, and its loss on them."""

from itertools import pairwise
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
from evinterp.ops.blur import even_phases
from evinterp.ops.matching import dense_flow
from evinterp.simulation.camera import Camera
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import LayeredScene
from evinterp.training.pretrain.material import Material

FRAMES = 5


class Example(NamedTuple):
    inputs: ShutterFeatures
    share: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    """Footage is not used, since it has blur of its own."""
    scene, camera = LayeredScene(rng, material.photos, size, (4, 36)), Camera.draw(rng)
    share = rng.uniform(0, 1) if rng.chance(0.6) else rng.choice([0, 0, 0.5, 1, 1])
    phases = even_phases(1 + round(share * rng.choice([6, 6, 10, 14])), rng.device) * share
    exposed = torch.stack([camera.expose(scene.render(index - 1.5 + phases)) for index in range(FRAMES)])
    images = camera.develop(rng, exposed).split(1)
    forward = [*(dense_flow(a, b) for a, b in pairwise(images)), None]
    backward = [None, *(dense_flow(b, a) for a, b in pairwise(images))]
    frames = [Moving(*each) for each in zip(images, backward, forward, strict=True)]
    inputs = [shutter_features(*frames[first : first + 3]) for first in range(FRAMES - 2)]
    return [Example(ShutterFeatures.join(inputs), exposed.new_tensor(share))]


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    """Some patches are left out each time, so that no scene is learned by heart."""
    batch = default_collate(examples)
    moving = batch.inputs.moving & (rng.uniforms(*batch.inputs.moving.shape) < 0.7)
    return batch._replace(inputs=batch.inputs._replace(moving=moving))


def supervised_loss(network: ShutterReader, batch: Example) -> Tensor:
    wanted = (-(((SHARES.to(batch.share) - batch.share[:, None]) / 0.05) ** 2)).softmax(1)
    return -(wanted * network(batch.inputs)).sum(1).mean()


def score(network: ShutterReader, examples: list[Example]) -> dict[str, Tensor]:
    """The error in decibels below a whole period, so that higher is better here too."""
    batch = default_collate(examples)
    return {"shutter": -20 * ((likeliest_share(network(batch.inputs)) - batch.share).abs() + 0.1).log10()}
