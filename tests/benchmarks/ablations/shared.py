"""Switching parts off, and hidden frames to score."""

from unittest.mock import patch

import numpy as np
import torch

from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.tensors import EventTensors, to_tensor
from evinterp.simulation.rng import Rng
from evinterp.training.examples import predict
from evinterp.training.finetune.data import SIDE, in_batches
from evinterp.training.finetune.real_pairs import Part, RealPair, crop_side
from evinterp.training.losses import psnr

CPU = torch.device("cpu")
_PLACES, _CROPS = 12, 3


def changed(owner, name, change):
    """Passes a function's result and its arguments through `change`."""
    function = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: change(function(*arguments), *arguments))


@torch.no_grad()
def hidden_frames(path, skip):
    """A recording without the `skip` frames after each kept one, and crops of some of those as examples."""
    whole, rng = open_recording(Inputs(path)), Rng(0, CPU)
    kept = whole.select(range(0, len(whole.frames), skip + 1))
    part, examples = Part(kept, EventTensors(kept, CPU) if kept.events else None, CPU), []
    for first in np.linspace(0, len(kept.frames) - 2, _PLACES).round().astype(int).tolist():
        index, (start, end) = first * (skip + 1) + rng.randint(1, skip), kept.frames.times_us[first : first + 2]
        pair = RealPair(part, first, 1, end - start, float((whole.frames.times_us[index] - start) / (end - start)))
        pair.truth = to_tensor(next(whole.frames.read(index, index + 1)), CPU)
        examples += [crop.example for crop in pair.crops(rng, crop_side([part], SIDE), _CROPS)]
    return part, list(in_batches(examples))


@torch.no_grad()
def mean_psnr(network, batches):
    return float(torch.cat([psnr(predict(network, batch).result.image, batch.truth) for batch in batches]).mean())
