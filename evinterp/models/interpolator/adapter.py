"""A stage that only fine-tuning adds: what one camera's frames look like, given its events just then.

Pretraining cannot know a sensor's delay, blur and offset, or the frames' noise. Raw counts from just
around the moment mean the same however far apart the frames are, so what this learns from whole
frames carries over to the moments between them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.pair import Evidence, Pair, Window
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import enlarge, luma, pixel_shuffle, smooth, squash

BIN_EDGES = (-0.25, -0.12, -0.05, 0, 0.05, 0.12, 0.25)  # around the moment, in periods of the frames tuned on
BINS = 2 * (len(BIN_EDGES) - 1)


class AdapterFeatures(NamedTuple):
    image: Tensor  # as the interpolator drew it
    candidates: Tensor  # changes that might improve it: two of luma, then one of colour
    features: Tensor
    coverage: Tensor


@torch.no_grad()
def adapter_features(
    pair: Pair, window: Window, evidence: Evidence, image: Tensor, warped: tuple[Tensor, Tensor], counts: Tensor
) -> AdapterFeatures:
    """`counts` has the events in each bin, within `window`."""
    image = image.clamp(0, 1)
    own = luma(image)
    colour = (image - own).expand(-1, 3, -1, -1)
    detail, event_residual = own - smooth(own), (evidence.estimate - own) * evidence.coverage
    differences = [
        2 * detail,
        event_residual,
        evidence.misfit.expand_as(own),
        luma(warped[1] - warped[0]),
        *(window.crop(levels[1]) - own for levels in pair.lumas),
        colour[:, ::2],
    ]
    coverage = evidence.coverage.expand_as(own)
    features = [
        squash(torch.cat(differences, 1), 0.04),
        squash(counts, 1),
        own * 4 - 2,
        coverage,
    ]
    candidates = [detail, event_residual / 2, colour - smooth(smooth(colour))]
    return AdapterFeatures(image, torch.cat(candidates, 1), torch.cat(features, 1), coverage)


class CameraAdapter(nn.Module):
    period_us: Tensor

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(BINS + 10, width, blocks, 7, stride=2)
        self.register_buffer("period_us", torch.ones(()))

    def has_learned(self) -> bool:
        return bool(self.trunk.readout.weight.any())

    def strength(self, time: Tensor, duration_us: float) -> Tensor:
        """It learned the errors of a moment a whole period from both frames. Nearer ones have smaller errors."""
        return (2 * (time * (1 - time)).abs() * duration_us / self.period_us).sqrt().clamp(max=1)

    def forward(self, inputs: AdapterFeatures, strength: Tensor | float = 1) -> Tensor:
        output = self.trunk([inputs.features])
        gates = enlarge(output[:, 4:], 2)
        change = (gates[:, :2] * inputs.candidates[:, :2]).sum(1, keepdim=True) + 0.05 * pixel_shuffle(output[:, :4])
        if inputs.image.shape[1] > 1:
            change = torch.addcmul(change, gates[:, 2:], inputs.candidates[:, 2:])
        # Where there are no events it would learn to blur, which suits only frames that are far apart.
        return torch.addcmul(inputs.image, change, inputs.coverage * strength)
