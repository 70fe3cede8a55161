"""Brings a rough offset and geometry to a fraction of a pixel and of a frame period."""

from dataclasses import dataclass, replace

import numpy as np

from evinterp.alignment.clock import NEARBY_US, Clock, busiest, central
from evinterp.alignment.geometry import Geometry
from evinterp.alignment.matcher import Agreement, Matcher
from evinterp.alignment.signals import LOOKAHEAD, EventGrid, FramePair, VideoSignal, detail
from evinterp.events.stream import EventStream

MIDDLE_SIZE, FINE_SIZE = 160, 480
STEPS = 16  # offsets tried per frame period
LARGEST_DRIFT = 5e-3
_LENS_PLAN = {MIDDLE_SIZE // 2: (10, 1e-4), MIDDLE_SIZE: (5, 1e-5), FINE_SIZE: (3, 1e-5)}  # size: steps, stiffness
_LENS_GAIN = 0.003  # in correlation; without distortion, a lens gains a tenth of this, or a third on real sensors
_LENS_SHARE = 0.04  # of the mismatch; on blurred frames and real sensors, a false lens removes up to half of this
_MOST_RECENTRINGS = 5
_FEWEST_FOR_DRIFT = 60  # over fewer pairs, no real clock drifts by as much as the estimate scatters


@dataclass(frozen=True)
class Fit:
    clock: Clock
    geometry: Geometry
    agreement: Agreement
    curve: tuple[tuple[float, float], ...] = ()  # (offset, correlation) around the best offset


class _Shifts:
    """One pair's event sums for every step of offset within a period either way."""

    def __init__(self, grid: EventGrid, window: tuple[int, int], period_us: float) -> None:
        shifts = np.arange(-STEPS, STEPS + 1) * period_us / STEPS
        edges, places = np.unique(
            np.rint(np.concatenate([window[0] + shifts, window[1] + shifts])), return_inverse=True
        )
        self._starts, self._ends = places.reshape(2, -1)
        self._totals = grid.sums(np.concatenate([edges[:1], edges]), LOOKAHEAD * period_us)
        for row in range(1, len(edges)):
            self._totals[row] += self._totals[row - 1]

    def at(self, step: int) -> np.ndarray:
        return detail(self._totals[self._ends[step + STEPS]] - self._totals[self._starts[step + STEPS]])


def _summit(scores: dict[int, float]) -> float:
    """The top of a parabola through the best step's neighbours and, on a broad peak, all steps nearly as good."""
    best = max(scores, key=scores.__getitem__)
    if best - 1 not in scores or best + 1 not in scores:
        return best
    near = [step for step, score in scores.items() if abs(step - best) <= 1 or score > scores[best] - 0.015]
    bend, slope, _ = np.polyfit(near, [scores[step] for step in near], 2)
    return float(np.clip(-slope / (2 * bend), min(near), max(near))) if bend < 0 else best


class Refinement:
    def __init__(self, video: VideoSignal, stream: EventStream) -> None:
        self.video, self.stream = video, stream

    def _matcher(self, pairs: list[FramePair], geometry: Geometry, size: int) -> Matcher:
        return Matcher(self.stream, self.video.size, pairs, geometry, size)

    def geometry(self, clock: Clock, geometry: Geometry, plan: dict[int, int], spread: bool = False) -> Fit:
        """Takes so many steps at each size of `plan`, on pairs near the middle or spread over the take."""
        pairs = (busiest if spread else central)(clock.shared(self.video, self.stream), 16 if spread else 6)
        for size, steps in plan.items():
            matcher = self._matcher(pairs, geometry, size)
            sums = matcher.event_sums(clock, precise=size >= MIDDLE_SIZE)
            geometry = matcher.improved(geometry, sums, steps, stiffness=0.1 if size < MIDDLE_SIZE else 1e-3)
        return Fit(clock, geometry, matcher.agreement(geometry, sums))

    def lens(self, clock: Clock, geometry: Geometry, size: int = FINE_SIZE) -> Geometry:
        """Adds a lens to a fitted homography and refits both, if that is clearly better at `size`."""
        pairs, distorted = busiest(clock.shared(self.video, self.stream), 16), geometry
        for each, (steps, stiffness) in _LENS_PLAN.items():
            matcher = self._matcher(pairs, geometry, each)
            if min(matcher.grid.size) < 2:
                return geometry
            sums = matcher.event_sums(clock, precise=each >= MIDDLE_SIZE)
            start = replace(distorted, lens=distorted.lens or matcher.neutral_lens(geometry))
            distorted = matcher.improved(start, sums, steps, stiffness)
            if each >= size:
                break
        without, with_lens = (matcher.agreement(each, sums).correlation for each in (geometry, distorted))
        # Content in one part of the view says little about the rest, so it takes that much more to convince.
        share = _LENS_SHARE * max(matcher.extrapolation(distorted, geometry), 1)
        return distorted if with_lens - without > max(_LENS_GAIN, share * (1 - without)) else geometry

    def offset(self, fit: Fit, refit: bool, spread: bool = False) -> Fit:
        """Climbs to the best offset. `refit` fits each one's geometry, as offset and shift trade off in a pan."""
        for _ in range(_MOST_RECENTRINGS):
            if not (shared := fit.clock.shared(self.video, self.stream)):
                break
            before, fit = fit.clock, self._climb(fit, busiest(shared, 24) if spread else central(shared, 8), refit)
            if abs(fit.clock.offset_us - before.offset_us) < 0.7 * self.video.period_us:
                break
        return fit

    def _climb(self, fit: Fit, pairs: list[FramePair], refit: bool) -> Fit:
        matcher, step_us = self._matcher(pairs, fit.geometry, MIDDLE_SIZE), self.video.period_us / STEPS
        shifts = [_Shifts(matcher.grid, fit.clock.window(pair), self.video.period_us) for pair in pairs]
        tried: dict[int, Fit] = {}

        def attempt(step: int) -> None:
            if step in tried or abs(step) > STEPS:
                return
            sums = np.stack([each.at(step) for each in shifts])
            geometry = tried[min(tried, key=lambda other: abs(other - step))].geometry if tried else fit.geometry
            geometry = matcher.improved(geometry, sums, 3, 1e-3) if refit else geometry
            tried[step] = Fit(fit.clock.shifted(step * step_us), geometry, matcher.agreement(geometry, sums))

        def best() -> int:
            return max(tried, key=lambda step: tried[step].agreement.correlation)

        attempt(0)
        for stride in (4, 2, 1):
            centre = None
            while centre != best():
                centre = best()
                attempt(centre - stride)
                attempt(centre + stride)
        for step in (best() - STEPS // 2, best() + STEPS // 2):
            attempt(step)
        summit = _summit({step: each.agreement.correlation for step, each in tried.items()})
        curve = tuple(sorted((each.clock.offset_us, each.agreement.correlation) for each in tried.values()))
        return replace(tried[best()], clock=fit.clock.shifted(summit * step_us), curve=curve)

    def lag(self, clock: Clock, geometry: Geometry, pair: FramePair) -> tuple[float, float, float]:
        """By how much one pair alone would move the offset, and its correlation after and before that."""
        matcher, steps = self._matcher([pair], geometry, MIDDLE_SIZE), range(-STEPS * 3 // 4, STEPS * 3 // 4 + 1)
        shifts = _Shifts(matcher.grid, clock.window(pair), self.video.period_us)
        scores = matcher.agreement(geometry, np.stack([shifts.at(step) for step in steps])).by_pair
        by_step = dict(zip(steps, scores.tolist(), strict=True))
        return _summit(by_step) * self.video.period_us / STEPS, max(by_step.values()), by_step[0]

    def drift(self, fit: Fit) -> Clock:
        """Follows the offset outwards from the middle, refitting a line each time the reach doubles."""
        clock, pairs = fit.clock, fit.clock.shared(self.video, self.stream)
        if len(pairs) < _FEWEST_FOR_DRIFT:
            return clock
        middle, reach = pairs[len(pairs) // 2].start_us, NEARBY_US
        waiting, found = busiest(pairs, 32), []
        while waiting:
            for pair in [pair for pair in waiting if abs(pair.start_us - middle) <= reach]:
                lag, score, _ = self.lag(clock, fit.geometry, pair)
                if score > fit.agreement.correlation / 2:
                    found.append(
                        (
                            pair.start_us - middle,
                            clock.offset_us - fit.clock.offset_us + clock.drift * pair.start_us + lag,
                        )
                    )
            waiting, reach = [pair for pair in waiting if abs(pair.start_us - middle) > reach], reach * 2
            if line := _significant_line(np.array(found), self.video.period_us):
                clock = Clock(fit.clock.offset_us + line[1] - line[0] * middle, line[0])
        return clock


def _significant_line(points: np.ndarray, period_us: float) -> tuple[float, float] | None:
    """Theil and Sen's slope and intercept, if the slope is more than the scatter could produce."""
    if len(points) < 4:
        return None
    x, y = points.T
    first, second = np.triu_indices(len(x), 1)
    slope = float(np.median((y[second] - y[first]) / (x[second] - x[first])))
    intercept = float(np.median(y - slope * x))
    scatter = 1.5 * np.median(np.abs(y - slope * x - intercept))
    matters = abs(slope) * np.ptp(x) > period_us / 50 and abs(slope) < LARGEST_DRIFT
    return (slope, intercept) if matters and abs(slope) * np.sqrt(len(x)) * x.std() > 3 * scatter else None
