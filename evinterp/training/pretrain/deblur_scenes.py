"""The deblurrer's recipe: batches of simulated examples, and its supervised loss on them."""

import torch
from torch import Tensor
from torch.utils.data import default_collate

from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.network import Deblurrer
from evinterp.models.deblurrer.reblurring import BRIGHTEST
from evinterp.models.deblurrer.restoration import Restoration, at_knots
from evinterp.ops.imaging import luma, shrink
from evinterp.simulation.rng import Rng
from evinterp.training.losses import flow_loss, frame_loss, psnr
from evinterp.training.pretrain.deblur_examples import Example, make_examples

__all__ = ["make_batch", "make_examples", "score", "supervised_loss"]

_VECTORS = "flows", "event_trajectory", "outer_flows", "trajectory"


def make_batch(rng: Rng, examples: list[Example]) -> Example:
    """Mirrored or transposed at random. Some examples lose their colour or their events."""
    batch: Example = default_collate(examples)
    exposure, turns = batch.exposure, [rng.chance(0.5) for _ in range(3)]
    kept, grey = (rng.uniforms(2, len(examples), 1, 1, 1) < 0.9).float()
    exposure = exposure.keeping_events(kept)._replace(blurry=torch.lerp(luma(exposure.blurry), exposure.blurry, grey))
    batch = batch._replace(sharp=torch.lerp(luma(batch.sharp), batch.sharp, grey))
    return batch._replace(
        exposure=Exposure(*(_turned(name, plane, *turns) for name, plane in exposure._asdict().items())),
        **{name: _turned(name, getattr(batch, name), *turns) for name in ("sharp", "knots", "trajectory")},
    )


def _turned(name: str, plane: Tensor, across: bool, down: bool, transposed: bool) -> Tensor:
    plane = plane.flip([3] * across + [2] * down)
    if name in _VECTORS:
        parts = [plane[:, 0::2] * (1 - 2 * across), plane[:, 1::2] * (1 - 2 * down)]
        plane = torch.stack(parts[::-1] if transposed else parts, 2).flatten(1, 2)
    return plane.mT.contiguous() if transposed else plane


def without_events(batch: Example) -> Example:
    return batch._replace(exposure=batch.exposure.keeping_events(torch.zeros_like(batch.gamma)))


def _clipped_loss(image: Tensor, truth: Tensor) -> Tensor:
    """Where the truth is clipped, anything brighter than white is right."""
    return frame_loss(torch.where(truth < 1, image, image.clamp(max=1)), truth.clamp(max=1))


def _knot_loss(network: Deblurrer, batch: Example, result: Restoration) -> Tensor:
    """On a quarter of the batch, since the knots cost much and learn soon."""
    some = slice(max(len(batch.sharp) // 4, 1))
    sharp, trajectory = result.image[some].detach().clamp(0, 1), result.trajectory[some].detach()
    corrections = network.knot_corrections(Exposure(*(plane[some] for plane in batch.exposure)), trajectory, sharp)
    return frame_loss(at_knots(luma(sharp), trajectory) + corrections, batch.knots[some]).mean()


def supervised_loss(network: Deblurrer, batch: Example) -> Tensor:
    trajectory = network.motion(batch.exposure)
    result = network(batch.exposure, trajectory)
    loss = _clipped_loss(result.image, batch.sharp) + 0.3 * _knot_loss(network, batch, result)
    # Drafts are blurred again, for which a highlight's true brightness matters. It is too uncertain to count in full.
    bright = batch.sharp.clamp(max=BRIGHTEST)
    for draft in result.drafts:
        truth = shrink(bright if draft.shape[1] > 1 else luma(bright), bright.shape[-1] // draft.shape[-1])
        loss = loss + 0.2 * frame_loss(draft, truth, torch.where(truth < 1, 1, 0.05))
    for each in trajectory, *result.trajectories:
        loss = loss + 0.2 * flow_loss(each.flatten(1, 2), batch.trajectory) * batch.has_trajectory
    for gamma in result.gammas:
        loss = loss + 0.05 * (gamma - batch.gamma).square().mean((1, 2, 3))
    return loss.mean()


def score(network: Deblurrer, examples: list[Example]) -> dict[str, Tensor]:
    """PSNR of each sharp middle frame, with any events that it has and without."""
    batch, scores = default_collate(examples), {}
    for name, each in ("events", batch), ("frames only", without_events(batch)):
        scores[name] = psnr(network(each.exposure, network.motion(each.exposure)).image, each.sharp.clamp(max=1))
    return scores
