"""Estimates how much of each frame period the shutter was open.

The flow between frames gives the blur of a shutter that never closes, and each shorter blur predicts
its own pattern of weakened frequencies. Scenes have grain and direction of their own, and cameras
shake between frames, so a small network weighs how well each pattern fits each patch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evinterp.ops.blur import PATCH, cepstra, log_power
from evinterp.ops.imaging import halve, length, luma, pad, pixel_grid, sample, shrink, smooth, smooth_widely, squash
from evinterp.ops.matching import FLOW_SCALE

SHARES = torch.linspace(0, 1, 21)
SHORTEST_SHARE = 0.18  # anything shorter is left alone, as sharp
_LIKELY_SHARP = 0.35  # deblurring a sharp clip does more harm than leaving a faint blur
_MOST_PATCHES = 32
_SLOWEST, _FASTEST = 1.5, 24  # pixels a period
_FLOORS = (0.02, 0.15)  # noise and imperfect flow fill a blur's spectral zeros to about this power
_NOISE_DIP = 0.35  # noise alone leaves up to this, in any direction that the scene has little detail in
_DEEPEST_RING = 0.5  # a deeper dip is the cepstrum's centre, which a blur of a few pixels reaches in any direction
_GRID = list(
    product((0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 26), (-20, -10, -4, 0, 4, 10, 20))
)  # along and across the motion


@dataclass(frozen=True)
class ShutterConfig:
    width: int = 64


class Moving(NamedTuple):
    """A frame's luma and its smoothed flows to the frames before and after, which span `periods` each."""

    image: Tensor
    backward: Tensor | None
    forward: Tensor | None
    periods: tuple[float, float] = (1, 1)

    @classmethod
    def of(cls, image: Tensor, flows: Sequence[Tensor | None], periods: tuple[float, float] = (1, 1)) -> "Moving":
        backward, forward = (None if flow is None else smooth_widely(flow, 4) for flow in flows)
        return cls(luma(image), backward, forward, periods)

    def halved(self) -> "Moving":
        backward, forward = (None if flow is None else halve(flow) / 2 for flow in (self.backward, self.forward))
        return Moving(halve(self.image), backward, forward, self.periods)

    def is_too_fast(self) -> bool:
        """Whether its longest possible blur would not fit in a patch, as it might in the `halved` frame."""
        sides = zip((self.backward, self.forward), self.periods, strict=True)
        speeds = [float(length(flow).median()) / periods for flow, periods in sides if flow is not None]
        return min(self.image.shape[2:]) >= 2 * PATCH and sum(speeds) > _FASTEST * len(speeds)


class ShutterFeatures(NamedTuple):
    patch: Tensor  # [patch, feature]
    fits: Tensor  # [patch, share, feature]
    moving: Tensor  # [patch]
    # For checking the network's answer, [patch, share, 2]:
    spectral_fits: Tensor  # as in `spectral_fit`, by a scene without and with directions of its own
    dips: Tensor  # the cepstrum's depth near the blur's end-to-end vector, and as far across the motion

    def spectral_fit(self) -> Tensor:
        """For each share, above 0 if its blur explains the moving patches' spectra better than no blur does."""
        return self.spectral_fits[self.moving].mean(0).amin(1)

    def dip(self) -> Tensor:
        """For each share, how much deeper the cepstra are along the motion. A lens and noise have no direction."""
        along, across = self.dips[self.moving].mean(0).unbind(1)
        return along - across.clamp(_NOISE_DIP, _DEEPEST_RING)


def _at(field: Tensor, centres: Tensor) -> Tensor:
    return sample(field, centres.T[None, :, None] / FLOW_SCALE)[0, :, 0].T


def _motion(frame: Moving, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Velocity and acceleration, [patch, 2]."""
    sides = zip((frame.backward, frame.forward), (-frame.periods[0], frame.periods[1]), strict=True)
    steps = [_at(flow, centres) / periods for flow, periods in sides if flow is not None]
    return (steps[0] + steps[-1]) / 2, steps[-1] - steps[0]


def _spectra(image: Tensor, centres: Tensor) -> Tensor:
    """Cut at whole pixels, since resampling would itself blur."""
    positions = centres.round()[:, :, None, None] + pixel_grid(PATCH, PATCH, image.device) - PATCH // 2
    return log_power(sample(image, positions)[:, 0])


def _axes(vector: Tensor) -> Tensor:
    """As columns: each vector, and the same turned by a right angle."""
    return torch.stack([vector, vector.flip(1) * vector.new_tensor([-1, 1])], 2)


def _aligned(spectra: Tensor, direction: Tensor) -> Tensor:
    """The spectra at _GRID."""
    places = _axes(direction) @ spectra.new_tensor(_GRID).T
    places = places * (1 - 2 * (places[:, :1] < 0)) + places.new_tensor([0, PATCH // 2])[:, None]
    return sample(smooth(torch.fft.fftshift(spectra, 1)[:, None]), places[:, :, None])[:, 0, 0]


class _Band:
    """The frequencies that are fitted, and how much of a spectrum each blur explains there."""

    def __init__(self, device: torch.device) -> None:
        axes = torch.fft.rfftfreq(PATCH, device=device), torch.fft.fftfreq(PATCH, device=device)
        frequency = torch.stack(torch.meshgrid(*axes, indexing="xy"))
        ring = (length(frequency)[0] * PATCH).round().long()
        self.mask = (ring >= 2) & (ring <= PATCH // 4)
        self._frequency, self._weight = frequency[:, self.mask], ring[self.mask].rsqrt()
        rings = F.one_hot(ring[self.mask] - 2).float()
        angles = torch.atan2(*self._frequency)[:, None] * torch.arange(2, 12, 2, device=device)
        # What the scene itself may account for: its contrast; its fall with frequency; its edges' directions.
        scenes = rings.sum(1, keepdim=True), rings, torch.cat([rings, angles.sin(), angles.cos()], 1)
        self._scenes = [torch.linalg.qr(scene * self._weight[:, None]).Q for scene in scenes]

    def blur(self, velocity: Tensor, floor: float) -> Tensor:
        cycles = (velocity @ self._frequency)[:, None] * SHARES.to(velocity)[:, None]
        return (cycles.sinc().square() + floor).log()

    def gains(self, spectra: Tensor, blur: Tensor, scenes: slice) -> list[Tensor]:
        residue = (spectra[:, None, self.mask] - blur) * self._weight
        total = residue.square().sum(2)
        misfits = [(total - (residue @ scene).square().sum(2)).clamp(min=0) + 1 for scene in self._scenes[scenes]]
        return [squash((misfit[:, :1] / misfit).log(), 0.1) for misfit in misfits]


@lru_cache
def _band(device: torch.device) -> _Band:
    with torch.inference_mode(False):
        return _Band(device)


def _least(image: Tensor, reach: int) -> Tensor:
    """Of each pixel and the eight that are `reach` away. On a CPU, this is many times quicker than pooling."""
    image = pad(image, reach)
    for axis in 2, 3:
        parts = [image.narrow(axis, step * reach, image.shape[axis] - 2 * reach) for step in range(3)]
        image = reduce(torch.minimum, parts)
    return image


def _dips(spectra: Tensor, velocity: Tensor) -> list[Tensor]:
    """The cepstrum at each blur's end-to-end vector, and its least values near there and a little further off.

    Each is [patch, 2, share]: along the motion, and across it.
    """
    exact = cepstra(spectra)[:, None]
    lags = _axes(velocity)[..., None] * SHARES.to(velocity)
    lowest = [near := _least(exact, 1), _least(near, 2)]
    values = sample(torch.cat([exact, *lowest], 1), lags + PATCH // 2, "zeros")
    return list(squash(values, 0.08).unbind(1))


def _velocities(before: Moving | None, frame: Moving, after: Moving | None, centres: Tensor) -> list[Tensor]:
    """Of the patches in the three frames. A missing frame is like the middle one."""
    sides = (before, frame.backward), (after, frame.forward)
    earlier, later = (_motion(other or frame, _moved(centres, flow))[0] for other, flow in sides)
    own = _motion(frame, centres)[0]
    if not (before and after and before.backward is not None and after.forward is not None):
        return [earlier, own, later]
    # A swinging camera is faster at the middle than its mean over two periods.
    excess = (2 * own - earlier - later) / 6
    share = (excess * own).sum(1, keepdim=True) / (own.square().sum(1, keepdim=True) + 1)
    return [earlier * (1 + share.clamp(-0.3, 0.3)), own + excess, later * (1 + share.clamp(-0.3, 0.3))]


def _moved(centres: Tensor, flow: Tensor | None) -> Tensor:
    return centres if flow is None else centres + _at(flow, centres)


def shutter_features(before: Moving | None, frame: Moving, after: Moving | None) -> ShutterFeatures:
    """About the frame's most textured moving patches. The frame must have a flow to each neighbour given."""
    device, hop = frame.image.device, PATCH // 2
    rows, columns = (max(extent // hop - 1, 1) for extent in frame.image.shape[2:])
    centres = (pixel_grid(rows, columns, device)[0].flatten(1).T + 1) * hop
    detail = shrink((frame.image - smooth_widely(frame.image, 2)).abs_(), FLOW_SCALE)
    texture = _at(smooth_widely(detail, 4), centres)
    moving = _motion(frame, centres)[0].norm(dim=1) > _SLOWEST
    chosen = (texture[:, 0] + moving).topk(min(_MOST_PATCHES, (2 * len(centres) + 2) // 3)).indices
    centres, band = centres[chosen], _band(device)
    spectra, acceleration = _spectra(frame.image, centres), _motion(frame, centres)[1]
    earlier, velocity, later = _velocities(before, frame, after, centres)
    speed, direction = velocity.norm(dim=1, keepdim=True), F.normalize(velocity)
    own, blurs = _aligned(spectra, direction), [band.blur(velocity, floor) for floor in _FLOORS]
    gains, dips = [band.gains(spectra, blur, slice(1, 3)) for blur in blurs], _dips(spectra, velocity)
    fits = [*gains[0], *gains[1], *(dip[:, 0] for dip in dips)]
    fits += [squash(speed * SHARES.to(device), 6), SHARES.to(device).expand(len(speed), -1) * 2 - 1]
    patch = [(own - own.mean(1, keepdim=True)) / 2, own.mean(1, keepdim=True) / 2, *_compared(acceleration, velocity)]
    patch += [squash(speed, 8), (speed + 1).log()]
    # The same piece of the scene, in a frame that moved differently, differs only by its blur.
    for other, flow, speeds in (before, frame.backward, earlier), (after, frame.forward, later):
        difference = spectra - _spectra((other or frame).image, _moved(centres, flow))
        fits += band.gains(difference, blurs[0] - band.blur(speeds, _FLOORS[0]), slice(0, 2))
        patch += [_aligned(difference, direction), *_compared(speeds - velocity, velocity)]
    checks = torch.stack(gains[-1], 2), -dips[-1].mT
    return ShutterFeatures(torch.cat(patch, 1), torch.stack(fits, 2), moving[chosen], *checks)


def _compared(vector: Tensor, velocity: Tensor) -> list[Tensor]:
    """A vector's parts along and across the velocity, relative to the speed."""
    along, across = (vector * velocity).sum(1), vector[:, 0] * velocity[:, 1] - vector[:, 1] * velocity[:, 0]
    parts = torch.stack([along, across], 1) / (velocity.square().sum(1, keepdim=True) + 1)
    return [squash(parts, 0.3), squash(parts.abs(), 0.3)]


class ShutterReader(nn.Module):
    def __init__(self, config: ShutterConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.patch = nn.Sequential(nn.Linear(3 * len(_GRID) + 15, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.context, self.fits = nn.Linear(width, width), nn.Linear(13, width)
        self.vote = nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))
        self.readout = nn.Linear(width, 1)
        self.prior = nn.Parameter(torch.zeros(len(SHARES)))

    def forward(self, inputs: ShutterFeatures) -> Tensor:
        """Log probabilities of SHARES: the patches' votes, each weighted by how telling it is."""
        patch = self.patch(inputs.patch)
        votes = self.vote(self.context(patch)[..., None, :] + self.fits(inputs.fits))[..., 0].float()
        weight = F.softplus(self.readout(patch).float()) * inputs.moving[..., None]
        return (10 * (votes * weight).sum(-2) / (weight.sum(-2) + 1) + self.prior).log_softmax(-1)


def chance_of_sharp(log_probabilities: Tensor) -> Tensor:
    return log_probabilities[..., : int((SHARES < SHORTEST_SHARE).sum())].exp().sum(-1)


def likeliest_share(log_probabilities: Tensor) -> Tensor:
    """The median; 0 if the frame may well be sharp."""
    median = SHARES.to(log_probabilities)[(log_probabilities.exp().cumsum(-1) < 0.5).sum(-1)]
    return median * (chance_of_sharp(log_probabilities) < _LIKELY_SHARP)
