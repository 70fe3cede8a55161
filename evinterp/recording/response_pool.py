"""A recording's sensor response, pooled over the pairs of frames that tell it."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch

from evinterp.ops.response import USUAL_RESPONSE, PairFit, Response

_SAMPLES = 8  # pairs fitted around a moment, and as many over the whole recording
_LONGEST_STRIDE = 8  # in pairs; a sensor drifts with light and heat, over seconds at the least
_DISTANT_WEIGHT = 0.01  # so that the whole recording's pairs count only where the near ones tell nothing
_USUAL_WEIGHT = 1e-4  # likewise, against those
_REMEMBERED = 512


class ResponsePool:
    """Which pairs are fitted depends on the recording alone, so any range of it gets the whole clip's result.

    `fit_pair` fits a frame and the next, or gives None if they have no events. It is called only when needed.
    """

    def __init__(self, times_us: np.ndarray, fit_pair: Callable[[int], PairFit | None]) -> None:
        self._times_us, self._lock = times_us, threading.Lock()
        pairs = len(times_us) - 1
        self._stride = min(max(math.ceil(pairs / _SAMPLES), 1), _LONGEST_STRIDE)
        self._sampled = range(0, pairs, self._stride)
        self._spread = self._sampled[:: max(math.ceil(len(self._sampled) / _SAMPLES), 1)]

        @lru_cache(_REMEMBERED)
        def weighted_sum(index: int) -> np.ndarray:
            """A weight, then the response's values times that weight."""
            fitted = fit_pair(index)
            if fitted is None:
                return np.zeros(1 + len(USUAL_RESPONSE))
            return fitted.information * float(fitted.response.fit) ** 2 * np.array([1, *fitted.response.values()])

        self._weighted_sum = weighted_sum

    def settle(self, own: PairFit, time_us: int) -> Response:
        """The response for the pair that starts at a time: the recording's, as far as its frames miss what happened."""
        share = (1 - own.information) * own.returned
        if not share:
            return own.response
        index = int(np.searchsorted(self._times_us, time_us))
        nearest, reach = index // self._stride, _SAMPLES // 2
        near = self._sampled[max(nearest - reach + 1, 0) : nearest + reach + 1]
        total = self._sum({each: 1 - abs(each - index) / (reach * self._stride) for each in near})
        total += self._sum(dict.fromkeys(self._spread, _DISTANT_WEIGHT))
        pooled = Response.of(_mean(total), own.response.threshold.device)
        return Response(*(torch.lerp(*values, share) for values in zip(own.response, pooled, strict=True)))

    def overall(self) -> tuple[Response, bool]:
        """The whole recording's response, on the CPU, and whether it comes from the frames or is the usual one."""
        total = self._sum(dict.fromkeys(self._spread, _DISTANT_WEIGHT))
        return Response.of(_mean(total), torch.device("cpu")), bool(total[0] > _USUAL_WEIGHT)

    def _sum(self, weights: dict[int, float]) -> np.ndarray:
        with self._lock:
            sums = [weight * self._weighted_sum(index) for index, weight in weights.items() if weight > 0]
        return sum(sums, np.zeros(1 + len(USUAL_RESPONSE)))


def _mean(total: np.ndarray) -> list[float]:
    return list((total[1:] + _USUAL_WEIGHT * np.array(USUAL_RESPONSE)) / (total[0] + _USUAL_WEIGHT))
