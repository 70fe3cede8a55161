"""Restores an exposure's four knots jointly, as changes to the middle that was carried to each."""

import torch
from torch import Tensor, nn

from evinterp.models.deblurrer.exposure import INSTANTS, Exposure
from evinterp.models.deblurrer.reblurring import describe
from evinterp.models.deblurrer.restoration import at_knots, motion_mask
from evinterp.models.deblurrer.unet import UNet
from evinterp.ops.blur import KNOTS, extent
from evinterp.ops.imaging import enlarge, halve, luma, pixel_shuffle, smooth, smooth_widely, squash

_COUNT = len(KNOTS)


class KnotDecoder(nn.Module):
    def __init__(self, width: int, blocks: int, level_blocks: int) -> None:
        super().__init__()
        self.unet = UNet(4 * _COUNT + 2, 14, 11 * _COUNT, width, blocks, level_blocks)

    def forward(self, exposure: Exposure, trajectory: Tensor, sharp: Tensor) -> Tensor:
        with torch.no_grad():
            middle = luma(sharp)
            carried, latents = at_knots(middle, trajectory), exposure.latents[:, :: INSTANTS // 4]
            from_events = (torch.cat([latents[:, :2], latents[:, 3:]], 1) - carried) * exposure.coverage
            # What a pixel's events got wrong at the middle, they may well get wrong throughout.
            offset = (latents[:, 2:3] - middle) * exposure.coverage
            recorded, detail = luma(exposure.blurry) - carried, carried - smooth(carried)
            planes = [
                from_events * 15,
                exposure.certainty * 2,
                recorded * 6,
                detail * 20,
                offset * 15,
                middle * 3 - 1.5,
            ]
            unevenness = extent(trajectory - smooth_widely(trajectory.flatten(1, 2), 2).view_as(trajectory))
            motion = [describe(trajectory), squash(unevenness, 1), squash(trajectory.flatten(1, 2), 8)]
            context = [enlarge(torch.cat(motion, 1), 2), halve(exposure.coverage), exposure.threshold * 3]
            mask = enlarge(motion_mask(exposure, trajectory), 4)
        fine, gates = self.unet(planes, context).split([8 * _COUNT, 3 * _COUNT], 1)
        residual, trust = pixel_shuffle(fine).split(_COUNT, 1)
        blend, sharpen, lift = enlarge(gates, 2).split(_COUNT, 1)
        change = (trust + 0.5) * from_events + blend * recorded + sharpen * detail + lift * offset
        return (change / 2 + 0.04 * residual) * mask
