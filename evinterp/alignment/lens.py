"""The distortion of one camera's lens against the other's."""

from dataclasses import dataclass, replace

import numpy as np

RADIUS_MARGIN = 1.1  # a lens reaches this far past the shared view, which grows a little as it is fitted
_RADII = np.linspace(0, 1, 257)
_INVERSION_STEPS = 8


@dataclass(frozen=True)
class Lens:
    """Moves event coordinates to where a homography can take them to the frames.

    With v = (point - centre) / radius and q = min(|v|², 1), a point moves by radius * (v * (k1 q + k2 q²) + s q).
    To first order, any radial distortions of both cameras about any centres add up to this and a homography.
    Holding q beyond the radius, where nothing was measured, keeps the polynomial from folding back.
    """

    centre: tuple[float, float]
    radius: float
    radial: tuple[float, float] = (0.0, 0.0)  # k1 and k2
    decentring: tuple[float, float] = (0.0, 0.0)  # s

    @property
    def coefficients(self) -> np.ndarray:
        return np.array([*self.radial, *self.decentring])

    def changed(self, step: np.ndarray) -> "Lens":
        k1, k2, x, y = (self.coefficients + step).tolist()
        return replace(self, radial=(k1, k2), decentring=(x, y))

    def terms(self, points: np.ndarray) -> np.ndarray:
        """How far each coefficient moves points [..., 2], as [4, ..., 2]."""
        v = (points - np.array(self.centre, points.dtype)) / self.radius
        q = np.minimum(np.square(v[..., :1]) + np.square(v[..., 1:]), 1)
        across, down = np.eye(2, dtype=points.dtype)
        return np.stack([v * q, v * q * q, across * q, down * q]) * self.radius

    def undistorted(self, points: np.ndarray) -> np.ndarray:
        return points + np.tensordot(self.coefficients.astype(points.dtype), self.terms(points), 1)

    def distorted(self, points: np.ndarray) -> np.ndarray:
        """The inverse. The radial part is read from a table, and the slight decentring is iterated."""
        target, scales, q = (points - self.centre) / self.radius, self.radial_stretch(_RADII), np.zeros(1)
        for _ in range(_INVERSION_STEPS):
            radial = target - q * self.decentring
            length = np.hypot(radial[..., :1], radial[..., 1:])
            scale = np.interp(length, _RADII * scales, scales)
            q = np.minimum(np.square(length / scale), 1)
        return radial / scale * self.radius + self.centre

    def radial_stretch(self, distance: np.ndarray | float) -> np.ndarray:
        """The factor by which undistorting moves a point outwards, at up to one radius from the centre."""
        return np.asarray(1 + self.radial[0] * distance**2 + self.radial[1] * distance**4)

    @property
    def plausible(self) -> bool:
        """Whether it is far from folding the picture over, which also makes `distorted` converge."""
        if not (np.abs([*self.centre, self.radius, *self.coefficients]).max() < 1e6 and self.radius >= 1):
            return False
        slopes = np.diff(_RADII * self.radial_stretch(_RADII)) / _RADII[1]
        return bool(slopes.min() > max(0.15, 4 * np.hypot(*self.decentring)) and slopes.max() < 10)
