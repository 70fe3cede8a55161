"""Deconvolution unrolled into learned steps: blur the estimate again, compare it with what was recorded, correct it."""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.coarse import CoarseInputs, CoarseStep
from evinterp.models.deblurrer.config import DeblurrerConfig
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.fine import FineInputs, FineStep
from evinterp.models.deblurrer.knots import KnotDecoder
from evinterp.models.deblurrer.reblurring import from_chroma, to_chroma
from evinterp.models.deblurrer.restoration import Restoration, motion_mask
from evinterp.ops.imaging import enlarge

COARSE_STEPS = 2  # with the same weights


class UnrolledRestorer(nn.Module):
    def __init__(self, config: DeblurrerConfig) -> None:
        super().__init__()
        self.coarse = CoarseStep(config.coarse_width, config.coarse_blocks, config.unet_blocks)
        self.fine = nn.ModuleList(
            FineStep(config.fine_width, config.fine_blocks, config.unet_blocks, sides) for sides in (2, 0)
        )
        self.knots = KnotDecoder(config.latent_width, config.latent_blocks, config.unet_blocks)

    def forward(self, exposure: Exposure, trajectory: Tensor) -> Restoration:
        # A training step must do the same work for any batch.
        events, device = self.training or bool(exposure.coverage.any()), trajectory.device.type
        with torch.no_grad(), torch.autocast(device, enabled=False):
            coarse = CoarseInputs(exposure, trajectory.detach(), events)
            estimates = [coarse.start(trajectory.detach())]
        for _ in range(COARSE_STEPS):
            estimates.append(self.coarse(coarse, estimates[-1]))
        last = estimates[-1]
        with torch.no_grad(), torch.autocast(device, enabled=False):
            fine = FineInputs(coarse, last)
            mask = enlarge(motion_mask(exposure, last.trajectory), 4)
        sharp, memory = fine.blurry + enlarge(last.luma - coarse.blurry, 2), enlarge(last.memory, 2)
        drafts = [each.luma + from_chroma(each.chroma) for each in estimates[1:]] if self.training else []
        for step in self.fine:
            sharp, memory = step(fine, sharp, memory)
            drafts.append(sharp)
        change = sharp - fine.blurry
        if exposure.blurry.shape[1] > 1:
            change = change + enlarge(from_chroma(last.chroma - to_chroma(coarse.colour)), 2)
        return Restoration(
            torch.addcmul(exposure.blurry, change, mask),
            last.trajectory,
            drafts[:-1],
            [each.trajectory for each in estimates[1:]],
            [each.gamma for each in estimates[1:]],
        )

    def knot_corrections(self, exposure: Exposure, trajectory: Tensor, sharp: Tensor) -> Tensor:
        return self.knots(exposure, trajectory, sharp)
