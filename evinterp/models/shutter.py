"""Estimates how much of each frame period the shutter was open.

The flow between frames gives the blur of a shutter that never closes. Each shorter blur predicts its
own pattern of weakened frequencies, and the one that best fits the frames' spectra wins.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from evinterp.models.blur import PATCH, Patches
from evinterp.models.imaging import length, luma

SHARES = torch.linspace(0, 1.2, 49)
SHORTEST_SHARE = 0.18  # anything shorter is left alone, as sharp
_FLOOR = 0.04  # noise and imperfect flow fill a blur's spectral zeros to about this power
_MOST_PATCHES = 160
_CLEAR_GAIN = 0.01


def _misfits(image: Tensor, velocity: Tensor) -> Tensor:
    """[patch, share]: what each blur leaves unexplained of how a moving patch's spectrum varies with direction."""
    patches, device = Patches(image.shape), image.device
    power, motion = patches.log_power(luma(image)).flatten(0, 2), patches.means(velocity)[0].flatten(1).T
    axes = torch.fft.rfftfreq(PATCH, device=device), torch.fft.fftfreq(PATCH, device=device)
    frequency = torch.stack(torch.meshgrid(*axes, indexing="xy"))
    ring = (length(frequency)[0] * PATCH).round().long()
    band = (ring >= 2) & (ring <= PATCH // 4)
    power = power[:, band]
    useful = (power.mean(1) * (motion.norm(dim=1) > 2) - 100 * (motion.norm(dim=1) <= 2)).topk(
        min(_MOST_PATCHES, (len(power) + 1) // 2)
    )
    chosen = useful.indices[useful.values > -50]
    cycles = (motion[chosen] @ frequency[:, band])[:, None] * SHARES.to(device)[:, None]
    residue = power[chosen, None] - (cycles.sinc().square() + _FLOOR).log()
    # Scenes and lenses set how power falls with frequency, so only variation around each ring counts.
    rings = torch.nn.functional.one_hot(ring[band]).float()
    residue = residue - (residue @ rings / rings.sum(0).clamp(min=1)) @ rings.T
    weight = 1 / ring[band]
    return (residue.square() * weight).sum(2) / weight.sum()


def gain_profile(samples: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """How much better than no blur each of SHARES fits, from frames and their quarter-size velocities."""
    misfits = torch.cat([torch.ones(1, len(SHARES)), *(_misfits(image, velocity).cpu() for image, velocity in samples)])
    return (misfits[:, :1] / misfits).log().mean(0)


def estimate_shutter(samples: Iterable[tuple[Tensor, Tensor]]) -> float:
    """0 if the frames show no motion blur."""
    gains = gain_profile(samples)
    share = float(SHARES[gains.argmax()])
    return min(share, 1.0) if share >= SHORTEST_SHARE and gains.max() > _CLEAR_GAIN else 0.0
