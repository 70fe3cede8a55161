"""What each network learns from a user's recordings, and how the held-out parts judge it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.inference.exposures import Exposures
from evinterp.inference.keys import linked_keys
from evinterp.models.blur import reblur
from evinterp.models.deblurrer import Deblurrer
from evinterp.models.exposure import Exposure
from evinterp.models.imaging import resize
from evinterp.models.interpolator import Interpolator
from evinterp.simulation.dice import Dice
from evinterp.simulation.patterns import fallen_leaves
from evinterp.simulation.scene import FootageScene
from evinterp.tensors import to_tensor
from evinterp.training import deblur_scenes
from evinterp.training.cycle import Distance, cycle_loss
from evinterp.training.loop import Scores
from evinterp.training.losses import frame_loss, psnr
from evinterp.training.material import FOOTAGE_STEPS, Material
from evinterp.training.pool import Pool
from evinterp.training.pretraining import VALIDATION_SEED, SimulatedTask
from evinterp.training.real_pairs import Part, RealExample, RealPair, crop_side, draw_place, draw_windows
from evinterp.training.slowmo_scenes import predict

SIDE = 128
CROPS = 8  # from each place read
VALIDATION_PLACES = 8
CLIP_FRAMES = 4 * FOOTAGE_STEPS + 1
OBJECTIVES = ("cycle", "anchor", "replay")
_CYCLE_WEIGHT, _REPLAY_WEIGHT = 0.3, 0.5


def _material(dice: Dice, parts: Sequence[Part], own_frames: bool) -> Material:
    """Textures for replayed scenes, which remind the network of what exact supervision taught it."""
    photos = [torch.from_numpy(fallen_leaves(dice.randrange(2**31), 256, 256)).permute(2, 0, 1) for _ in range(4)]
    for _ in range(12 * own_frames):
        part, index = draw_place(dice, parts, 1)
        image = part.images(index, index + 1)[0].expand(1, 3, -1, -1)
        scale = min(1, 720 / min(image.shape[2:]))
        photos.append(
            (resize(image, (round(image.shape[2] * scale), round(image.shape[3] * scale)))[0] * 255).byte().cpu()
        )
    return Material(photos, [])


def _spread(parts: Sequence[Part], span: int) -> Iterator[tuple[Part, int]]:
    """Evenly spaced places in each part."""
    for part in parts:
        last = len(part.recording.frames) - 1 - span
        for index in np.unique(np.linspace(0, last, max(2, VALIDATION_PLACES // len(parts))).astype(int)).tolist():
            yield part, index


def _batches(examples: list[Any]) -> Iterator[Any]:
    return (default_collate(examples[first : first + CROPS]) for first in range(0, len(examples), CROPS))


class SlowmoTuning:
    """The cycle alone is satisfied by copying a frame, so two anchors hold it to real interpolation.

    One predicts a real frame from its two neighbours; the other replays simulated scenes.
    """

    def __init__(
        self,
        training: list[Part],
        held_out: list[Part],
        dice: Dice,
        objectives: Sequence[str],
        perceptual: Distance | None,
    ) -> None:
        self.objectives, self.perceptual = objectives, perceptual
        side, judge = crop_side([*training, *held_out], SIDE), Dice(VALIDATION_SEED, dice.device)

        def crops(span: int) -> list[RealExample]:
            return RealPair(*draw_place(dice, training, span), span, dice.uniform(0.45, 0.55)).crops(dice, side, CROPS)

        self._pairs, self._triplets = (Pool(partial(crops, span), dice, 3 * CROPS, 24) for span in (1, 2))
        self._replay = SimulatedTask(
            "slowmo", _material(dice, training, own_frames=True), dice, max(side // 32 * 32, 64), 2, 10
        )
        places = list(_spread(held_out, 2))
        self._held_out = [
            crop
            for part, index in places
            for crop in RealPair(part, index, 2).crops(judge, side, max(4, 24 // len(places)))
        ]

    def loss(self, network: Interpolator) -> Tensor:
        terms = []
        if "anchor" in self.objectives:
            example, response = default_collate(self._triplets.draw(4))
            terms.append(frame_loss(predict(network, example, response).image, example.truth).mean())
        if "cycle" in self.objectives:
            terms.append(
                _CYCLE_WEIGHT
                * cycle_loss(network, default_collate(self._pairs.draw(1 if terms else 2)), self.perceptual)
            )
        if "replay" in self.objectives:
            terms.append(_REPLAY_WEIGHT * self._replay.loss(network))
        return torch.stack(terms).sum()

    def validate(self, network: Interpolator) -> Scores:
        scores = [
            psnr(predict(network, example, response).image, example.truth)
            for example, response in _batches(self._held_out)
        ]
        return {"hidden frames": float(torch.cat(scores).mean())}

    def comparison(self, network: Interpolator) -> tuple[Tensor, Tensor]:
        """Some held-out crops as the network draws them, and as they should look."""
        example, response = default_collate(self._held_out[:: len(self._held_out) // 4 or 1][:4])
        return predict(network, example, response).image, example.truth


class SharpVideoTuning:
    """The deblurrer learns from blur made by averaging the user's sharp, high-rate frames."""

    def __init__(self, training: list[Part], held_out: list[Part], dice: Dice) -> None:
        self._dice, judge = dice, Dice(VALIDATION_SEED, dice.device)
        self._pool = Pool(lambda: self._film(dice, *draw_place(dice, training, CLIP_FRAMES - 1)), dice, 8, 100)
        self._replay = SimulatedTask("deblur", _material(dice, training, own_frames=True), dice, SIDE, 1, 7)
        places = list(_spread(held_out, CLIP_FRAMES - 1))
        self._held_out = [
            self._film(judge, *place)[0] for place in places * max(1, 2 * VALIDATION_PLACES // len(places))
        ]

    @staticmethod
    def _film(dice: Dice, part: Part, first: int) -> list[deblur_scenes.Example]:
        frames, side = part.recording.frames, SIDE + deblur_scenes.SLACK + 32
        ends = [part.images(index, index + 1)[0] for index in (first + 12, first + 20)]
        (window,) = draw_windows(dice, ends[0], ends[1], min(side, *ends[0].shape[2:]), 1)
        clip = [
            window.crop(to_tensor(image, part.device))[0].expand(3, -1, -1)
            for image in frames.read(first, first + CLIP_FRAMES)
        ]
        scene = FootageScene(
            dice, (torch.stack(clip) * 255).round().byte().cpu(), SIDE + deblur_scenes.SLACK, FOOTAGE_STEPS
        )
        return deblur_scenes.film(dice, scene, SIDE)

    def loss(self, network: Deblurrer) -> Tensor:
        batch = deblur_scenes.make_batch(self._dice, self._pool.draw(3))
        return deblur_scenes.supervised_loss(network, batch) + _REPLAY_WEIGHT * self._replay.loss(network)

    def validate(self, network: Deblurrer) -> Scores:
        return {name: float(values.mean()) for name, values in deblur_scenes.score(network, self._held_out).items()}

    def comparison(self, network: Deblurrer) -> tuple[Tensor, Tensor]:
        batch = default_collate([deblur_scenes.without_events(each) for each in self._held_out[:4]])
        return network(batch.exposure, network.motion(batch.exposure)).image, batch.sharp


class ReblurTuning:
    """With no sharp truth, the deblurrer's frames, blurred again along its path, must give back its input.

    Fitting the noise would satisfy that too, so simulated scenes share in both the loss and the score.
    """

    def __init__(self, training: list[Part], held_out: list[Part], dice: Dice) -> None:
        self._side, judge = crop_side([*training, *held_out], SIDE), Dice(VALIDATION_SEED, dice.device)
        self._pool = Pool(lambda: self._crops(dice, *draw_place(dice, training, 2)), dice, 3 * CROPS, 24)
        self._replay = SimulatedTask("deblur", _material(dice, training, own_frames=False), dice, SIDE, 2, 7)
        self._replay.hold_out(_material(judge, held_out, own_frames=False), 2 * VALIDATION_PLACES, SIDE)
        self._held_out = [crop for place in _spread(held_out, 2) for crop in self._crops(judge, *place)]

    def _crops(self, dice: Dice, part: Part, first: int) -> list[Exposure]:
        frames = part.recording.frames
        assert frames.exposures_us is not None
        keys = linked_keys(enumerate(frames.read(first, first + 3), first), part.device, find_cuts=False)
        whole = Exposures(part.recording, frames.exposures_us, part.events).of(*keys)
        windows = draw_windows(dice, whole.blurry, whole.latents[:, :1], self._side, CROPS)
        crops = (whole._replace(blurry=whole.blurry.expand(1, 3, -1, -1)).crop(*window) for window in windows)
        return [Exposure(*(plane[0].clone() for plane in crop)) for crop in crops]

    @staticmethod
    def _round_trip(network: Deblurrer, batch: Exposure) -> tuple[Tensor, Tensor]:
        path = network.motion(batch).detach()
        sharp = network(batch, path).image
        return sharp, reblur(sharp, path)

    def loss(self, network: Deblurrer) -> Tensor:
        batch = default_collate(self._pool.draw(2))
        return _CYCLE_WEIGHT * frame_loss(self._round_trip(network, batch)[1], batch.blurry).mean() + self._replay.loss(
            network
        )

    def validate(self, network: Deblurrer) -> Scores:
        scores = torch.cat(
            [psnr(self._round_trip(network, batch)[1], batch.blurry) for batch in _batches(self._held_out)]
        )
        return {"re-blurred frames": float(scores.mean()), "simulated scenes": self._replay.validate(network)["events"]}

    def comparison(self, network: Deblurrer) -> tuple[Tensor, Tensor]:
        batch = default_collate(self._held_out[:4])
        return self._round_trip(network, batch)[0], batch.blurry
