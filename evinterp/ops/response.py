"""The sensor's response, fitted to the frames, and the brightness that its events then predict."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventMaps

DARK_LEVELS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.4)
USUAL_THRESHOLD = 0.2
USUAL_TIMING = (0.3, 0.55, 0.05)
# How firmly the threshold, the bias and the timing are held to their usual values. This settles
# pairs in which nothing moved, or everything moved back.
_PRIORS = (5e-5, 5e-4, 1e-4, 1e-4, 1e-4)


class Response(NamedTuple):
    """log(luma + dark) moves by `threshold` per signed event, plus `bias` per event of either sign.

    Counts alone trail the brightness, since a pixel fires only after a whole threshold of change,
    and later still if it is slow. Left in, that lag would shift every moving edge. `timing` weighs
    the maps `level`, `latest` and `coming`, in thresholds, to make up for it.

    `fit` is the share of the frames' difference that all this explains. Each is [batch, 1 or 3, 1, 1].
    """

    dark: Tensor
    threshold: Tensor
    bias: Tensor
    timing: Tensor
    fit: Tensor

    def change(self, maps: EventMaps) -> Tensor:
        total = (maps.positive * (self.bias + self.threshold)).addcmul_(maps.negative, self.bias - self.threshold)
        for plane, weight in zip(maps[2:], (self.timing * self.threshold).split(1, 1), strict=True):
            total.addcmul_(plane, weight)
        return total

    def log(self, luma: Tensor) -> Tensor:
        return (luma.clamp(min=0) + self.dark).log()

    def luma(self, log: Tensor) -> Tensor:
        return (log.clamp(max=1).exp() - self.dark).clamp(0, 1)


@torch.no_grad()
def fit_response(
    start: Tensor, end: Tensor, between: EventMaps, coverage: Tensor, free: Sequence[bool] = (True, True, True)
) -> Response:
    """Least squares between the change of two luma images and the change of the maps between them.

    All are best given at half size, where a slight misalignment does not pass for a low threshold.
    `free` says which of the timing weights are fitted; the others keep their usual values.
    """
    dark = start.new_tensor(DARK_LEVELS).view(1, -1, 1, 1)
    start, end = start.clamp(min=0), end.clamp(min=0)
    change = ((end + dark) / (start + dark)).log().flatten(2)
    positive, negative, *timings = between
    signed, count = positive - negative, positive + negative
    for plane, usual in zip(timings, USUAL_TIMING, strict=True):
        signed.add_(plane, alpha=usual)
    terms = torch.cat([signed, count, *map(torch.mul, timings, free)], 1).flatten(2)
    # The result is judged in luma, where an error in the log counts for more in bright parts.
    weight = ((coverage > 0.99) * ((start + end) / 2 + 0.2) ** 2 / (1 + count / 8)).flatten(2) / terms.shape[2]
    with torch.autocast(start.device.type, enabled=False):
        weighted = terms * weight
        normal, target = weighted @ terms.mT + start.new_tensor(_PRIORS).diag(), weighted @ change.mT
        target[:, 0] += _PRIORS[0] * USUAL_THRESHOLD
        solutions = torch.linalg.inv_ex(normal).inverse @ target
    fits = (solutions * target).sum(1) / ((change.square() * weight).sum(2) + 2 * _PRIORS[0] * USUAL_THRESHOLD**2)
    fit, best = fits.max(1)
    threshold, bias, extra = solutions[torch.arange(len(best)), :, best][..., None, None].split([1, 1, 3], 1)
    threshold = threshold.clamp(0.002, 1.5)
    return Response(
        dark.flatten()[best].view(-1, 1, 1, 1),
        threshold,
        bias.clamp(-threshold / 2, threshold / 2),
        (extra / threshold).clamp(-2, 2) + start.new_tensor(USUAL_TIMING).view(1, 3, 1, 1),
        fit.clamp(0, 1).view(-1, 1, 1, 1),
    )


def fit_blurred_response(
    lumas: Sequence[Tensor], maps: Sequence[EventMaps], coverage: Tensor, fit_lag: bool = True
) -> Response:
    """As `fit_response`, for two blurry frames and the maps at even instants of each exposure.

    The maps' mean predicts the mean of the log, not the log of the mean; a first fit tells the difference.
    """
    free = False, fit_lag, False  # averaged over an exposure, the three timing maps look alike
    means = [side.each(lambda plane: plane.mean(0, keepdim=True)) for side in maps]
    between = means[1].since(means[0])
    response = fit_response(lumas[0], lumas[1], between, coverage, free)
    for _ in range(2):
        swings = [response.change(side.since(mean)).clamp_(-5, 5) for side, mean in zip(maps, means, strict=True)]
        start, end = (
            (image + response.dark) / swing.exp_().mean(0, keepdim=True) - response.dark
            for image, swing in zip(lumas, swings, strict=True)
        )
        response = fit_response(start, end, between, coverage, free)
    return response
