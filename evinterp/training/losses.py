"""Loss terms and scores. Each returns one value per sample."""

from torch import Tensor

from evinterp.ops.imaging import length


def squared_error(image: Tensor, truth: Tensor) -> Tensor:
    return (image - truth).square().mean((1, 2, 3))


def psnr(image: Tensor, truth: Tensor) -> Tensor:
    """Capped at 50 dB, so that a still sample cannot dominate a mean."""
    return -10 * (squared_error(image.clamp(0, 1), truth) + 1e-5).log10()


def frame_loss(image: Tensor, truth: Tensor, weight: Tensor | float = 1, least: float = 1e-4) -> Tensor:
    """Logs of the squared and the absolute error, so that easy and hard samples pull alike.

    Samples whose squared error is under `least` pull less.
    """
    error = image - truth
    weighted = error * weight
    squared, absolute = (weighted * error).mean((1, 2, 3)), weighted.abs().mean((1, 2, 3))
    return 0.4 * (squared + least).log() + 0.2 * (absolute + 5e-3).log()


def flow_loss(flows: Tensor, truth: Tensor, weight: Tensor | float = 1) -> Tensor:
    """End-point error of stacked flows, softened so that hopeless pixels do not drown the others."""
    errors = length((flows - truth).unflatten(1, (-1, 2)))[:, :, 0]
    return ((errors + 0.5).log() * weight).mean((1, 2, 3))
