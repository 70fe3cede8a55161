"""Estimates each frame's exposure from its own blur, steadied by the frames around it in the same shot."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.frame import Frame, with_neighbours
from evinterp.inference.match import match
from evinterp.inference.pixels import decode
from evinterp.inference.runtime import Runtime
from evinterp.models.deblurrer.shutter import (
    SHARES,
    Moving,
    ShutterReader,
    chance_of_sharp,
    likeliest_share,
    shutter_features,
)
from evinterp.ops.blurred_flow import blurred_flow
from evinterp.recording.recording import Recording

REACH = 8  # frames on either side that have a say
_BLOCK = 24  # frames that are read at once
_REMEMBERED_BLOCKS = 64
# From one frame to the next, an exposure mostly stays, at times drifts by about `_DRIFT`, and seldom jumps.
_DRIFTS, _JUMPS, _DRIFT = 0.15, 0.02, 0.15
_OTHERS_WEIGHT = 0.6  # frames of one scene mislead alike, so together they tell less than their number
_CHECKED = 7  # frames that share in the check, so that its outcome does not flicker
_SURELY, _POSSIBLY, _CONCEIVABLY, _HARDLY = 0.9, 0.2, 0.003, 1e-4  # chances of being sharp
_POOR_FIT, _CLEAR_FIT = -0.3, 0.08  # what a curved blur can fall to, and what one of two or three pixels gives
_CLEAR_DIP = 0.08  # a scene's own directions leave less


class Reading(NamedTuple):
    """Of one frame, for each of SHARES."""

    likelihood: Tensor  # its log
    fit: Tensor
    dip: Tensor


class Evidence(NamedTuple):
    reading: Reading | None  # None if nothing moves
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
        return frame_share(evidence, index - around.start, self._network.prior)

    def _read(self, block: int) -> list[Evidence]:
        source, runtime = self._recording.frames, self._runtime
        wanted = range(block * _BLOCK, min((block + 1) * _BLOCK, len(source)))
        frames = match(decode(source, wanted, runtime, 2), runtime, True, self._cuts, blurred_flow)
        return [
            Evidence(self._reading(before, frame, after), frame.cut_before)
            for before, frame, after in with_neighbours(frames)
            if frame.index in wanted
        ]

    def _reading(self, before: Frame | None, frame: Frame, after: Frame | None) -> Reading | None:
        before, after = before if frame.backward else None, after if frame.forward else None
        if not (before or after):
            return None
        outlined = any(each and each.picture.alpha is not None for each in (before, frame, after))
        earlier, later = (self._moving(each, outlined) if each else None for each in (before, after))
        own = self._moving(frame, outlined)
        while own.is_too_fast():
            earlier, own, later = earlier and earlier.halved(), own.halved(), later and later.halved()
        features = shutter_features(earlier, own, later)
        if not features.moving.any():
            return None
        return Reading(self._network(features) - self._network.prior, features.spectral_fit(), features.dip())

    def _moving(self, frame: Frame, outlined: bool) -> Moving:
        times, period = self._recording.frames.times_us, self._recording.timeline.period_us
        links = frame.backward, frame.forward
        before, after = (abs(float(times[link.to] - times[frame.index])) / period if link else 1.0 for link in links)
        image = frame.picture.with_outline() if outlined else frame.picture.colour
        return Moving.of(image, [link.flow if link else None for link in links], (before, after))


def frame_share(evidence: list[Evidence], index: int, prior: Tensor) -> float:
    """How much of the period one of some consecutive frames was exposed for; 0 if it is to be left alone."""
    first = max(each for each in range(index + 1) if not each or evidence[each].cut_before)
    stop = next((each for each in range(index + 1, len(evidence)) if evidence[each].cut_before), len(evidence))
    shot, index = [each.reading for each in evidence[first:stop]], index - first
    share = _steadied(shot, index, prior) if any(shot) else 0
    return 0.0 if _contradicted(shot, index, share, prior) else share


def _steadied(shot: list[Reading | None], index: int, prior: Tensor) -> float:
    """By a hidden Markov chain."""
    drift = (-0.5 * ((SHARES[:, None] - SHARES) / _DRIFT) ** 2).softmax(1)
    change = (1 - _DRIFTS - _JUMPS) * torch.eye(len(SHARES)) + _DRIFTS * drift + _JUMPS * prior.softmax(0)
    likelihoods = [each.likelihood if each else torch.zeros_like(prior) for each in shot]
    belief = prior + likelihoods[index]
    for side in likelihoods[:index], likelihoods[:index:-1]:
        message = torch.zeros_like(prior)
        for likelihood in side:  # from the furthest inwards
            message = (change @ (message + _OTHERS_WEIGHT * likelihood).softmax(0)).log()
        belief += message
    return float(likeliest_share(belief.log_softmax(0)))


def _contradicted(shot: list[Reading | None], index: int, share: float, prior: Tensor) -> bool:
    """Whether the frames, each by itself, show no such blur. Soft focus leaves each in doubt, yet doubts add up."""

    def sharp(reading: Reading) -> float:
        return float(chance_of_sharp((reading.likelihood + prior).log_softmax(0)))

    first = max(min(index - _CHECKED // 2, len(shot) - _CHECKED), 0)
    own, near = shot[index], [each for each in shot[first : first + _CHECKED] if each]
    if not own:
        return False
    column = (SHARES - share).abs().argmin()
    fit, dip = np.median([(each.fit[column], each.dip[column]) for each in near], 0)
    if dip > _CLEAR_DIP:
        most = np.interp(fit, (_POOR_FIT, _CLEAR_FIT), (_CONCEIVABLY, _POSSIBLY))
    else:
        most = np.interp(dip, (0, _CLEAR_DIP), (_HARDLY, _CONCEIVABLY))
    return sharp(own) > _SURELY or bool(np.median(np.log([sharp(each) + 1e-9 for each in near])) > np.log(most))
