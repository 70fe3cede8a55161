"""Small rigid pictures that follow a path: limbs, balls and overlays. Each is drawn only where it is."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.ops.imaging import pixel_grid, sample
from evinterp.simulation.motion import FIELD_SCALE

Pose = Callable[[np.ndarray], np.ndarray]  # times to matrices [time, 3, 3] from a sprite's pixels to the scene's


def rigid(centres: np.ndarray, angles: np.ndarray, stretch: np.ndarray | float = 1) -> np.ndarray:
    """Matrices that stretch along x, turn, and move the origin to `centres`, which are complex: x + iy."""
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    rows = [cos * stretch, -sin, centres.real, sin * stretch, cos, centres.imag, zero, zero, zero + 1]
    return np.stack(rows, 1).reshape(-1, 3, 3)


def _apply(matrices: np.ndarray, points: Tensor) -> Tensor:
    rows = torch.tensor(matrices[:, :2], dtype=torch.float32, device=points.device)[..., None, None]
    return torch.addcmul(rows[:, :, 2], rows[:, :, 0], points[:, :1]).addcmul_(rows[:, :, 1], points[:, 1:])


class Sprite:
    def __init__(self, picture: np.ndarray, origin: complex, pose: Pose, device: torch.device) -> None:
        """`picture` is [h, w, RGB and opacity]; `pose` places the point `origin` of it.

        Four more channels give its look at time 1, which it changes to from time 0.
        """
        self._picture = torch.tensor(picture, dtype=torch.float32, device=device).permute(2, 0, 1)[None].contiguous()
        self._centring, self._pose = rigid(np.array([-origin]), np.zeros(1)), pose
        height, width = picture.shape[:2]
        self._corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])

    def _matrices(self, times: Tensor) -> np.ndarray:
        return self._pose(times.cpu().numpy().astype(float)) @ self._centring

    def _patches(self, picture: Tensor, canvas: Tensor, times: Tensor, margin: int) -> list[tuple[Tensor, Tensor]]:
        """For each time at which the sprite is in view, a part of the canvas and the picture as it lies there."""
        matrices, limits = self._matrices(times), np.array(canvas.shape[:1:-1])
        corners = (matrices @ self._corners)[:, :2] - margin
        low, high = np.floor(corners.min(2)).clip(0, limits), np.ceil(corners.max(2)).clip(0, limits)
        shown = np.flatnonzero((high > low).all(1))
        if not len(shown):
            return []
        width, height = (high - low)[shown].max(0).astype(int).tolist()
        starts = np.minimum(low[shown], limits - (width, height)).astype(int)
        to_sprite = np.linalg.inv(matrices[shown]) @ rigid((starts + margin) @ (1, 1j), np.zeros(len(shown)))
        positions = _apply(to_sprite, pixel_grid(*canvas.shape[2:], canvas.device)[..., :height, :width])
        # Stacked into one tall image, all the times take one call.
        drawn = sample(picture, positions.transpose(0, 1).flatten(1, 2)[None], "zeros")[0]
        drawn = drawn.unflatten(1, (-1, height)).transpose(0, 1)
        if self._picture.shape[1] > 4:
            drawn = drawn[:, : drawn.shape[1] // 2].lerp(
                drawn[:, drawn.shape[1] // 2 :], times[shown.tolist()].clamp(0, 1).view(-1, 1, 1, 1)
            )
        return [
            (canvas[index, :, top : top + height, left : left + width], patch)
            for index, (left, top), patch in zip(shown.tolist(), starts.tolist(), drawn, strict=True)
        ]

    def draw(self, image: Tensor, times: Tensor, margin: int) -> None:
        for part, patch in self._patches(self._picture, image, times, margin):
            part.lerp_(patch[:3], patch[3:])

    def opacity(self, times: Tensor, size: int) -> Tensor:
        canvas = self._picture.new_zeros(len(times), 1, size, size)
        for part, patch in self._patches(self._picture[:, 3::4], canvas, times, 0):
            part.copy_(patch)
        return canvas

    def flow(self, starts: Tensor, ends: Tensor, size: int) -> Tensor:
        cells = size // FIELD_SCALE
        centres = pixel_grid(cells, cells, starts.device) * FIELD_SCALE + (FIELD_SCALE - 1) / 2
        return _apply(self._matrices(ends) @ np.linalg.inv(self._matrices(starts)) - np.eye(3), centres)


def smeared(picture: np.ndarray, pose: Pose, shutter: float) -> np.ndarray:
    """The picture with the motion blur that its origin has around time 0.5, for an exposure of `shutter` periods."""
    before, after = pose(np.array([0.4, 0.6]))
    return streaked(picture, np.linalg.solve(before[:2, :2], (after - before)[:2, 2]) * 5 * shutter)


def streaked(picture: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """The picture's mean along a straight way (x, y)."""
    reach = int(np.abs(travel).max() / 2) + 1
    kernel = np.zeros((2 * reach + 1, 2 * reach + 1), np.uint8)
    ends = (np.rint((reach + sign * travel / 2) * 16).astype(int).tolist() for sign in (-1, 1))
    cv2.line(kernel, next(ends), next(ends), 255, 1, cv2.LINE_AA, 4)
    return cv2.filter2D(picture, -1, kernel / kernel.sum(), borderType=cv2.BORDER_REPLICATE)
