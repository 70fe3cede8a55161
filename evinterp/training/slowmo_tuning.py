"""What the interpolator learns from a user's recordings, and how the held-out parts judge it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.adapter import AdapterClues, adapter_clues
from evinterp.models.imaging import shrink
from evinterp.models.interpolator import Interpolator
from evinterp.recording import Recording
from evinterp.simulation.dice import Dice
from evinterp.training.cycle import Distance, cycle_loss
from evinterp.training.loop import Scores
from evinterp.training.losses import frame_loss, psnr, squared_error
from evinterp.training.pool import Pool
from evinterp.training.pretraining import VALIDATION_SEED, SimulatedTask
from evinterp.training.real_pairs import Part, RealExample, RealPair, crop_side, draw_place
from evinterp.training.slowmo_scenes import predict, prepare
from evinterp.training.tuning_data import (
    CROPS,
    CYCLE_WEIGHT,
    REPLAY_WEIGHT,
    SIDE,
    in_batches,
    replay_material,
    spread_places,
)

OBJECTIVES = ("cycle", "anchor", "replay", "adapter")
ADAPTER_PAIRS = 2
_ADAPTER_STEPS = 24  # for each step of the whole network, which costs about as much as all of them
_PATCH, _PLACES, _PATCHES_PER_PLACE = 32, 6, 4
_DROPOUT = 0.15  # a few frames are soon learned by heart


def with_adapter(network: Interpolator, recordings: Sequence[Recording]) -> Interpolator:
    """The same network, with an idle adapter for these recordings unless it has one."""
    if network.adapter:
        return network
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        grown = Interpolator(replace(network.config, adapter_pairs=ADAPTER_PAIRS))
    grown.load_state_dict(network.state_dict(), strict=False)
    assert grown.adapter
    grown.adapter.period_us.fill_(float(np.median([recording.timeline.period_us for recording in recordings])))
    return grown.to(next(network.parameters()).device)


def _clues(network: Interpolator, batch: RealExample) -> AdapterClues:
    pair, evidence, window = prepare(batch.example, batch.response)
    image, _, warped = network(pair, batch.example.time, evidence, window)
    return adapter_clues(pair, window, evidence, image, warped, batch.counts)


def _drawn(network: Interpolator, batch: RealExample) -> Tensor:
    clues = _clues(network, batch)
    return network.adapter(clues) if network.adapter else clues.image


class SlowmoTuning:
    """The cycle alone is satisfied by copying a frame, so two anchors hold it to real interpolation.

    One predicts a real frame from its two neighbours; the other replays simulated scenes. The adapter
    learns from what the network lately drew for such frames, which makes its steps far cheaper.
    """

    def __init__(
        self,
        network: Any,
        training: list[Part],
        held_out: list[Part],
        dice: Dice,
        objectives: Sequence[str],
        perceptual: Distance | None,
    ) -> None:
        self.objectives, self.perceptual, self._dice, self._steps = objectives, perceptual, dice, count()
        side, judge = crop_side([*training, *held_out], SIDE), Dice(VALIDATION_SEED, dice.device)
        period_us = float(network.adapter.period_us) if network.adapter else 1

        def crops(span: int) -> list[RealExample]:
            pair = RealPair(*draw_place(dice, training, span), span, period_us, dice.uniform(0.45, 0.55))
            return pair.crops(dice, side, CROPS)

        self._pairs, self._triplets = (Pool(partial(crops, span), dice, 3 * CROPS, 24) for span in (1, 2))
        self._patches = Pool(lambda: self._cut(network, default_collate(crops(2))), dice, 50 * _PLACES, 24)
        material = replay_material(dice, training, own_frames=True)
        self._replay = SimulatedTask("slowmo", material, dice, max(side // 32 * 32, 64), 2, 10)
        places = list(spread_places(held_out, 2))
        self._held_out = [
            crop
            for part, index in places
            for crop in RealPair(part, index, 2, period_us).crops(judge, side, max(4, 24 // len(places)))
        ]

    def _cut(self, network: Interpolator, batch: RealExample) -> list[list[tuple[AdapterClues, Tensor]]]:
        """Sets of small views of what the network draws, and their truths; more of them where it errs."""
        clues, truth = _clues(network, batch), batch.example.truth
        side, (_, _, height, width) = min(_PATCH, truth.shape[2]), truth.shape
        errors = shrink((clues.image - truth).square().mean(1, keepdim=True), 16).nan_to_num().sqrt() + 1e-3
        cells = list(np.ndindex(*errors[:, 0].shape))
        patches = []
        for row, *cell in self._dice.choices(cells, errors.flatten().tolist(), k=64 * _PATCHES_PER_PLACE):
            top, left = (
                min(max(16 * at + self._dice.randrange(16) - side // 2, 0), extent - side)
                for at, extent in zip(cell, (height, width), strict=True)
            )
            *planes, wanted = (plane[row, :, top : top + side, left : left + side] for plane in (*clues, truth))
            patches.append((AdapterClues(*planes), wanted))
        return [patches[first::64] for first in range(64)]

    def loss(self, network: Interpolator) -> Tensor:
        terms = [self._adapter_loss(network)] if "adapter" in self.objectives else []
        if terms and next(self._steps) % _ADAPTER_STEPS:
            return terms[0]
        if "anchor" in self.objectives:
            example, response, _ = default_collate(self._triplets.draw(4))
            terms.append(frame_loss(predict(network, example, response).image, example.truth).mean())
        if "cycle" in self.objectives:
            batch = default_collate(self._pairs.draw(1 if "anchor" in self.objectives else 2))
            terms.append(CYCLE_WEIGHT * cycle_loss(network, batch, self.perceptual))
        if "replay" in self.objectives:
            terms.append(REPLAY_WEIGHT * self._replay.loss(network))
        return torch.stack(terms).sum()

    def _adapter_loss(self, network: Interpolator) -> Tensor:
        assert network.adapter
        clues, truth = default_collate([patch for patches in self._patches.draw(_PLACES) for patch in patches])
        kept = self._dice.uniforms(*clues.features.shape[:2], 1, 1) > _DROPOUT
        image = network.adapter(clues._replace(features=clues.features.mul_(kept / (1 - _DROPOUT))))
        image = torch.where(truth < 1, image, image.clamp(max=1))  # brighter than white is still white
        return 0.4 * (squared_error(image, truth) + 3e-4).log().mean()

    def validate(self, network: Interpolator) -> Scores:
        scores = [psnr(_drawn(network, batch), batch.example.truth) for batch in in_batches(self._held_out)]
        return {"hidden frames": float(torch.cat(scores).mean())}

    def comparison(self, network: Interpolator) -> tuple[Tensor, Tensor]:
        """Some held-out crops as the network draws them, and as they should look."""
        batch = default_collate(self._held_out[:: len(self._held_out) // 4 or 1][:4])
        return _drawn(network, batch), batch.example.truth
