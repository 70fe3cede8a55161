"""Motion blur along a trajectory, and its regularised inverse.

A trajectory is each point's displacement from mid-exposure at KNOTS, [batch, 4, 2, h, w], in full-size
pixels on a coarser grid. A phase is a time within the exposure, from -0.5 to 0.5.
"""

import math
from functools import lru_cache, reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops.imaging import enlarge, length, sample, targets, warp

KNOTS = (-0.5, -0.25, 0.25, 0.5)
PATCH = 64
_HOP = PATCH // 2
_KERNEL_SAMPLES = 32
_STEPS = 6


@lru_cache
def _knot_polynomials(device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        powers = torch.arange(1, len(KNOTS) + 1, dtype=torch.float64)
        coefficients = (torch.tensor(KNOTS)[:, None] ** powers).inverse()
        return powers.float().to(device), coefficients.float().to(device)


@lru_cache
def knot_phases(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(KNOTS, device=device)


def knot_weights(phases: Tensor) -> Tensor:
    """Lagrange weights [..., 4] of the curve through the knots and through zero at mid-exposure."""
    powers, coefficients = _knot_polynomials(phases.device)
    return ((phases[..., None] ** powers)[..., None] * coefficients).sum(-2)


def displacement(trajectory: Tensor, phase: Tensor) -> Tensor:
    """Where each point is at one phase per sample, [batch, 2, h, w]."""
    return (knot_weights(phase.reshape(-1))[..., None, None, None] * trajectory).sum(1)


def back_to_middle(trajectory: Tensor, phase: Tensor) -> Tensor:
    """The flow from a phase to mid-exposure, for a trajectory at quarter size."""
    shift = displacement(trajectory, phase)
    return -warp(shift, -shift / 4)


def extent(trajectory: Tensor) -> Tensor:
    """The blur's length in pixels, [batch, 1, h, w]."""
    return (
        length(trajectory[:, 0] - trajectory[:, 1])
        + length(trajectory[:, 1])
        + length(trajectory[:, 2])
        + length(trajectory[:, 3] - trajectory[:, 2])
    )


def even_phases(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) + 0.5) / count - 0.5


class Blur:
    """What a camera would record of sharp mid-exposure images, which are at 1/scale."""

    def __init__(self, trajectory: Tensor, scale: int = 1, samples: int | None = None) -> None:
        """By default, longer blurs take more `samples`."""
        if samples is None:
            lengths = extent(trajectory.detach()).flatten(1)
            longest = float(lengths.topk(1 + lengths.shape[1] // 20).values[:, -1].max()) / scale
            samples = min(max(math.ceil(longest / 1.5), 4), 20)
        phases = even_phases(samples, trajectory.device)
        self._positions = [targets(enlarge(back_to_middle(trajectory, phase) / scale, 4 // scale)) for phase in phases]

    def __call__(self, image: Tensor) -> Tensor:
        total = sample(image, self._positions[0])
        for positions in self._positions[1:]:
            total += sample(image, positions)
        return total / len(self._positions)


def flows_to_middle(trajectory: Tensor, phases: Tensor) -> Tensor:
    """`back_to_middle` for each of some phases, [phase, batch, 2, h, w]."""
    shifts = (knot_weights(phases) @ trajectory.transpose(0, 1).flatten(1)).view(-1, *trajectory.shape[2:])
    return warp(shifts, shifts * -0.25).neg_().unflatten(0, (len(phases), -1))


class SteppedBlur:
    """As `Blur`, at a cost that does not grow with its length: a few steps, each smeared along the chord."""

    def __init__(self, trajectory: Tensor, scale: int) -> None:
        steps = flows_to_middle(trajectory, even_phases(_STEPS, trajectory.device)) / scale
        self._steps = [enlarge(step, 4 // scale) for step in steps]
        smear = enlarge((trajectory[:, -1] - trajectory[:, 0]) / (3 * _STEPS * scale), 4 // scale)
        self._smears, self.batch = (smear, -smear), len(trajectory)

    def __call__(self, image: Tensor) -> Tensor:
        smeared = warp(image, self._smears[0]).add_(warp(image, self._smears[1])).add_(image)
        return reduce(Tensor.add_, (warp(smeared, step) for step in self._steps)).div_(3 * _STEPS)


@lru_cache
def _window(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        side = (math.pi * (torch.arange(PATCH, device=device) + 0.5) / PATCH).sin()
        return side[:, None] * side


def log_power(patches: Tensor) -> Tensor:
    """[..., PATCH, PATCH] to [..., PATCH, PATCH / 2 + 1]"""
    spectra = torch.fft.rfft2((patches - patches.mean((-2, -1), keepdim=True)) * _window(patches.device))
    return (spectra.real.square() + spectra.imag.square() + 0.01).log()


def cepstra(log_powers: Tensor) -> Tensor:
    """Lag 0 is at the centre. Blur leaves a dip at its end-to-end vector."""
    return torch.fft.fftshift(torch.fft.irfft2(log_powers, (PATCH, PATCH)), (-2, -1))


class Patches:
    """Half-overlapping windows of an image, within each of which the blur counts as uniform."""

    def __init__(self, size: torch.Size) -> None:
        self.size = size[-2], size[-1]
        self._cover: Tensor | None = None
        self._padding = (_HOP // 2, _HOP // 2 + -size[-1] % _HOP, _HOP // 2, _HOP // 2 + -size[-2] % _HOP)

    def _cut(self, image: Tensor, mode: str) -> Tensor:
        return F.pad(image, self._padding, mode).unfold(2, PATCH, _HOP).unfold(3, PATCH, _HOP)

    def spectra(self, image: Tensor, mode: str = "constant") -> Tensor:
        """[batch, channel, row, column, PATCH, PATCH / 2 + 1]"""
        return torch.fft.rfft2(self._cut(image, mode) * _window(image.device))

    def image(self, spectra: Tensor) -> Tensor:
        window = _window(spectra.device)
        patches = torch.fft.irfft2(spectra, (PATCH, PATCH)).mul_(window)
        if self._cover is None:
            self._cover = self._overlap(window.square().expand(1, 1, *patches.shape[2:]))
        return self._overlap(patches) / self._cover

    def _overlap(self, patches: Tensor) -> Tensor:
        batch, channels, rows, columns = patches.shape[:4]
        total = patches.new_zeros(batch, channels, rows + 1, _HOP, columns + 1, _HOP)
        quarters = patches.unflatten(5, (2, _HOP)).unflatten(4, (2, _HOP)).permute(4, 6, 0, 1, 2, 5, 3, 7)
        for down in (0, 1):
            for across in (0, 1):
                total[:, :, down : down + rows, :, across : across + columns] += quarters[down, across]
        return total.flatten(4).flatten(2, 3)[
            ..., _HOP // 2 : _HOP // 2 + self.size[0], _HOP // 2 : _HOP // 2 + self.size[1]
        ]

    def means(self, field: Tensor) -> Tensor:
        """A coarse field's mean about each patch's centre, [batch, channel, row, column]."""
        return F.avg_pool2d(field, _HOP * field.shape[-1] // self.size[1], ceil_mode=True)

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        """The way back from `means`."""
        cells = _HOP * like.shape[-1] // self.size[1]
        return F.interpolate(values, scale_factor=cells, mode="bilinear")[..., : like.shape[-2], : like.shape[-1]]

    def cepstra(self, luma: Tensor) -> Tensor:
        """[batch, row, column, PATCH, PATCH]"""
        return cepstra(log_power(self._cut(luma, "replicate")[:, 0]))


class Deconvolver:
    """Wiener filters for a trajectory, at 1/scale."""

    def __init__(self, size: torch.Size, trajectory: Tensor, scale: int) -> None:
        self.patches, device = Patches(size), trajectory.device
        knots = self.patches.means(trajectory.flatten(1, 2)).unflatten(1, (4, 2)) / scale
        weights = knot_weights(even_phases(_KERNEL_SAMPLES, device))
        x, y = (weights[:, :, None, None, None, None] * knots.permute(1, 2, 0, 3, 4)).sum(1).permute(1, 2, 3, 4, 0)
        down, across = torch.fft.fftfreq(PATCH, device=device), torch.fft.rfftfreq(PATCH, device=device)
        angles = -2 * math.pi * down[:, None] * y[..., None, :], -2 * math.pi * x[..., None] * across
        rows, columns = (torch.complex(angle.cos(), angle.sin()) for angle in angles)
        self.kernel = (rows @ columns / _KERNEL_SAMPLES)[:, None]
        self.power = self.kernel.real.square() + self.kernel.imag.square()
        self.roughness = 0.2 + 4 * (down[:, None] ** 2 + across**2).sqrt()  # fine detail is the fainter

    def __call__(self, error: Tensor, *dampings: float) -> list[Tensor]:
        """For each damping, the change to a sharp image that would remove `error` from its blur."""
        matched = self.patches.spectra(error) * self.kernel.conj()
        return [
            self.patches.image(matched * (self.power + damping * self.roughness).reciprocal()) for damping in dampings
        ]
