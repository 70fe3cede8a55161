"""Finds an alignment or checks a given one, and judges whether to believe it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from evinterp.alignment.clock import FEWEST_PAIRS, Clock, busiest, central, likely_offsets
from evinterp.alignment.geometry import Geometry
from evinterp.alignment.matcher import Matcher
from evinterp.alignment.refinement import FINE_SIZE, MIDDLE_SIZE, Fit, Refinement
from evinterp.alignment.search import GeometrySearch
from evinterp.alignment.signals import THUMBNAIL, EventGrid, VideoSignal
from evinterp.events.stream import EventStream

STILL = 0.002  # activity below this is what noise and compression alone give
LONGEST_SEARCH = 2_000_000  # frame periods of events
_ROUNDS = (16, 32, 96)  # how many more offsets each round tries
_FINALISTS = 4


class Unaligned(Exception):
    """Why the recordings cannot be aligned from their content."""


def _convincing(fit: Fit) -> bool:
    """Strong, found in many places, and about as good in most pairs as in the best."""
    correlation, significance, by_pair = fit.agreement
    return correlation > 0.3 and significance > 6 and np.median(by_pair) > 0.6 * by_pair.max()


def _peaked(fit: Fit, period_us: float) -> bool:
    """Whether the match is clearly worse a third of a period or more away, on both sides."""
    offsets, scores = np.array(fit.curve).T
    distances = (offsets - fit.clock.offset_us) / period_us
    return all(scores[side * distances > 0.33].min(initial=1) < scores.max() - 0.002 for side in (-1, 1))


class Solver:
    def __init__(self, video: VideoSignal, stream: EventStream) -> None:
        self.video, self.stream, self.refine = video, stream, Refinement(video, stream)
        self.moves = bool(video.activity.max() > STILL)

    def find(self, near: Clock | None, geometry: Geometry | None) -> Fit:
        """Searches for whichever of the offset and the geometry is not given; a given offset may be a period out."""
        if not self.moves:
            raise Unaligned("nothing moves in the video")
        offsets = (
            self._offsets()
            if near is None
            else (near.shifted(step * self.video.period_us / 2) for step in (0, -1, 1, -2, 2))
        )
        search, tried = GeometrySearch(self.stream, self.video.size), 0
        clocks = filter(self._overlaps, offsets)
        for count in _ROUNDS:
            batch = list(islice(clocks, count))
            tried += len(batch)
            guesses = self._ranked(search, batch, geometry)[:_FINALISTS]
            if guesses and geometry is None:  # the best geometry may have turned up at the wrong offset
                between = [clock.shifted(step * self.video.period_us / 4) for clock in batch for step in (0, 1)]
                guesses += self._ranked(search, [clock for clock in between if self._overlaps(clock)], guesses[0][1])[
                    : _FINALISTS // 2
                ]
            best = self._best(guesses, geometry is None)
            if best and (fit := self._finished(best, near, geometry is None)):
                return fit
        raise Unaligned(
            "no offset and geometry make the events match the frames" if tried else "they overlap by too few frames"
        )

    def _offsets(self) -> Iterator[Clock]:
        first, last = self.stream.facts.span_us
        if (last - first) / self.video.period_us > LONGEST_SEARCH:
            raise Unaligned(f"the events last more than {LONGEST_SEARCH:,} frame periods")
        activity = EventGrid(self.stream, THUMBNAIL).activity(self.video.period_us)
        return map(Clock, likely_offsets(self.video, activity, first)[: 10 * sum(_ROUNDS)].tolist())

    def _overlaps(self, clock: Clock) -> bool:
        return len(clock.shared(self.video, self.stream)) >= min(FEWEST_PAIRS, len(self.video.pairs))

    def _ranked(
        self, search: GeometrySearch, clocks: list[Clock], geometry: Geometry | None
    ) -> list[tuple[Clock, Geometry]]:
        scored = sorted((self._rough(search, clock, geometry) for clock in clocks), key=lambda each: -each[0])
        return [(clock, found) for score, clock, found in scored if score > scored[0][0] / 2]

    def _rough(self, search: GeometrySearch, clock: Clock, geometry: Geometry | None) -> tuple[float, Clock, Geometry]:
        pairs = central(clock.shared(self.video, self.stream), 4)
        if geometry is None:
            score, geometry = search.best(clock, pairs)
        else:
            matcher = Matcher(self.stream, self.video.size, pairs, geometry, THUMBNAIL)
            score = matcher.agreement(geometry, matcher.event_sums(clock)).correlation
        return score, clock, geometry

    def _best(self, guesses: list[tuple[Clock, Geometry]], refit: bool) -> Fit | None:
        """Refines the most promising offsets, since repeating motion makes several of them look right at first."""
        plan, period = dict.fromkeys((THUMBNAIL, 2 * THUMBNAIL), 5 * refit), self.video.period_us
        rough = [self.refine.geometry(clock, geometry, plan) for clock, geometry in guesses]
        rough.sort(key=lambda fit: -fit.agreement.correlation)
        fits: list[Fit] = []
        for fit in rough:
            promising = fit.agreement.correlation > max(0.2, 0.6 * rough[0].agreement.correlation)
            if promising and all(abs(fit.clock.offset_us - other.clock.offset_us) > 0.8 * period for other in fits):
                fits.append(self.refine.offset(fit, refit))
        fits = sorted(
            (fit for fit in fits if _convincing(fit) and self._overlaps(fit.clock)), key=self._merit, reverse=True
        )
        rivals = [fit for fit in fits[1:] if abs(fit.clock.offset_us - fits[0].clock.offset_us) > period]
        if rivals and self._merit(rivals[0]) > self._merit(fits[0]) - 0.005:
            raise Unaligned("the motion repeats, so that several offsets fit equally well")
        return fits[0] if fits else None

    def _merit(self, fit: Fit) -> float:
        """A short overlap matches by chance more easily than a long one."""
        return fit.agreement.correlation * len(fit.clock.shared(self.video, self.stream)) ** 0.05

    def _finished(self, fit: Fit, near: Clock | None, refit: bool) -> Fit | None:
        if not (peaked := _peaked(fit, self.video.period_us)):
            if near is None:
                raise Unaligned("the motion is so steady that a delay cannot be told from a shift")
            fit = replace(fit, clock=near)
        elif len(fit.clock.shared(self.video, self.stream)) > len(fit.agreement.by_pair):
            fit = self.refine.offset(replace(fit, clock=self.refine.drift(fit)), refit, spread=True)
        if not fit.clock.shared(self.video, self.stream):
            return None
        if refit:
            geometry = self.refine.geometry(fit.clock, fit.geometry, {MIDDLE_SIZE: 3, FINE_SIZE: 4}, True).geometry
            fit = replace(fit, geometry=self.refine.lens(fit.clock, geometry))
            if fit.geometry.lens and peaked:  # a delay may have stood in for some of the distortion
                fit = self.refine.offset(fit, refit, spread=True)
                if not fit.clock.shared(self.video, self.stream):
                    return None
                fit = replace(
                    fit, geometry=self.refine.geometry(fit.clock, fit.geometry, {FINE_SIZE: 3}, True).geometry
                )
        fit = replace(self.refine.geometry(fit.clock, fit.geometry, {MIDDLE_SIZE: 0}, spread=True), curve=fit.curve)
        return fit if _convincing(fit) and (near is not None or self._in_step(fit)) else None

    def _in_step(self, fit: Fit) -> bool:
        """Another moment of the same scene can match well on average, but then each pair wants its own offset."""
        shared = fit.clock.shared(self.video, self.stream)
        if len(shared) < min(2 * FEWEST_PAIRS, 0.7 * len(self.video.pairs)) and fit.agreement.correlation < 0.8:
            return False
        lags = [self.refine.lag(fit.clock, fit.geometry, pair) for pair in busiest(shared, 8)]
        astray = [
            abs(lag) > self.video.period_us / 8 and after - before > (1 - before) / 10 for lag, after, before in lags
        ]
        return sum(astray) <= len(astray) / 4

    def check(self, clock: Clock, geometry: Geometry, may_move: bool) -> Fit | None:
        """The given alignment, corrected where the events clearly fit better; None if they plainly do not fit."""
        given = self.refine.geometry(clock, geometry, {MIDDLE_SIZE: 0}, spread=True)
        if not self.moves:
            return given
        fit = self.refine.offset(given, refit=False, spread=True)
        if not _convincing(fit):
            weak = self.video.activity.max() < 4 * STILL or given.agreement.significance > 6
            return given if weak else None
        offsets, scores = np.array(fit.curve).T
        start = float(np.interp(clock.offset_us, offsets, scores, left=0, right=0))
        clearly_better = 1 - fit.agreement.correlation**2 < 0.8 * (1 - start**2)
        if not clearly_better or abs(fit.clock.offset_us - clock.offset_us) < self.video.period_us / 50:
            fit = replace(given, curve=fit.curve)
        if may_move and fit.clock.shared(self.video, self.stream):
            moved = self.refine.geometry(fit.clock, geometry, {2 * THUMBNAIL: 3, MIDDLE_SIZE: 3}, spread=True)
            distorted = self.refine.lens(fit.clock, moved.geometry, MIDDLE_SIZE)
            best = (
                self.refine.geometry(fit.clock, distorted, {MIDDLE_SIZE: 0}, spread=True) if distorted.lens else moved
            )
            if best.agreement.correlation > fit.agreement.correlation + 0.04:
                return self._finished(self.refine.offset(moved, refit=True), clock, refit=True) or fit
        return fit
