"""What the deblurrer learns from a user's recordings, and how the held-out parts score it."""

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.inference.exposures import Exposures
from evinterp.inference.match import match
from evinterp.inference.pixels import decode
from evinterp.inference.runtime import Runtime
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.ops.blur import Blur
from evinterp.recording.tensors import to_tensor
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene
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
from evinterp.training.finetune.real_pairs import Part, crop_side, draw_place, draw_windows
from evinterp.training.loop import Scores
from evinterp.training.losses import frame_loss, psnr
from evinterp.training.pool import Pool
from evinterp.training.pretrain import deblur_scenes
from evinterp.training.pretrain.deblur_examples import Example, film
from evinterp.training.pretrain.material import FOOTAGE_STEPS
from evinterp.training.pretrain.task import VALIDATION_SEED, SimulatedTask

CLIP_FRAMES = 4 * FOOTAGE_STEPS + 1


class SharpVideoTuning:
    """The deblurrer learns from blur made by averaging the user's sharp, high-rate frames."""

    def __init__(self, training: list[Part], held_out: list[Part], rng: Rng) -> None:
        self._rng, validation_rng = rng, Rng(VALIDATION_SEED, rng.device)
        self._pool = Pool(lambda: self._film(rng, *draw_place(rng, training, CLIP_FRAMES - 1)), rng, 8, 100)
        self._replay = SimulatedTask("deblur", replay_material(rng, training, own_frames=True), rng, SIDE, 1, 7)
        places = list(spread_places(held_out, CLIP_FRAMES - 1))
        self._held_out = [
            self._film(validation_rng, *place)[0] for place in places * max(1, 2 * VALIDATION_PLACES // len(places))
        ]

    @staticmethod
    def _film(rng: Rng, part: Part, first: int) -> list[Example]:
        frames, side = part.recording.frames, SIDE + 32
        ends = [part.images(index, index + 1)[0] for index in (first + 12, first + 20)]
        (window,) = draw_windows(rng, ends[0], ends[1], min(side, *ends[0].shape[2:]), 1)
        clip = [
            window.crop(to_tensor(image, part.device))[0].expand(3, -1, -1)
            for image in frames.read(first, first + CLIP_FRAMES)
        ]
        scene = FootageScene(rng, (torch.stack(clip) * 255).round().byte().cpu(), SIDE, FOOTAGE_STEPS)
        return film(rng, scene)

    def loss(self, network: Deblurrer) -> Tensor:
        batch = deblur_scenes.make_batch(self._rng, self._pool.draw(3))
        return deblur_scenes.supervised_loss(network, batch) + REPLAY_WEIGHT * self._replay.loss(network)

    def validate(self, network: Deblurrer) -> Scores:
        return {name: float(values.mean()) for name, values in deblur_scenes.score(network, self._held_out).items()}

    def comparison(self, network: Deblurrer) -> tuple[Tensor, Tensor]:
        batch = deblur_scenes.without_events(default_collate(self._held_out[:4]))
        return network(batch.exposure, network.motion(batch.exposure)).image, batch.sharp


class ReblurTuning:
    """With no sharp truth, the deblurrer's frames, blurred again along its trajectory, must give back its input.

    Fitting the noise would satisfy that too, so simulated scenes share in both the loss and the score.
    """

    def __init__(self, training: list[Part], held_out: list[Part], rng: Rng) -> None:
        self._side, validation_rng = crop_side([*training, *held_out], SIDE), Rng(VALIDATION_SEED, rng.device)
        self._pool = Pool(lambda: self._crops(rng, *draw_place(rng, training, 2)), rng, 3 * CROPS, 24)
        self._replay = SimulatedTask("deblur", replay_material(rng, training, own_frames=False), rng, SIDE, 2, 7)
        self._replay.hold_out(replay_material(validation_rng, held_out, own_frames=False), 2 * VALIDATION_PLACES, SIDE)
        self._held_out = [crop for place in spread_places(held_out, 2) for crop in self._crops(validation_rng, *place)]

    def _crops(self, rng: Rng, part: Part, first: int) -> list[Exposure]:
        frames = part.recording.frames
        assert frames.exposures_us is not None
        runtime, wanted = Runtime(part.device), range(first + 1, first + 2)
        exposures = Exposures(part.recording, frames.exposures_us, part.events)
        (around,) = exposures.neighbourhoods(match(decode(frames, wanted, runtime, 2), runtime), wanted, runtime)
        whole = exposures.of(around)
        windows = draw_windows(rng, whole.blurry, whole.latents[:, :1], self._side, CROPS)
        crops = (whole._replace(blurry=whole.blurry.expand(1, 3, -1, -1)).crop(*window) for window in windows)
        return [Exposure(*(plane[0].clone() for plane in crop)) for crop in crops]

    @staticmethod
    def _round_trip(network: Deblurrer, batch: Exposure) -> tuple[Tensor, Tensor]:
        result = network(batch, network.motion(batch))
        return result.image, Blur(result.trajectory.detach())(result.image)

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
