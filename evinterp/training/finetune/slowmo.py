"""What the interpolator learns from a user's recordings, and how the held-out parts score it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.interpolator.adapter import AdapterFeatures, adapter_features
from evinterp.models.interpolator.network import Interpolator
from evinterp.ops.imaging import shrink
from evinterp.recording.recording import Recording
from evinterp.simulation.rng import Rng
from evinterp.training.examples import predict
from evinterp.training.finetune.cycle import Distance, cycle_loss
from evinterp.training.finetune.data import (
    CROPS,
    CYCLE_WEIGHT,
    REPLAY_WEIGHT,
    SIDE,
    VALIDATION_PLACES,
    in_batches,
    replay_material,
    spread_places,
)
from evinterp.training.finetune.real_pairs import Part, RealExample, RealPair, crop_side, draw_place
from evinterp.training.loop import Scores
from evinterp.training.losses import frame_loss, psnr, squared_error
from evinterp.training.pool import Pool
from evinterp.training.pretrain.task import VALIDATION_SEED, SimulatedTask

OBJECTIVES = ("cycle", "anchor", "replay", "adapter")
ADAPTER_WIDTH, ADAPTER_BLOCKS = 24, 1
_ADAPTER_STEPS = 24  # for each step of the whole network, which costs about as much as all of them
_PATCH, _PLACES, _PATCHES_PER_PLACE = 32, 6, 4
_DROPOUT = 0.15  # a few frames are soon learned by heart


def with_adapter(network: Interpolator, recordings: Sequence[Recording]) -> Interpolator:
    """The same network, with an idle adapter for these recordings unless it has one."""
    if network.adapter:
        return network
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        grown = Interpolator(replace(network.config, adapter_width=ADAPTER_WIDTH, adapter_blocks=ADAPTER_BLOCKS))
    grown.load_state_dict(network.state_dict(), strict=False)
    assert grown.adapter
    grown.adapter.period_us.fill_(float(np.median([recording.timeline.period_us for recording in recordings])))
    return grown.to(next(network.parameters()).device)


def _adapter_features(network: Interpolator, batch: RealExample) -> AdapterFeatures:
    pair, _, evidence, drawn = predict(network, batch.example)
    return adapter_features(pair, batch.example.window, evidence, drawn.image, drawn.warped, batch.counts)


def _drawn(network: Interpolator, batch: RealExample) -> Tensor:
    inputs = _adapter_features(network, batch)
    return network.adapter(inputs) if network.adapter else inputs.image


class SlowmoTuning:
    """The cycle alone is satisfied by copying a frame, so two anchors hold it to real interpolation.

    One predicts a real frame from its two neighbours; the other replays simulated scenes. The adapter
    learns from what the network lately drew for such frames, which makes its steps far cheaper.
    """

    def __init__(
        self,
        network: Interpolator,
        training: list[Part],
        held_out: list[Part],
        rng: Rng,
        objectives: Sequence[str],
        perceptual: Distance | None,
    ) -> None:
        self.objectives, self.perceptual, self._rng, self._steps = objectives, perceptual, rng, count()
        side, validation_rng = crop_side([*training, *held_out], SIDE), Rng(VALIDATION_SEED, rng.device)
        period_us = float(network.adapter.period_us) if network.adapter else 1

        def crops(span: int) -> list[RealExample]:
            pair = RealPair(*draw_place(rng, training, span), span, period_us, rng.uniform(0.1, 0.9))
            return pair.crops(rng, side, CROPS)

        self._pairs, self._triplets = (Pool(partial(crops, span), rng, 3 * CROPS, 24) for span in (1, 2))
        self._patches = Pool(lambda: self._cut(network, default_collate(crops(2))), rng, 50 * _PLACES, 24)
        material = replay_material(rng, training, own_frames=True)
        self._replay = SimulatedTask("slowmo", material, rng, max(side // 32 * 32, 64), 2, 10)
        if not any(part.events for part in held_out):  # hidden frames alone would reward a softer picture
            self._replay.hold_out(replay_material(validation_rng, held_out, True), 2 * VALIDATION_PLACES, SIDE)
        places = list(spread_places(held_out, 2))
        self._held_out = [
            crop
            for part, index in places
            for crop in RealPair(part, index, 2, period_us).crops(validation_rng, side, max(4, 24 // len(places)))
        ]

    def _cut(self, network: Interpolator, batch: RealExample) -> list[list[tuple[AdapterFeatures, Tensor]]]:
        """Sets of small views of what the network draws, and their truths; more of them where it errs."""
        inputs, truth = _adapter_features(network, batch), batch.example.truth
        side, (_, _, height, width) = min(_PATCH, truth.shape[2]), truth.shape
        errors = shrink((inputs.image - truth).square().mean(1, keepdim=True), 16).nan_to_num().sqrt() + 1e-3
        cells = list(np.ndindex(*errors[:, 0].shape))
        patches = []
        for row, *cell in self._rng.choices(cells, errors.flatten().tolist(), k=64 * _PATCHES_PER_PLACE):
            top, left = (
                min(max(16 * at + self._rng.randrange(16) - side // 2, 0), extent - side)
                for at, extent in zip(cell, (height, width), strict=True)
            )
            *planes, wanted = (plane[row, :, top : top + side, left : left + side] for plane in (*inputs, truth))
            patches.append((AdapterFeatures(*planes), wanted))
        return [patches[first::64] for first in range(64)]

    def loss(self, network: Interpolator) -> Tensor:
        terms = [self._adapter_loss(network)] if "adapter" in self.objectives else []
        if terms and next(self._steps) % _ADAPTER_STEPS:
            return terms[0]
        if "anchor" in self.objectives:
            example = default_collate(self._triplets.draw(4)).example
            terms.append(frame_loss(predict(network, example).result.image, example.truth).mean())
        if "cycle" in self.objectives:
            batch = default_collate(self._pairs.draw(1 if "anchor" in self.objectives else 3))
            terms.append(CYCLE_WEIGHT * cycle_loss(network, batch.example, self.perceptual))
        if "replay" in self.objectives:
            terms.append(REPLAY_WEIGHT * self._replay.loss(network))
        return torch.stack(terms).sum()

    def _adapter_loss(self, network: Interpolator) -> Tensor:
        assert network.adapter
        inputs, truth = default_collate([patch for patches in self._patches.draw(_PLACES) for patch in patches])
        kept = self._rng.uniforms(*inputs.features.shape[:2], 1, 1) > _DROPOUT
        image = network.adapter(inputs._replace(features=inputs.features.mul_(kept / (1 - _DROPOUT))))
        image = torch.where(truth < 1, image, image.clamp(max=1))  # brighter than white is still white
        return 0.4 * (squared_error(image, truth) + 3e-4).log().mean()

    def validate(self, network: Interpolator) -> Scores:
        scores = [psnr(_drawn(network, batch), batch.example.truth) for batch in in_batches(self._held_out)]
        generated = self._replay.validate(network).get("frames only")
        return {"hidden frames": float(torch.cat(scores).mean())} | (
            {"generated scenes": generated} if generated else {}
        )

    def comparison(self, network: Interpolator) -> tuple[Tensor, Tensor]:
        """Some held-out crops as the network draws them, and as they should look."""
        batch = default_collate(self._held_out[:: len(self._held_out) // 4 or 1][:4])
        return _drawn(network, batch), batch.example.truth
