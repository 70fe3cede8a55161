"""What the deblurrer learns from a user's recordings, and how the held-out parts judge it."""

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.inference.exposures import Exposures
from evinterp.inference.keys import linked_keys
from evinterp.models.blur import Blur
from evinterp.models.deblurrer import Deblurrer
from evinterp.models.exposure import Exposure
from evinterp.simulation.dice import Dice
from evinterp.simulation.scene import FootageScene
from evinterp.tensors import to_tensor
from evinterp.training import deblur_scenes
from evinterp.training.loop import Scores
from evinterp.training.losses import frame_loss, psnr
from evinterp.training.material import FOOTAGE_STEPS
from evinterp.training.pool import Pool
from evinterp.training.pretraining import VALIDATION_SEED, SimulatedTask
from evinterp.training.real_pairs import Part, crop_side, draw_place, draw_windows
from evinterp.training.tuning_data import (
    CROPS,
    CYCLE_WEIGHT,
    REPLAY_WEIGHT,
    SIDE,
    VALIDATION_PLACES,
    in_batches,
    replay_material,
    spread_places,
)

CLIP_FRAMES = 4 * FOOTAGE_STEPS + 1


class SharpVideoTuning:
    """The deblurrer learns from blur made by averaging the user's sharp, high-rate frames."""

    def __init__(self, training: list[Part], held_out: list[Part], dice: Dice) -> None:
        self._dice, judge = dice, Dice(VALIDATION_SEED, dice.device)
        self._pool = Pool(lambda: self._film(dice, *draw_place(dice, training, CLIP_FRAMES - 1)), dice, 8, 100)
        self._replay = SimulatedTask("deblur", replay_material(dice, training, own_frames=True), dice, SIDE, 1, 7)
        places = list(spread_places(held_out, CLIP_FRAMES - 1))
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
        return deblur_scenes.supervised_loss(network, batch) + REPLAY_WEIGHT * self._replay.loss(network)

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
        self._replay = SimulatedTask("deblur", replay_material(dice, training, own_frames=False), dice, SIDE, 2, 7)
        self._replay.hold_out(replay_material(judge, held_out, own_frames=False), 2 * VALIDATION_PLACES, SIDE)
        self._held_out = [crop for place in spread_places(held_out, 2) for crop in self._crops(judge, *place)]

    def _crops(self, dice: Dice, part: Part, first: int) -> list[Exposure]:
        frames = part.recording.frames
        assert frames.exposures_us is not None
        before, key, after = linked_keys(enumerate(frames.read(first, first + 3), first), part.device, find_cuts=False)
        exposures = Exposures(part.recording, frames.exposures_us, part.events)
        whole = exposures.of(before, key, after, exposures.response(before, key, after))
        windows = draw_windows(dice, whole.blurry, whole.latents[:, :1], self._side, CROPS)
        crops = (whole._replace(blurry=whole.blurry.expand(1, 3, -1, -1)).crop(*window) for window in windows)
        return [Exposure(*(plane[0].clone() for plane in crop)) for crop in crops]

    @staticmethod
    def _round_trip(network: Deblurrer, batch: Exposure) -> tuple[Tensor, Tensor]:
        path = network.motion(batch).detach()
        sharp = network(batch, path).image
        return sharp, Blur(path)(sharp)

    def loss(self, network: Deblurrer) -> Tensor:
        batch = default_collate(self._pool.draw(2))
        return CYCLE_WEIGHT * frame_loss(self._round_trip(network, batch)[1], batch.blurry).mean() + self._replay.loss(
            network
        )

    def validate(self, network: Deblurrer) -> Scores:
        scores = torch.cat(
            [psnr(self._round_trip(network, batch)[1], batch.blurry) for batch in in_batches(self._held_out)]
        )
        return {"re-blurred frames": float(scores.mean()), "simulated scenes": self._replay.validate(network)["events"]}

    def comparison(self, network: Deblurrer) -> tuple[Tensor, Tensor]:
        batch = default_collate(self._held_out[:4])
        return self._round_trip(network, batch)[0], batch.blurry
