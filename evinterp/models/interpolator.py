"""TimeReplayer's interpolator: flows from a moment to both frames, refined, then a blend.

Each stage starts from a classical estimate and predicts how far to believe it, which takes far
less training and arithmetic than predicting flow outright. Flows are in full-size pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evinterp.models.imaging import (
    enlarge,
    gradient,
    halve,
    inside,
    length,
    luma,
    pad,
    sample,
    shrink,
    smooth,
    smooth_widely,
    squash,
    targets,
)
from evinterp.models.layers import Trunk
from evinterp.models.matching import lucas_kanade, normal_equations, solve_shifts
from evinterp.models.pair import Evidence, Pair, Window, lateness, pyramid

NEIGHBOUR_REACH = 4  # in cells of the quarter-size flow
CANDIDATES = 7
EVENT_FLOW_SCALES = (8, 4)
MEMORY = 8  # channels that the refiner hands to the synthesis head


@dataclass(frozen=True)
class InterpolatorConfig:
    """Each stage's width and its number of residual pairs. A default also stands for files that lack the key."""

    path_width: int = 24
    path_pairs: int = 1
    flow_width: int = 24
    flow_pairs: int = 2
    flow_levels: int = 2  # how many of EVENT_FLOW_SCALES are used
    refine_width: int = 32
    refine_pairs: int = 2
    lock_width: int = 24
    lock_pairs: int = 1
    synthesis_width: int = 24
    synthesis_pairs: int = 1


class Interpolation(NamedTuple):
    image: Tensor
    flows: list[Tensor]  # each stage's flows to frames 0 and 1, [batch, 4, h, w]
    warped: tuple[Tensor, Tensor]


class Moment:
    """One output frame's inputs, with the events' maps at each size that a stage works at."""

    def __init__(self, pair: Pair, time: Tensor, evidence: Evidence, window: Window) -> None:
        self.pair, self.time, self.evidence, self.window = pair, time, evidence, window
        self.lateness = lateness(time)
        self.estimate = pyramid(evidence.estimate.detach())
        self.coverage = pyramid(evidence.coverage)
        self.counts = {2: halve(evidence.counts)}
        self.timing = {2: halve(evidence.timing)}
        self.misfit = {2: halve(evidence.misfit.abs())}
        for levels in (self.counts, self.timing, self.misfit):
            levels[4] = halve(levels[2])
            levels[8] = halve(levels[4])
        response = evidence.response
        constants = self.lateness * 2 - 1, time - self.lateness, response.threshold * 3, response.fit
        self.constants = torch.cat(torch.broadcast_tensors(*constants), 1)

    def look(self, side: int, flow: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        """A frame's warped luma, and where the warp stayed inside the frame."""
        seen, positions = self.pair.look(side, flow, self.window, scale)
        return seen, inside(positions, self.pair.lumas[side][scale].shape)

    def surprise(self, seen: Tensor, scale: int) -> Tensor:
        """How much brighter the events say this moment is than `seen`."""
        return (self.estimate[scale] - seen) * self.coverage[scale]

    def apart(self, velocity: Tensor) -> Tensor:
        """The flows to both frames for steady motion."""
        return torch.cat([velocity * -self.time, velocity * (1 - self.time)], 1)


class PathChooser(nn.Module):
    """Picks, among the frames' flow and its neighbours', a velocity; bends it by the outer frames."""

    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.trunk = Trunk(3 * CANDIDATES + 16, config.path_width, config.path_pairs, CANDIDATES + 4)

    def forward(self, moment: Moment) -> Tensor:
        first, second = (moment.window.crop(moment.pair.motion_at(side, moment.time), 4) for side in (0, 1))
        mean = torch.lerp(first[:, :2], second[:, :2], moment.lateness)
        candidates = [first[:, :2], second[:, :2], torch.zeros_like(mean), *_neighbours(mean)]
        costs = torch.stack([self._costs(moment, velocity) for velocity in candidates], 2)
        velocities = torch.stack(candidates, 1)
        pulls = [first[:, 2:], second[:, 2:]]
        broad = [smooth_widely(pull, 8) for pull in pulls]
        sizes = [mean, pulls[0] - pulls[1], *pulls, pulls[0] - broad[0], pulls[1] - broad[1]]
        features = [
            squash(costs.flatten(1, 2), 0.03),
            squash(length(velocities - mean[:, None])[:, :, 0], 3),
            squash(length(torch.stack(sizes, 1))[:, :, 0], 4),
            squash(moment.counts[4][:, ::2] + moment.counts[4][:, 1::2], 0.3),
            squash(moment.misfit[4], 0.03),
            moment.coverage[4],
            moment.constants,
            *(key.has_neighbour for key in moment.pair.keys),
        ]
        logits, gates = self.trunk(features).split([CANDIDATES, 4], 1)
        preference = 2 * logits - 3 * (smooth(costs.sum(1)) + 0.01).log()
        preference[:, 2:] -= 2
        velocity = (preference.softmax(1)[:, :, None] * velocities).sum(1)
        acceleration = ((gates[:, :, None] / 2 + 0.15) * torch.stack([*pulls, *broad], 1)).sum(1)
        return moment.apart(velocity) + (acceleration * (moment.time * (1 - moment.time) / 2)).repeat(1, 2, 1, 1)

    @staticmethod
    def _costs(moment: Moment, velocity: Tensor) -> Tensor:
        flows = moment.apart(velocity)
        first, second = (
            moment.pair.look(side, flow, moment.window, 4)[0] for side, flow in enumerate(flows.split(2, 1))
        )
        unexplained = torch.minimum(moment.surprise(first, 4).abs(), moment.surprise(second, 4).abs())
        return torch.cat([(first - second).abs(), unexplained], 1)


def _neighbours(flow: Tensor) -> list[Tensor]:
    reach, (height, width) = NEIGHBOUR_REACH, flow.shape[-2:]
    padded = pad(flow, reach)
    corners = (0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach)
    return [padded[..., top : top + height, left : left + width] for top, left in corners]


class EventFlow(nn.Module):
    """Corrects the flow to one frame from the events between it and the moment."""

    def __init__(self, config: InterpolatorConfig, side: int) -> None:
        super().__init__()
        self.side = side
        self.trunk = Trunk(9, config.flow_width, config.flow_pairs, 4, stride=2, context=13)

    def forward(self, moment: Moment, flow: Tensor, scale: int) -> Tensor:
        """The change to `flow`, which is at 1/scale, at half its size."""
        seen, within = moment.look(self.side, flow, scale)
        error = moment.surprise(seen, scale) * within
        shifts, texture = lucas_kanade(seen + error / 2, error)
        shifts = shifts[:, :, 0]
        features = [
            squash(error, 0.03),
            squash(error.abs(), 0.03),
            squash(moment.counts[scale][:, 2 * self.side : 2 * self.side + 2], 0.3),
            moment.timing[scale] * 2,
            squash(moment.misfit[scale], 0.03),
            moment.coverage[scale],
            within,
        ]
        context = [
            squash(shifts.flatten(1, 2), 0.3),
            squash(length(shifts)[:, :, 0], 0.3),
            texture,
            moment.constants,
            torch.full_like(moment.time, scale / 4 - 1),
        ]
        gates, free = self.trunk(features, context).split(2, 1)
        change = ((gates[:, :, None] + 0.25) * shifts).sum(1) + free / 4
        return change * halve(moment.coverage[scale]) * scale


class Refiner(nn.Module):
    """Residual flows and visibility, from how the warped frames differ from each other and the events."""

    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.trunk = Trunk(13, config.refine_width, config.refine_pairs, 12 + MEMORY, stride=2, context=24)

    def forward(self, moment: Moment, flows: Tensor) -> tuple[Tensor, Tensor]:
        """Quarter-size flows in; better ones and the memory out. Memory's first channel is visibility."""
        fine = enlarge(flows.detach(), 2)
        (first, within_first), (second, within_second) = (moment.look(i, f, 2) for i, f in enumerate(fine.split(2, 1)))
        blend = torch.lerp(first, second, moment.lateness)
        within = within_first * within_second
        shifts, texture = lucas_kanade(blend, torch.cat([moment.surprise(blend, 2), first - second], 1) * within)
        errors = torch.cat([moment.surprise(first, 2), moment.surprise(second, 2), first - second], 1)
        features = [
            squash(errors, 0.03),
            squash(errors.abs(), 0.03),
            squash(blend - smooth(blend), 0.02),
            squash(moment.counts[2][:, ::2] + moment.counts[2][:, 1::2], 0.3),
            squash(moment.misfit[2], 0.03),
            moment.coverage[2],
            within_first,
            within_second,
        ]
        relief = (flows - smooth_widely(flows, 2)).detach()
        context = [
            squash(shifts.flatten(1, 3), 0.3),
            squash(length(shifts).flatten(1, 3), 0.3),
            texture,
            squash(relief, 1),
            squash(_spreading(flows.detach()), 1),
            moment.constants,
        ]
        gates, free, memory = self.trunk(features, context).split([8, 4, MEMORY], 1)
        together = shifts[:, :, 0].repeat(1, 1, 2, 1, 1)
        apart = torch.stack([moment.apart(shifts[:, window, 1]) for window in (0, 1)], 1)
        weights = gates.unflatten(1, (4, 2)).repeat_interleave(2, 2) + 0.25
        change = (weights * torch.cat([together, apart], 1)).sum(1) + free / 2
        return flows + 2 * change, memory


def _spreading(flows: Tensor) -> Tensor:
    """The divergence of both flows, which tells covered ground from uncovered."""
    padded = pad(flows, 1)
    return padded[:, ::2, 1:-1, 2:] - padded[:, ::2, 1:-1, :-2] + padded[:, 1::2, 2:, 1:-1] - padded[:, 1::2, :-2, 1:-1]


class EventLock(nn.Module):
    """Moves both warped frames onto the events, to a fraction of a pixel.

    A pixel's brightness is known only when it fires, so those that fire close to the moment decide.
    """

    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.trunk = Trunk(16 + MEMORY, config.lock_width, config.lock_pairs, 4, stride=2, context=7)

    def forward(self, moment: Moment, flows: Tensor, memory: Tensor) -> Tensor:
        evidence = moment.evidence
        with torch.no_grad():
            first, second = (
                moment.pair.look(side, flow, moment.window, 1)[0]
                for side, flow in enumerate(enlarge(flows.detach(), 4).split(2, 1))
            )
            odds = torch.logit(moment.lateness, 1e-3) + 2 * memory[:, :1]
            blend = torch.lerp(first, second, enlarge(odds.sigmoid(), 4))
            error = (evidence.estimate - blend).clamp_(-0.3, 0.3)
            latest, coming = evidence.timing.abs().split(1, 1)
            weight = (latest + coming).square_().mul_(evidence.coverage)
            sums = normal_equations(gradient(blend), error, weight, 4)
            windows = torch.stack([smooth(sums), smooth_widely(sums, 4), smooth_widely(sums, 16)], 1)
            shifts, texture = solve_shifts(windows, least_texture=5e-6)
            shifts = shifts[:, :, 0]
            unexplained = shrink(error.abs_().mul_(weight), 4) / (0.02 + (support := shrink(weight, 4)))
            features = [
                squash(length(torch.cat([shifts, shifts - shifts.roll(1, 1)], 1))[:, :, 0], 0.3),
                squash((shifts * shifts.roll(1, 1)).sum(2), 0.1),
                texture,
                squash(unexplained, 0.04),
                squash(support, 0.3),
                squash(shrink((first - second).abs_(), 4), 0.03),
                squash(moment.misfit[4], 0.03),
            ]
        context = [moment.constants, evidence.response.timing]
        gates = enlarge(self.trunk([*features, memory], context), 2)
        # A wide window can also restore what the earlier stages, misled by the events' noise, added.
        relief = (smooth_widely(flows, 4) - flows).detach()
        change = (gates[:, :3, None] * shifts).sum(1).repeat(1, 2, 1, 1) + gates[:, 3:] / 2 * relief
        return flows + change * moment.coverage[4]


class Synthesis(nn.Module):
    """Blends the warped frames and draws, from the integrated events, what warping cannot."""

    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.trunk = Trunk(7, config.synthesis_width, config.synthesis_pairs, 13, stride=2, context=MEMORY + 11)

    def forward(self, moment: Moment, flows: Tensor, memory: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        evidence, window = moment.evidence, moment.window
        first, second = (
            sample(key.image, targets(flow, window.origin(1)))
            for key, flow in zip(moment.pair.keys, enlarge(flows, 4).split(2, 1), strict=True)
        )
        memory = enlarge(memory, 2)
        odds = torch.logit(moment.lateness, 1e-3) + 2 * memory[:, :1]
        first_luma, second_luma = luma(first), luma(second)
        disagreement = second_luma - first_luma
        blend = torch.addcmul(first_luma, disagreement, enlarge(odds.sigmoid(), 2))
        detail = blend - smooth(blend)
        surprise = (evidence.estimate - blend) * evidence.coverage
        features = [
            (surprise.detach() * 20).clamp_(-4, 4),
            (disagreement.detach() * 20).clamp_(-4, 4),
            (detail.detach() * 30).clamp_(-4, 4),
            (evidence.misfit * 20).clamp_(-4, 4),
            evidence.timing,
            (surprise.detach() / (blend.detach() + 0.04).mul_(evidence.response.threshold / 2 + 0.01)).clamp_(-4, 4),
        ]
        context = [
            memory,
            squash(moment.counts[2][:, ::2] + moment.counts[2][:, 1::2], 0.3),
            squash(halve(surprise.detach().abs()), 0.03),
            squash(halve(disagreement.detach().abs()), 0.03),
            moment.estimate[2] * moment.coverage[2],
            moment.coverage[2],
            moment.constants[:, 2:],
            evidence.response.timing,
        ]
        visibility, stillness, sharpen, broad, lean, trust, residual = self._read(features, context)
        visibility = enlarge((odds + 2 * visibility).sigmoid(), 2)
        colour = torch.lerp(first, second, visibility)
        if colour.shape[1] > 1:  # where the flow is wrong, the unwarped frames give the likelier hue
            start, end = (window.crop(key.image) for key in moment.pair.keys)
            still = torch.lerp(start, end, evidence.share)
            colour = torch.lerp(colour, still, enlarge((2 * stillness - 3).sigmoid(), 2))
        warped = torch.addcmul(first_luma, disagreement, visibility)
        surprise = (evidence.estimate - warped) * evidence.coverage
        result = torch.addcmul(warped, surprise, (2 * trust - 1).sigmoid())
        result = result.addcmul(smooth(surprise), enlarge(broad / 2, 2)).addcmul(detail, enlarge(sharpen, 2))
        result = result.addcmul(evidence.misfit, enlarge(lean / 4, 2)).add(residual, alpha=0.03)
        if colour.shape[1] == 1:
            return result, (first, second)
        # Colour differences grow with brightness, though less than in proportion.
        own = luma(colour)
        gain = (result.clamp(min=0) + 0.3) / (own + 0.3)
        return torch.addcmul(result - own * gain, colour, gain), (first, second)

    def _read(self, features: list[Tensor], context: list[Tensor]) -> list[Tensor]:
        """Five half-size gates, then the full-size trust in the events and the residual."""
        output = self.trunk(features, context)
        return [*output[:, :5].split(1, 1), *F.pixel_shuffle(output[:, 5:], 2).split(1, 1)]


class Interpolator(nn.Module):
    def __init__(self, config: InterpolatorConfig) -> None:
        super().__init__()
        self.config = config
        self.path = PathChooser(config)
        self.event_flows = nn.ModuleList(EventFlow(config, side) for side in (0, 1))
        self.refiner = Refiner(config)
        self.lock = EventLock(config)
        self.synthesis = Synthesis(config)

    def forward(
        self, pair: Pair, time: Tensor, evidence: Evidence, window: Window, has_events: bool = True
    ) -> Interpolation:
        """The frame at `time` ([batch, 1, 1, 1]; the inputs are at 0 and 1) within `window`.

        `has_events=False` promises that the coverage is zero, and skips what then has no effect.
        """
        moment = Moment(pair, time, evidence, window)
        stages = [self.path(moment)]
        if has_events:
            sides = []
            for estimator, flow in zip(self.event_flows, stages[0].split(2, 1), strict=True):
                for scale in EVENT_FLOW_SCALES[: self.config.flow_levels]:
                    flow = flow + enlarge(estimator(moment, shrink(flow, scale // 4), scale), scale // 2)
                sides.append(flow)
            stages.append(torch.cat(sides, 1))
        flows, memory = self.refiner(moment, stages[-1])
        stages.append(flows)
        if has_events:
            stages.append(self.lock(moment, flows, memory))
        image, warped = self.synthesis(moment, stages[-1], memory)
        return Interpolation(image, stages, warped)
