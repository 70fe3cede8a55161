"""Estimates each frame's exposure from its own blur, steadied by the frames around it in the same shot."""

import threading
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.inference.frame import Frame, with_neighbours
from evinterp.inference.match import match
from evinterp.inference.pixels import decode
from evinterp.inference.runtime import Runtime
from evinterp.models.deblurrer.shutter import SHARES, Moving, ShutterReader, likeliest_share, shutter_features
from evinterp.ops.blurred_flow import blurred_flow
from evinterp.recording.recording import Recording

REACH = 8  # frames on either side that have a say
_BLOCK = 24  # frames that are read at once
_REMEMBERED_BLOCKS = 64
# From one frame to the next, an exposure mostly stays, at times drifts by about `_DRIFT`, and seldom jumps.
_DRIFTS, _JUMPS, _DRIFT = 0.05, 0.01, 0.12
_OTHERS_WEIGHT = 0.6  # frames of one scene mislead alike, so together they tell less than their number


class Evidence(NamedTuple):
    likelihood: Tensor | None  # the log, for each of SHARES; None if nothing moves
    cut_before: bool


class EstimatedLengths:
    """In microseconds, by frame. Each is found when first needed, and does not depend on which others were."""

    def __init__(self, recording: Recording, network: ShutterReader, cuts: bool = True) -> None:
        """`network` is on the CPU, so that any thread may ask."""
        self._recording, self._network, self._cuts = recording, network, cuts
        self._runtime, self._lock = Runtime(torch.device("cpu")), threading.Lock()
        self._block, self._share = lru_cache(_REMEMBERED_BLOCKS)(self._read), lru_cache(_BLOCK)(self._estimate)

    def __getitem__(self, index: int) -> float:
        with self._lock:
            return self._runtime.run(self._share, index) * self._recording.timeline.period_us

    def _estimate(self, index: int) -> float:
        around = range(max(index - REACH, 0), min(index + REACH + 1, len(self._recording.frames)))
        evidence = [self._block(each // _BLOCK)[each % _BLOCK] for each in around]
        return steadied_share(evidence, index - around.start, self._network.prior)

    def _read(self, block: int) -> list[Evidence]:
        source, runtime = self._recording.frames, self._runtime
        wanted = range(block * _BLOCK, min((block + 1) * _BLOCK, len(source)))
        frames = match(decode(source, wanted, runtime, 2), runtime, True, self._cuts, blurred_flow)
        return [
            Evidence(self._likelihood(before, frame, after), frame.cut_before)
            for before, frame, after in with_neighbours(frames)
            if frame.index in wanted
        ]

    def _likelihood(self, before: Frame | None, frame: Frame, after: Frame | None) -> Tensor | None:
        before, after = before if frame.backward else None, after if frame.forward else None
        if not (before or after):
            return None
        outlined = any(each and each.picture.alpha is not None for each in (before, frame, after))
        earlier, later = (self._moving(each, outlined) if each else None for each in (before, after))
        own = self._moving(frame, outlined)
        while own.is_too_fast():
            earlier, own, later = earlier and earlier.halved(), own.halved(), later and later.halved()
        features = shutter_features(earlier, own, later)
        return self._network(features) - self._network.prior if features.moving.any() else None

    def _moving(self, frame: Frame, outlined: bool) -> Moving:
        times, period = self._recording.frames.times_us, self._recording.timeline.period_us
        links = frame.backward, frame.forward
        before, after = (abs(float(times[link.to] - times[frame.index])) / period if link else 1.0 for link in links)
        image = frame.picture.with_outline() if outlined else frame.picture.colour
        return Moving.of(image, [link.flow if link else None for link in links], (before, after))


def steadied_share(evidence: list[Evidence], index: int, prior: Tensor) -> float:
    """One of some consecutive frames' shares of the period, by a hidden Markov chain over those in its shot."""
    first = max(each for each in range(index + 1) if not each or evidence[each].cut_before)
    stop = next((each for each in range(index + 1, len(evidence)) if evidence[each].cut_before), len(evidence))
    own, likelihoods = evidence[index].likelihood, [each.likelihood for each in evidence]
    if all(each is None for each in likelihoods[first:stop]):
        return 0.0
    drift = (-0.5 * ((SHARES[:, None] - SHARES) / _DRIFT) ** 2).softmax(1)
    change = (1 - _DRIFTS - _JUMPS) * torch.eye(len(SHARES)) + _DRIFTS * drift + _JUMPS * prior.softmax(0)
    belief = prior if own is None else prior + own
    for side in likelihoods[first:index], likelihoods[index + 1 : stop][::-1]:
        message = torch.zeros_like(prior)
        for likelihood in side:  # from the furthest inwards
            message = (
                change @ (message if likelihood is None else message + _OTHERS_WEIGHT * likelihood).softmax(0)
            ).log()
        belief = belief + message
    return float(likeliest_share(belief.log_softmax(0)))
