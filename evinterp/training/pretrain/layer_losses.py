"""The direct supervision of the searches, the choices, visibility and depth order. One value per sample."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.models.interpolator.chain import Chain
from evinterp.models.interpolator.layering import Layering, comparable, velocity_and_bend
from evinterp.models.interpolator.matcher import Choice, Matching
from evinterp.ops.imaging import halve, inside, length, pixel_grid, smooth_widely, targets
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.motion_fields import distances, nearness
from evinterp.ops.search import Search
from evinterp.training.losses import flow_loss


class LayerTruth(NamedTuple):
    """About one frame, at quarter size: for an input, towards the other; for a target, towards both."""

    flows: Tensor
    visible: Tensor  # in each frame that a flow leads to
    order: Tensor
    subject: Tensor  # 1 where the motion is not the backdrop's

    def within_frame(self) -> "LayerTruth":
        """For frames that end where these maps do, so that what leaves them is not visible."""
        stays = [inside(targets(flow / FLOW_SCALE), flow.shape) for flow in self.flows.split(2, 1)]
        return self._replace(visible=self.visible * torch.cat(stays, 1))

    def weight(self) -> Tensor:
        """Subjects and the ground that they cover count for more, and the more the smaller they are. The mean is 1."""
        return _emphasis(torch.maximum(self.subject, (1 - self.visible.amin(1, keepdim=True)) / 2))


class StepTruth(NamedTuple):
    """About each of the chain's inner times."""

    flows: Tensor  # as `Chain.steps`
    subject: Tensor


def _emphasis(telling: Tensor) -> Tensor:
    weight = 1 + 1.5 * telling / (smooth_widely(telling, 4) + 0.12)
    return weight / weight.mean((1, 2, 3), keepdim=True)


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).flatten(1).mean(1)


def _cross_entropy(logits: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    return _mean(F.binary_cross_entropy_with_logits(logits, truth, reduction="none"), weight)


def choice_loss(logits: Tensor, merits: Tensor, weight: Tensor) -> Tensor:
    """Any of the best candidates will do. `merits` are log likelihoods. Candidates that are ruled out do not count."""
    merits = merits - merits.masked_fill(logits < logits.amax(1, keepdim=True) - 20, -100).amax(1, keepdim=True)
    merits = merits.clamp(max=0)
    return _mean(-(logits.log_softmax(1) + merits).logsumexp(1, keepdim=True), weight)


def _flow_choice_loss(choice: Choice, flow: Tensor, weight: Tensor) -> Tensor:
    merits = -2.5 * (distances(choice.candidates, flow) + 1.5).log()
    return choice_loss(choice.logits, merits, weight) + 0.3 * flow_loss(choice.flow, flow, weight)


def _depth_loss(depth: Tensor, truth: LayerTruth, weight: Tensor) -> Tensor:
    """Subjects are near, and of two nearby cells that move apart, the one in front is the nearer."""
    loss = _cross_entropy(depth, truth.subject, weight)
    for axis in (2, 3):
        planes = torch.cat([depth, truth.order, truth.flows[:, :2]], 1)
        count = planes.shape[axis] - 3
        gap, order, parting = (planes.narrow(axis, 3, count) - planes.narrow(axis, 0, count)).split([1, 1, 2], 1)
        loss = loss + 4 * _cross_entropy(gap, (order > 0).float(), (order != 0) * (1 - nearness(parting.detach(), 2)))
    return loss


def _search_loss(search: Search, truth: LayerTruth, weight: Tensor) -> Tensor:
    """Cross-entropy against the four cells around each query's true match."""
    flow, weight = truth.flows, weight * truth.visible
    if flow.shape[2:] != search.size:  # a coarse cell moves with its nearest part
        nearer = (4 * truth.subject).exp()
        flow, weight = halve(flow * nearer) / halve(nearer), halve(weight)
    wanted = (search.places(search.queries) + search.at_queries(flow) / search.scale)[:, :, None]
    corners = wanted.floor() + pixel_grid(2, 2, flow.device)[0].flatten(1).T
    logits = search.logits(corners)
    # The true match may be among no keys, so it joins the total.
    log_total = torch.logaddexp(search.log_total, logits.logsumexp(2) - 2)
    surprisal = log_total - ((1 - (corners - wanted).abs()).prod(3) * logits).sum(2)
    weight = search.at_queries(weight)[..., 0]
    return (surprisal * weight).sum(1) / (weight.sum(1) + 10)


def matching_loss(matching: Matching, start: LayerTruth, end: LayerTruth) -> Tensor:
    truth = LayerTruth(*map(torch.cat, zip(start, end, strict=True)))
    weight = truth.weight()
    loss = 0.5 * torch.stack([_search_loss(search, truth, weight) for search in matching.searches]).sum(0)
    for choice in matching.choices:
        right = (4 + 0.05 * length(truth.flows) - length(choice.flow.detach() - truth.flows)).sigmoid()
        loss = loss + _flow_choice_loss(choice, truth.flows, weight)
        loss = loss + 0.5 * _cross_entropy(choice.outputs[:, :1], right, weight)
    _, visible, depth = matching.choices[-1].outputs.split(1, 1)
    loss = loss + 0.5 * (_cross_entropy(visible, truth.visible, weight) + _depth_loss(depth, truth, weight))
    return loss.view(2, -1).mean(0)


def chain_loss(chain: Chain, steps: StepTruth, target: LayerTruth, time: Tensor, coverage: Tensor) -> Tensor:
    """Each step's error, and that of the whole way from the target to the frames that show the same point."""
    weight = _emphasis(steps.subject.flatten(0, 1)) * coverage.repeat_interleave(steps.subject.shape[1], 0)
    flows = steps.flows.flatten(0, 1)
    rough = halve(flows * weight) / (halve(weight) + 1e-6)
    loss = flow_loss(2 * chain.steps.flatten(0, 1), 2 * flows, weight)
    loss = loss + flow_loss(chain.rough_steps.flatten(0, 1) / 2, rough / 2, halve(weight))
    seen = target.within_frame().visible * target.weight() * coverage * ((time > 0) & (time < 1))
    return loss.view(len(time), -1).mean(1) + flow_loss(chain.at(time), target.flows, seen)


def layering_loss(layering: Layering, truth: LayerTruth, time: Tensor, coverage: Tensor) -> Tensor:
    weight, (visible, depth) = truth.weight(), layering.choice.outputs.split(2, 1)
    loss = _flow_choice_loss(layering.choice, comparable(*velocity_and_bend(truth.flows, time), coverage), weight)
    loss = loss + _cross_entropy(visible, truth.visible, weight) + 0.4 * _depth_loss(depth, truth, weight)
    if layering.search:  # it sees only the window
        seen = truth.within_frame().visible * coverage
        sides = (torch.cat(each.chunk(2, 1)) for each in (truth.flows, seen))
        both = LayerTruth(next(sides), next(sides), *(each.repeat(2, 1, 1, 1) for each in truth[2:]))
        loss = loss + 0.5 * _search_loss(layering.search, both, weight.repeat(2, 1, 1, 1)).view(2, -1).mean(0)
    return loss
