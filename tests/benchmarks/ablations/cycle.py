"""The interpolator after training on the cycle alone, with each of its terms left out. Scores are of hidden frames."""

import copy
from contextlib import nullcontext
from unittest.mock import patch

import torch

from evinterp.api.simulate import START_US, watch
from evinterp.api.train import RATE
from evinterp.events.writers import Shot, write_recording
from evinterp.models.checkpoints import find_weights, load_network
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from evinterp.training.finetune import cycle
from evinterp.training.finetune.perceptual import Perceptual
from evinterp.training.finetune.slowmo import SlowmoTuning
from evinterp.training.loop import Plan, RunFiles, Trainer
from tests.benchmarks.ablations.shared import CPU, changed, hidden_frames, mean_psnr
from tests.rigs import World


def forwards(backwards, example):
    """The reversed example's maps keep their polarity and their order."""
    events = backwards.events._replace(maps=example.events.maps[::-1], response=example.events.response)
    return backwards._replace(events=events, maps=example.maps)


SWITCHES = {
    "with every term": nullcontext(),
    "without reversed events": changed(cycle, "played_backwards", forwards),
    "without the rebuilding term": patch.object(cycle, "REBUILDING", 0),
    "without the warping term": patch.object(cycle, "WARPING", 0),
    "without the smoothness term": patch.object(cycle, "SMOOTHNESS", 0),
}


def noisy_recording(path, skip):
    """From a sensor with far more background noise than any in pretraining."""
    world, steps = World(5, (96, 96), speed=3), 2 * (skip + 1)
    shots = (Shot(START_US + step * 40_000 // steps, 100, world.at(step / steps)) for step in range(13 * steps + 1))
    write_recording(path, world.size, watch(shots, SensorSettings(0.1, noise_rate=60), Rng(0, CPU), keep_every=2))
    return path


def trained(network, part, steps, perceptual, scratch):
    """The last weights, and not the best, so that a term's harm shows too."""
    trainer = Trainer("slowmo", copy.deepcopy(network), RunFiles.checked(scratch / "a", [], True, False), [], False)
    with torch.no_grad():
        task = SlowmoTuning(trainer.network, [part], [part], trainer.rng(0), ["cycle"], perceptual)
    with patch.object(task, "validate", lambda _: {"unused": 0}):
        trainer.run(task, Plan(RATE, steps=steps, validations=1))
    return trainer.average


def ablations(options, scratch):
    network = load_network(find_weights("slowmo", options.weights), CPU)
    paths = [noisy_recording(scratch / "generated.h5", options.skip), *options.recordings]
    sets = {path.stem: hidden_frames(path, options.skip) for path in paths}

    def scores(perceptual=None):
        return {
            key: mean_psnr(trained(network, part, options.steps, perceptual, scratch), batches)
            for key, (part, batches) in sets.items()
        }

    yield "untrained", {key: mean_psnr(network, batches) for key, (_, batches) in sets.items()}
    for name, switch in SWITCHES.items():
        with switch:
            found = scores()
        yield name, found
    if options.perceptual:
        yield "with the perceptual term too", scores(Perceptual.download(CPU))
