"""The interpolator's recipe: batches of generated examples, and its supervised loss and its score on them."""

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.interpolator.matcher import Choice
from evinterp.models.interpolator.network import Interpolator
from evinterp.models.interpolator.pair import KeyFrame, Pair
from evinterp.ops.imaging import enlarge, halve, luma, shrink, smooth
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.motion_fields import warp_by_each
from evinterp.simulation.rng import Rng
from evinterp.training.examples import Example, predict, predict_from
from evinterp.training.losses import flow_loss, frame_loss, psnr
from evinterp.training.pretrain.layer_losses import LayerTruth, chain_loss, choice_loss, layering_loss, matching_loss
from evinterp.training.pretrain.slowmo_examples import Labelled, make_examples, without_events

__all__ = ["make_batch", "make_examples", "score", "supervised_loss"]
_LEAST_ERROR = 4e-5  # 44 dB; so low that frames which are nearly right count too, and events learn to leave them be


def make_batch(rng: Rng, examples: list[Labelled]) -> Labelled:
    """Stacks examples; some batches lose their colour or their margin."""
    stacked: Labelled = default_collate(examples)
    batch, layers = stacked.example, list(stacked.layers)
    keys: tuple[KeyFrame, ...] = batch.start, batch.end
    if rng.chance(0.12):
        keys = tuple(key._replace(image=luma(key.image)) for key in keys)
        batch = batch._replace(truth=luma(batch.truth))
    if rng.chance(0.15):
        inner = batch.window
        keys = tuple(key.crop(inner) for key in keys)
        whole = [LayerTruth(*(inner.crop(plane, FLOW_SCALE) for plane in each)) for each in layers[:2]]
        layers = [each.within_frame() for each in (*whole, layers[2])]
    return stacked._replace(
        example=batch._replace(start=keys[0], end=keys[1]), layers=(layers[0], layers[1], layers[2])
    )


def supervised_loss(network: Interpolator, labelled: Labelled) -> Tensor:
    batch, (start, end, target), steps, known = labelled
    pair = Pair(batch.start, batch.end)
    matching = network.match(pair)
    _, chain, _, result = predict_from(network, pair, batch)
    weight, coverage = target.weight(), shrink(batch.events.coverage, FLOW_SCALE)
    guidance = 0.25 * torch.stack([flow_loss(flows, target.flows, weight) for flows in result.flows]).mean(0)
    loss = 1.5 * frame_loss(result.image, batch.truth, enlarge(weight, FLOW_SCALE).sqrt(), _LEAST_ERROR)
    if matching and result.layering:
        guidance = guidance + 0.4 * matching_loss(matching, start, end)
        guidance = guidance + 0.3 * layering_loss(result.layering, target, batch.time, coverage)
        loss = loss + 0.3 * _photometric_choice_loss(pair, batch, result.layering.choice) * (1 - known)
    if chain:
        guidance = guidance + 0.4 * chain_loss(chain, steps, target, batch.time, coverage)
    return (loss + guidance * known).mean()


def _photometric_choice_loss(pair: Pair, batch: Example, choice: Choice) -> Tensor:
    """Footage has no true flow, so the best velocity is the one that draws the hidden frame best."""
    with torch.no_grad():
        origin, truth = batch.window.origin(2), halve(luma(batch.truth))
        velocities, bends = choice.candidates[:, :, :2], choice.candidates[:, :, 2:] / 2
        first, second = (
            warp_by_each(pair.balanced_lumas[side][2], bends + velocities * (side - batch.time[:, None]), 2, origin)
            for side in (0, 1)
        )
        errors = [halve((each[:, :, 0] - truth).abs()) for each in (first, second, (first + second) / 2)]
        merits = -4 * (smooth(torch.minimum(errors[0], errors[1]) + errors[2]) + 0.02).log()
    return choice_loss(choice.logits, merits, torch.ones_like(merits[:, :1]))


def score(network: Interpolator, examples: list[Labelled]) -> dict[str, Tensor]:
    """PSNR of each example without its events, and with them if it has any."""
    batches = {
        "events": [each for each in examples if each.example.events.coverage.any()],
        "frames only": [without_events(each) for each in examples if each.has_layers],
        "footage": [without_events(each) for each in examples if not each.has_layers],
    }
    stacked = {name: default_collate(each).example for name, each in batches.items() if each}
    return {name: psnr(predict(network, batch).result.image, batch.truth) for name, batch in stacked.items()}
