"""One measurement of the API, in a process of its own: python -m tests.benchmarks.probes NAME ARGUMENT..."""

import json
import math
import sys
import time
from collections import Counter
from pathlib import Path

import torch

import evinterp
from evinterp.events import open_events
from evinterp.inference import match
from evinterp.inference.devices import pick_device
from evinterp.inference.runtime import Runtime
from evinterp.media import Frames
from evinterp.models.checkpoints import find_weights, load_network
from evinterp.models.deblurrer.mixer import Mixer
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.interpolator.network import Interpolator
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.training.optimizer import Optimizer
from evinterp.training.pretrain.material import Material
from evinterp.training.pretrain.task import SimulatedTask


def slowmo(path):
    return sum(1 for _ in evinterp.slowmo_frames(path))


def new_frames(path, factor):
    """Counts only those that are drawn: not the input's own, nor the last one's repeats."""
    pairs = sum(1 for _ in evinterp.slowmo_frames(path, factor=factor)) // int(factor) - 1
    return pairs * (int(factor) - 1)


def deblur(path):
    return sum(1 for _ in evinterp.deblur_frames(path, extrapolate=True, shutter=360))


def read(path):
    """Opens a file, which reads it once, and then reads it again by time, binning it as `slowmo` does at 8x."""
    stream = open_events(Path(path))
    frames = Frames(stream.path, stream.facts.size, torch.zeros(1).numpy(), lambda *_: iter(()))
    tensors = EventTensors(Recording(frames, frames, stream), pick_device("auto"))

    def bin_pair(start_us):
        tensors.maps(start_us, 40_000, [index / 8 for index in range(9)])

    list(Runtime(tensors.device).map(bin_pair, range(*stream.facts.span_us, 40_000), math.prod(frames.size), True))
    return stream.facts.count


def encode(path, output):
    return evinterp.slowmo(path, output=output, factor=1, overwrite=True).frames


def retime(path, output):
    return evinterp.slowmo(path, output=output, speed=0.4, compare=True, overwrite=True).frames


def view(path, output):
    return evinterp.view(path, output, overwrite=True) and 1


def evaluate(path, output):
    return evinterp.evaluate(path, output=output, skip=1, overwrite=True) and 1


def align(video, events, output):
    return evinterp.align(video, events, output, overwrite=True) and 1


def simulate(video, output):
    return evinterp.simulate(video, output, overwrite=True).frames


def training_steps(model):
    device, photos = pick_device("auto"), [torch.from_numpy(dead_leaves(0, 320, 320)).permute(2, 0, 1)]
    network = load_network(find_weights(model), device).train()
    task, optimizer = SimulatedTask(model, Material(photos, []), Rng(0, device), 128, 6, 10), Optimizer(network)
    for _ in range(20):
        network.zero_grad()
        task.loss(network).backward()
        optimizer.step(1e-4)
    return 20


def main():
    spent = Counter()

    def watch(owner, name, stage):
        work = getattr(owner, name)

        def timed(*arguments, **options):
            start = time.perf_counter()
            result = work(*arguments, **options)
            spent[stage] += time.perf_counter() - start
            return result

        setattr(owner, name, timed)

    watch(match, "host_flow", "flow")
    watch(EventTensors, "maps", "events")
    for method, stage in ("prepare", "matcher"), ("follow", "chain"), ("find_motion", "motion"), ("draw", "drawing"):
        watch(Interpolator, method, stage)
    watch(Deblurrer, "forward", "deblurrer")
    watch(Mixer, "forward", "mixer")
    watch(Deblurrer, "knot_corrections", "deblurrer's knots")
    start = time.perf_counter()
    count = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"count": count, "seconds": time.perf_counter() - start, "stages": spent}))


if __name__ == "__main__":
    main()
