"""The sensor's response, fitted to the frames, and the brightness that its events then predict."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.imaging import shrink

DARK_LEVELS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.4)
USUAL_THRESHOLD = 0.2


class Response(NamedTuple):
    """log(luma + dark) moves by `threshold` per signed event, plus `bias` per event of either sign.

    `fit` is the share of the frames' difference that this explains. Each is [batch, 1, 1, 1].
    """

    dark: Tensor
    threshold: Tensor
    bias: Tensor
    fit: Tensor

    def change(self, signed: Tensor, count: Tensor) -> Tensor:
        return (signed * self.threshold).addcmul_(count, self.bias)

    def log(self, luma: Tensor) -> Tensor:
        return (luma.clamp(min=0) + self.dark).log()

    def luma(self, log: Tensor) -> Tensor:
        return (log.clamp(max=1).exp() - self.dark).clamp(0, 1)


@torch.no_grad()
def fit_response(start: Tensor, end: Tensor, signed: Tensor, count: Tensor, coverage: Tensor) -> Response:
    """Least squares between the change of two luma images and the events between them."""
    dark = torch.tensor(DARK_LEVELS, device=start.device).view(1, -1, 1, 1)
    start, end = shrink(start.clamp(min=0), 2), shrink(end.clamp(min=0), 2)
    change = shrink(((end + dark) / (start + dark)).log(), 2)
    signed, count, coverage = (shrink(image, 4) for image in (signed, count, coverage))
    # The result is judged in luma, where an error in the log counts for more in bright parts.
    weight = (coverage > 0.99) * (shrink(start + end, 2) / 2 + 0.2) ** 2 / (1 + count / 8)

    def mean(a: Tensor, b: Tensor) -> Tensor:
        return (a * weight * b).mean((2, 3), keepdim=True)

    prior = 5e-5  # settles pairs in which nothing moved, or everything moved back
    ss, sn, nn = mean(signed, signed) + prior, mean(signed, count), mean(count, count) + 10 * prior
    cs, cn = mean(signed, change) + prior * USUAL_THRESHOLD, mean(count, change)
    determinant = ss * nn - sn * sn
    threshold, bias = (nn * cs - sn * cn) / determinant, (ss * cn - sn * cs) / determinant
    fit = (threshold * cs + bias * cn) / (mean(change, change) + 2 * prior * USUAL_THRESHOLD**2)
    best = fit.argmax(1, keepdim=True)
    dark, threshold, bias, fit = (v.expand_as(fit).gather(1, best) for v in (dark, threshold, bias, fit))
    threshold = threshold.clamp(0.002, 1.5)
    return Response(dark, threshold, bias.clamp(-threshold / 2, threshold / 2), fit.clamp(0, 1))
