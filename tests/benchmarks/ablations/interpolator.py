"""The interpolator with each part switched off, between two frames and beyond them."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from unittest.mock import patch

import torch

from evinterp.models.checkpoints import find_weights, load_network
from evinterp.models.interpolator import layering, synthesis
from evinterp.models.interpolator.edges import EdgeSettler, Settled
from evinterp.models.interpolator.event_flow import EventFlow
from evinterp.models.interpolator.event_lock import EventLock
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import EventPair
from evinterp.models.interpolator.refiner import Refiner
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.training.finetune.cycle import back_to_start, with_flows
from evinterp.training.finetune.data import in_batches
from evinterp.training.pretrain.material import Material, load_material
from evinterp.training.pretrain.slowmo_examples import make_examples
from evinterp.training.pretrain.task import VALIDATION_SEED, VALIDATION_SIZE
from tests.benchmarks.ablations.shared import CPU, changed, hidden_frames, mean_psnr


def ruled_out(offer, *_):
    return offer._replace(usable=offer.usable * 0)


def uncovered(evidence, *_):
    return replace(evidence, coverage=0 * evidence.coverage, counts=0 * evidence.counts, timing=0 * evidence.timing)


def forwards_only(evidence, pair, maps, *_):
    """The second frame is not integrated backwards."""
    return replace(evidence, estimate=pair.response.luma(pair.origins[0] + pair.response.change(maps)))


def switches(network):
    return {
        "whole": nullcontext(),
        "without events": changed(EventPair, "at", uncovered),
        "without reversed events": changed(EventPair, "at", forwards_only),
        "with one shared estimator": patch.dict(network.event_flows[0]._modules, trunk=network.event_flows[1].trunk),
        "without the estimators": changed(EventFlow, "forward", lambda change, *_: change * 0),
        "without the residual flow": changed(Refiner, "forward", lambda own, _, __, flows, ___: (flows, own[1])),
        "without the matcher and the layers": patch.object(Interpolator, "match", lambda *_: None),
        "without the chain": changed(layering, "_chained", ruled_out),
        "without the event search": changed(layering, "_searched", ruled_out),
        "without the event lock": patch.object(EventLock, "forward", lambda _, __, flows, ___: flows),
        "without the edges": patch.object(EdgeSettler, "forward", lambda *inputs: Settled(inputs[-2], torch.zeros(()))),
        "without recolouring": patch.object(synthesis, "recolouring", lambda *_: 0),
    }


@torch.no_grad()
def generated_scenes(photos, count):
    """Examples between two frames, that have events."""
    textures = [torch.from_numpy(dead_leaves(seed, 320, 320)).permute(2, 0, 1) for seed in range(0 if photos else 8)]
    material, rng = (
        load_material(photos, None).split()[1] if photos else Material(textures, []),
        Rng(VALIDATION_SEED, CPU),
    )
    drawn = iter(lambda: rng.choice(make_examples(rng, material, VALIDATION_SIZE)).example, None)
    usable = (each for each in drawn if each.events.coverage.any() and 0 < each.time < 1)
    return list(in_batches(list(islice(usable, count))))


def extrapolating(batch):
    """The first frame, from the true one at the moment and the second, no more than one of their spans away."""
    return with_flows(back_to_start(batch, batch.truth), furthest=1)


def ablations(options, _):
    network = load_network(find_weights("slowmo", options.weights), CPU)
    sets = {"generated": generated_scenes(options.photos, options.scenes)}
    sets |= {path.stem: hidden_frames(path, options.skip)[1] for path in options.recordings}
    sets["extrapolated"] = [extrapolating(batch) for batch in sets["generated"] if batch.time.min() <= 0.5]
    for name, switch in switches(network).items():
        with switch:
            scores = {key: mean_psnr(network, batches) for key, batches in sets.items()}
        yield name, scores
