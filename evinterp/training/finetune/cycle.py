"""TimeReplayer's objective, which needs no frame from between the two inputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import KeyFrame
from evinterp.ops.matching import dense_flow
from evinterp.training.examples import Example, predict
from evinterp.training.finetune.real_pairs import RealExample
from evinterp.training.losses import frame_loss

WARPING, SMOOTHNESS, PERCEPTUAL = 0.15, 0.05, 0.1

Distance = Callable[[Tensor, Tensor], Tensor]


def _linked(own: Tensor, other: Tensor) -> KeyFrame:
    flows = torch.cat([dense_flow(a, b) for a, b in zip(own.split(1), other.split(1), strict=True)])
    return KeyFrame(own, flows, torch.zeros_like(flows), own.new_zeros(len(own), 1, 1, 1))


def _roughness(flows: Tensor) -> Tensor:
    return (flows.diff(dim=2).abs() + 1).log().mean() + (flows.diff(dim=3).abs() + 1).log().mean()


def cycle_loss(network: Interpolator, batch: RealExample, perceptual: Distance | None = None) -> Tensor:
    """Draws the moment between two frames, then rebuilds each frame from that drawing and the other frame."""
    example = batch.example
    result, window = predict(network, example).result, example.window
    first, second = window.crop(example.start.image), window.crop(example.end.image)
    middle, time, (at_first, at_second, at_middle) = (
        result.image.clamp(0, 1),
        example.time,
        (*example.events.maps, example.maps),
    )
    if not middle.isfinite().all():
        return middle.sum()
    legs = [
        (first, middle, (at_first, at_middle, at_second), 1 / time, second),
        (middle, second, (at_middle, at_second, at_first), -time / (1 - time), first),
    ]
    loss = SMOOTHNESS * _roughness(result.flows[-1])
    for start, end, maps, target_time, truth in legs:
        events = example.events._replace(maps=maps[:2])
        leg = Example(_linked(start, end), _linked(end, start), events, maps[2], target_time, truth)
        rebuilt = predict(network, leg).result
        warping = torch.stack([frame_loss(image, truth) for image in rebuilt.warped]).mean()
        loss = (
            loss
            + (frame_loss(rebuilt.image, truth).mean() + WARPING * warping + SMOOTHNESS * _roughness(rebuilt.flows[-1]))
            / 2
        )
        if perceptual:
            loss = loss + PERCEPTUAL * (perceptual(rebuilt.image, truth) + 1e-3).log() / 2
    return loss
