"""`deblur` at 8x with each part switched off, scored as `evinterp eval --model deblur` does."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import torch

import evinterp
from evinterp.inference import exposures
from evinterp.inference.instants import Instants
from evinterp.models.deblurrer import motion
from evinterp.models.deblurrer.coarse import CoarseStep
from evinterp.models.deblurrer.mixer import Mixer
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.ops.motion_fields import affine_part
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests.benchmarks.ablations.shared import changed
from tests.rigs import World


def only_global(trajectory, *_):
    return affine_part(trajectory, torch.ones_like(trajectory[:, 0, :1]))


@contextmanager
def without_local_motion():
    """Both as it is decoded, and as each coarse step corrects it."""
    corrected = changed(
        CoarseStep, "forward", lambda found, *_: found._replace(trajectory=only_global(found.trajectory))
    )
    with changed(motion.MotionDecoder, "forward", only_global), corrected:
        yield


def unseen(exposure, *_):
    return exposure._replace(visible=0 * exposure.visible, known=0 * exposure.known)


SWITCHES = {
    "whole": nullcontext(),
    "without global motion": changed(motion, "affine_part", lambda part, *_: 0 * part),
    "without local motion": without_local_motion(),
    "without the ordering rule": patch.object(motion, "settle_direction", lambda trajectory, _: trajectory),
    "as a cascade": patch.object(Instants, "revise", lambda _, picture, *__: picture),
    "without the knots": changed(Deblurrer, "knot_corrections", lambda corrections, *_: 0 * corrections),
    "without the neighbours' detail": changed(exposures, "frames_only", unseen),
    "without the mixer": changed(Mixer, "forward", lambda change, *_: 0 * change),
}


def ablations(options, scratch):
    worlds = [World(seed, (160, 224), speed=4) for seed in range(3)]
    generated = [np.stack([world.at(step / 8) for step in range(37)]) for world in worlds]
    sets = {"generated": generated} | {path.stem: [path] for path in options.recordings}

    def evaluate(frames):
        simulate = isinstance(frames, np.ndarray) or not open_recording(Inputs(frames)).events
        settings = {"model": "deblur", "shutter": 225, "check_truth": False, "simulate_events": simulate}
        return evinterp.evaluate(frames, None, scratch / "a.png", overwrite=True, weights=options.weights, **settings)

    for name, switch in SWITCHES.items():
        with switch:
            found = {key: [evaluate(each).scores for each in takes] for key, takes in sets.items()}
        yield (
            name,
            {
                f"{key} {method}": np.mean([scores[method]["psnr"] for scores in takes])
                for key, takes in found.items()
                for method in ("with events", "without events")
                if method in takes[0]
            },
        )
