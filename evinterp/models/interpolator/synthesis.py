"""The interpolator's last stage."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import MEMORY, Moment
from evinterp.models.interpolator.recolouring import recolouring
from evinterp.models.layers import Trunk
from evinterp.ops.imaging import (
    enlarge,
    halve,
    luma,
    pixel_shuffle,
    smooth,
    squash,
)


class Synthesis(nn.Module):
    """Blends the warped frames and draws, from the integrated events, what warping cannot."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(7, width, blocks, 13, stride=2, context=MEMORY + 11)

    def forward(self, moment: Moment, first: Tensor, second: Tensor, memory: Tensor, recolour: bool) -> Tensor:
        evidence, window = moment.evidence, moment.window
        memory = enlarge(memory, 2)
        odds = moment.odds(memory)
        first_luma, second_luma = luma(first), luma(second)
        disagreement = second_luma - first_luma
        blend = torch.addcmul(first_luma, disagreement, enlarge(odds.sigmoid(), 2))
        detail = blend - smooth(blend)
        event_residual = (evidence.estimate - blend) * evidence.coverage
        features = [
            (event_residual.detach() * 20).clamp_(-4, 4),
            (disagreement.detach() * 20).clamp_(-4, 4),
            (detail.detach() * 30).clamp_(-4, 4),
            (evidence.misfit * 20).clamp_(-4, 4),
            evidence.timing,
            (event_residual.detach() / (blend.detach() + 0.04).mul_(evidence.response.threshold / 2 + 0.01)).clamp_(
                -4, 4
            ),
        ]
        context = [
            memory,
            squash(moment.counts[2][:, ::2] + moment.counts[2][:, 1::2], 0.3),
            squash(halve(event_residual.detach().abs()), 0.03),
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
        event_residual = (evidence.estimate - warped) * evidence.coverage
        result = torch.addcmul(warped, event_residual, (2 * trust - 1).sigmoid())
        result = result.addcmul(smooth(event_residual), enlarge(broad / 2, 2)).addcmul(detail, enlarge(sharpen, 2))
        result = result.addcmul(evidence.misfit, enlarge(lean / 4, 2)).add(residual, alpha=0.03)
        if colour.shape[1] == 1:
            return result
        # Colour differences grow with brightness, though less than in proportion.
        own = luma(colour)
        gain = (result.clamp(min=0) + 0.3) / (own + 0.3)
        image = torch.addcmul(result - own * gain, colour, gain)
        return image + recolouring(image, own, moment.coverage[2]) if recolour else image

    def _read(self, features: list[Tensor], context: list[Tensor]) -> list[Tensor]:
        """Five half-size gates, then the full-size trust in the events and the residual."""
        output = self.trunk(features, context)
        return [*output[:, :5].split(1, 1), *pixel_shuffle(output[:, 5:]).split(1, 1)]
