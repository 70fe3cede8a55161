"""What each of the interpolator's stages is worth: python -m tests.benchmarks.ablations [RECORDING ...]

Each is switched off in turn, with no retraining. The later stages then get inputs that they never saw, so a figure
overstates what a network trained without the stage would lose.
"""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

import evinterp
from evinterp.models.checkpoints import find_weights, load_network
from evinterp.models.interpolator import layering, synthesis
from evinterp.models.interpolator.edges import EdgeSettler, Settled
from evinterp.models.interpolator.event_flow import EventFlow, EventLock
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.refiner import Refiner
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.training.pretrain.material import Material, load_material
from evinterp.training.pretrain.task import VALIDATION_SIZE, SimulatedTask

CPU = torch.device("cpu")


def changed(owner, name, change):
    """Passes a function's result and its arguments through `change`."""
    function = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: change(function(*arguments), *arguments))


def ruled_out(offer, *_):
    return offer._replace(usable=offer.usable * 0)


ABLATIONS = {
    "nothing": nullcontext,
    "the matcher and all that needs it": lambda: patch.object(Interpolator, "match", lambda *_: None),
    "the chain": lambda: changed(layering, "_chained", ruled_out),
    "the event search": lambda: changed(layering, "_searched", ruled_out),
    "the event flow estimators": lambda: changed(EventFlow, "forward", lambda change, *_: change * 0),
    "the refiner's residual flow": lambda: changed(Refiner, "forward", lambda own, _, __, flows, ___: (flows, own[1])),
    "the event lock": lambda: patch.object(EventLock, "forward", lambda _, __, flows, ___: flows),
    "the edges": lambda: patch.object(EdgeSettler, "forward", lambda *inputs: Settled(inputs[-1], torch.zeros(()))),
    "recolouring": lambda: patch.object(synthesis, "recolouring", lambda *_: 0),
}


def generated_scenes(photos, count):
    textures = [torch.from_numpy(dead_leaves(seed, 320, 320)).permute(2, 0, 1) for seed in range(0 if photos else 8)]
    material = load_material(photos, None).split()[1] if photos else Material(textures, [])
    task = SimulatedTask("slowmo", material, Rng(0, CPU), VALIDATION_SIZE, 1, 1)
    task.hold_out(material, count, VALIDATION_SIZE)
    return task


def recording_scores(path, weights, skip):
    with tempfile.TemporaryDirectory() as scratch:
        scores = evinterp.evaluate(path, output=Path(scratch) / "a.png", skip=skip, weights=weights).scores
    return {f"{path.stem}, {method}": row["psnr"] for method, row in scores.items() if "events" in method}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="scored as `evinterp eval` does")
    parser.add_argument("--skip", type=int, default=3, help="frames hidden after each kept one")
    parser.add_argument("--scenes", type=int, default=64, help="seeded generated scenes")
    parser.add_argument("--photos", type=Path, help="textures for the scenes, in place of generated ones")
    parser.add_argument("--weights", type=Path, action="append", default=[])
    options = parser.parse_args()
    task, network = (
        generated_scenes(options.photos, options.scenes),
        load_network(find_weights("slowmo", options.weights), CPU),
    )
    whole = None
    for name, switched_off in ABLATIONS.items():
        with switched_off():
            scores = task.validate(network)
            for path in options.recordings:
                scores |= recording_scores(path, options.weights, options.skip)
        figures = [
            f"{key} {value - whole[key]:+.2f}" if whole else f"{key} {value:.2f} dB" for key, value in scores.items()
        ]
        print(f"Without {name}: {'; '.join(figures)}", flush=True)
        whole = whole or scores


if __name__ == "__main__":
    main()
