"""The gated restorer's last stage, which weighs the events' sharp frames."""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.deblurrer.tracking import Tracked
from evinterp.models.layers import Trunk
from evinterp.ops.blur import Blur, extent
from evinterp.ops.imaging import enlarge, halve, luma, pixel_shuffle, shrink, smooth, smooth_widely, squash

_CANDIDATES = 7


class EventFusion(nn.Module):
    """Decides, pixel by pixel, how far the events overrule the restored luma.

    A pixel that fired close to mid-exposure knows its brightness; one that did not knows it only
    to within a threshold.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.trunk = Trunk(_CANDIDATES + 2, width, blocks, 8 + _CANDIDATES - 1, stride=2, context=2 * _CANDIDATES + 6)

    def forward(self, exposure: Exposure, trajectory: Tensor, blur: Blur, tracked: Tracked, sharp: Tensor) -> Tensor:
        with torch.no_grad():
            own = sharp.detach().clamp(0, 1)
            step = exposure.threshold * (own + 0.04)  # the change of luma that one event stands for
            event_residual = exposure.latents[:, INSTANTS // 2, None] - own
            error, detail = luma(exposure.blurry) - blur(own), own - smooth(own)
            others = tracked.nearby - own, tracked.whole - own, error, detail, exposure.timing * step
            candidates = torch.cat([event_residual, *others], 1)
            features = [
                (candidates[:, :5] * 20).clamp_(-4, 4),
                exposure.timing * 2,
                (event_residual / (step + 0.003) * 2).clamp_(-4, 4),
                step * 12,
            ]
            sizes = halve(candidates.abs())
            grain = halve((event_residual - smooth(event_residual)).abs() / (step + 0.003))
            context = [
                squash(sizes, 0.02),
                squash(smooth_widely(sizes, 8), 0.02),
                squash(smooth_widely(grain, 16), 0.15),
                squash(halve(tracked.spread), 0.03),
                enlarge(squash(extent(trajectory), 8), 2),
                shrink(own, 2) * 2 - 1,
                halve(exposure.coverage),
                exposure.threshold * 3,
            ]
        output = self.trunk(features, context)
        trust, residual = pixel_shuffle(output[:, :8]).split(1, 1)
        change = trust * event_residual + (enlarge(output[:, 8:], 2) * candidates[:, 1:]).sum(1, keepdim=True)
        return sharp + (change / 2 + 0.03 * residual) * exposure.coverage
