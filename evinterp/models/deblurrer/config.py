"""The deblurrer's sizes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeblurrerConfig:
    motion_width: int = 48
    motion_blocks: int = 3
    coarse_width: int = 64
    coarse_blocks: int = 1
    fine_width: int = 32
    fine_blocks: int = 1
    latent_width: int = 48
    latent_blocks: int = 1
    unet_blocks: int = 1  # on the way down and up each coarser level; 0 selects the gated restorer
    fusion_width: int = 32  # only the gated restorer has this stage
    fusion_blocks: int = 2
