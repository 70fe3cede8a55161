"""Simulated examples for the shutter reader, and its loss on them."""

from typing import NamedTuple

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
from evinterp.simulation.rng import Rng
from evinterp.training.pretrain.blurry_clips import FRAMES, draw_shutters, film_clip, flow_between, layered_scene
from evinterp.training.pretrain.material import Material


class Example(NamedTuple):
    inputs: ShutterFeatures
    share: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    """One for each of three frames. Footage is not used, since it has blur of its own."""
    scene = layered_scene(rng, material, size, sway_share=0.3, soft_share=0.25)
    shutters = draw_shutters(rng, rng.uniform(0, 1) if rng.chance(0.65) else rng.choice([0, 0, 0, 0.5, 1, 1]))
    ghosted, count = rng.chance(0.2), rng.choice([5, 7, 7])
    clip = film_clip(rng, scene, shutters, [count] * FRAMES if ghosted else [5] * FRAMES, ghosted)
    forward = [*(flow_between(rng, scene, clip, index, index + 1, True) for index in range(FRAMES - 1)), None]
    backward = [None, *(flow_between(rng, scene, clip, index + 1, index, True) for index in range(FRAMES - 1))]
    frames: list[Moving] = [Moving(*each) for each in zip(clip.frames, backward, forward, strict=True)]

    def example(index: int) -> Example:
        before, frame, after = frames[index - 1 : index + 2]
        if rng.chance(0.15):  # the first or the last of a shot
            trio = (None, frame._replace(backward=None), after), (before, frame._replace(forward=None), None)
            return Example(shutter_features(*rng.choice(trio)), frame.image.new_tensor(shutters[index]))
        return Example(shutter_features(before, frame, after), frame.image.new_tensor(shutters[index]))

    return [example(index) for index in range(1, FRAMES - 1)]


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
