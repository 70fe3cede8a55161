"""Scores a geometry at one resolution, and improves it by Gauss-Newton steps."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry, pixel_centres, projected
from evinterp.alignment.lens import RADIUS_MARGIN, Lens
from evinterp.alignment.signals import EventGrid, FramePair, detail, scaling, shrunk
from evinterp.events.stream import EventStream

_BLOCK = 8


class Agreement(NamedTuple):
    correlation: float
    significance: float  # in standard deviations; high only if many separate places agree
    by_pair: np.ndarray


class Matcher:
    """Compares some frame pairs with event sums, on a grid of the sensor `longer_side` cells across."""

    def __init__(
        self, stream: EventStream, frame_size: tuple[int, int], pairs: list[FramePair], near: Geometry, longer_side: int
    ) -> None:
        self.pairs = pairs
        sensor_per_frame = np.sqrt(abs(np.linalg.det(near.matrix[:2, :2] / near.matrix[2, 2])))
        # Cells much finer than the kept frames' pixels would only add noise.
        finest = max(stream.facts.size) / sensor_per_frame / max(frame_size) * max(pairs[0].first.shape) * 1.4
        self.grid = EventGrid(stream, max(min(longer_side, int(finest)), 16))
        across = max(frame_size) * sensor_per_frame / self.grid.cell
        self._changes = [detail(shrunk(pair.change(), across)) for pair in pairs]
        height, width = self._changes[0].shape
        self._to_frame = scaling(frame_size[1] / width, frame_size[0] / height)

    def event_sums(self, clock: Clock, precise: bool = False) -> np.ndarray:
        return np.stack([detail(self.grid.between(*clock.window(pair), precise)) for pair in self.pairs])

    @cached_property
    def _cells(self) -> np.ndarray:
        """The event coordinates of the cells' centres."""
        return projected(pixel_centres(self.grid.size), np.linalg.inv(self.grid.from_sensor))

    def warped(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
        """The frames' changes as the sensor would see them, and where it sees them."""
        places = projected(geometry.in_frame(self._cells), np.linalg.inv(self._to_frame))
        area = cv2.remap(np.ones_like(self._changes[0]), places, None, cv2.INTER_LINEAR)
        seen = cv2.erode(area, np.ones((3, 3)), borderType=cv2.BORDER_CONSTANT, borderValue=(0,)) > 0.99
        # Bilinear sampling blurs least at whole shifts, which would pull the fit towards them.
        warped = np.stack([cv2.remap(change, places, None, cv2.INTER_CUBIC) for change in self._changes])
        return -warped if geometry.inverted else warped, seen

    def agreement(self, geometry: Geometry, sums: np.ndarray) -> Agreement:
        """`sums` has one image for each pair or, if there is one pair, any number."""
        warped, seen = self.warped(geometry)
        warped, sums = warped * seen, sums * seen
        products = warped * sums
        cross, own, other = products.sum((1, 2)), np.square(warped).sum((1, 2)), np.square(sums).sum((1, 2))
        by_pair = cross / np.sqrt(own * other + 1e-12)
        weights = np.sqrt(np.sqrt(own)) * np.ones(len(sums))
        blocks = np.add.reduceat(
            np.add.reduceat(products, range(0, seen.shape[0], _BLOCK), 1), range(0, seen.shape[1], _BLOCK), 2
        )
        blocks = np.sign(blocks) * np.sqrt(np.abs(blocks))
        significance = blocks.sum() / np.sqrt(np.square(blocks).sum() + 1e-12)
        return Agreement(float(by_pair @ weights / (weights.sum() + 1e-12)), float(significance), by_pair)

    def neutral_lens(self, geometry: Geometry) -> Lens:
        """One that does not distort yet, and spans what both cameras see."""
        _, seen = self.warped(geometry)
        points = self._cells[seen] if seen.sum() > 1 else self._cells.reshape(-1, 2)
        centre = (points.min(0) + points.max(0)) / 2
        radius = RADIUS_MARGIN * np.linalg.norm(points - centre, axis=1).max()
        return Lens((float(centre[0]), float(centre[1])), max(float(radius), 1))

    def extrapolation(self, geometry: Geometry, other: Geometry) -> float:
        """How many times further apart two geometries are over the shared view than where the frames change."""
        warped, seen = self.warped(geometry)
        apart = np.square(geometry.in_frame(self._cells) - other.in_frame(self._cells)).sum(2)[seen]
        energy = np.square(warped).sum(0)[seen]
        return float(np.sqrt(apart.sum() * energy.sum() / (len(apart) * (apart @ energy) + 1e-12)))

    def improved(self, geometry: Geometry, sums: np.ndarray, steps: int, stiffness: float = 1e-4) -> Geometry:
        """`stiffness` holds back shear, perspective and any lens where the picture says little about them."""
        height, width = self.grid.size
        to_unit = np.array([[2, 0, 1 - width], [0, 2, 1 - height], [0, 0, max(height, width)]]) / max(height, width)
        unit = to_unit @ self.grid.from_sensor
        fields = self._fields(unit, geometry.lens) if steps else np.zeros(0)
        for _ in range(steps):
            step = self._step(geometry, sums, fields, stiffness)
            a, b, zoom, roll, stretch, shear, g, h = step[:8] * to_unit[0, 0]
            move = np.array([[1 + zoom + stretch, shear - roll, a], [shear + roll, 1 + zoom - stretch, b], [-g, -h, 1]])
            matrix = np.linalg.inv(move @ unit) @ unit @ geometry.matrix
            lens = geometry.lens and geometry.lens.changed(step[8:] * self.grid.cell / geometry.lens.radius)
            if lens and not lens.plausible:
                break
            geometry = Geometry(matrix / matrix[2, 2], geometry.inverted, lens)
        return geometry

    def _fields(self, unit: np.ndarray, lens: Lens | None) -> np.ndarray:
        """How a step in each parameter moves the cells, as [parameter, 2, height, width]."""
        ideal = lens.undistorted(self._cells) if lens else self._cells
        x, y = projected(ideal, unit).transpose(2, 0, 1)
        one, zero = np.ones_like(x), np.zeros_like(x)
        # Shifts, zoom and roll; then stretch, shear and the two perspectives.
        fields = np.array(
            [[one, zero], [zero, one], [x, y], [-y, x], [x, -y], [y, x], [x * x, x * y], [x * y, y * y]], np.float32
        )
        if lens is None:
            return fields
        fields = np.concatenate([fields, lens.terms(self._cells).transpose(0, 3, 1, 2) / lens.radius])
        # Those are moves of undistorted points; the inverse of the lens's Jacobian makes them moves of cells.
        (xx, yx), (xy, yy) = (np.gradient(ideal / self.grid.cell, axis=axis).transpose(2, 0, 1) for axis in (1, 0))
        across, down = fields[:, 0], fields[:, 1]
        return np.stack([yy * across - xy * down, xx * down - yx * across], 1) / (xx * yy - xy * yx)

    def _step(self, geometry: Geometry, sums: np.ndarray, fields: np.ndarray, stiffness: float) -> np.ndarray:
        warped, seen = self.warped(geometry)
        own, cross = (
            np.square(warped * seen).sum((1, 2), keepdims=True),
            (warped * sums * seen).sum((1, 2), keepdims=True),
        )
        other = np.square(sums * seen).sum((1, 2), keepdims=True)
        if not (cross.sum() > 0 and own.sum() > 0):
            return np.zeros(len(fields))
        gain = np.maximum(cross / (own + 1e-12), 0.5 * np.sqrt(other / (own + 1e-12))) + 1e-12
        error, weight = sums / gain - warped, seen * (own + 1e-12) ** -0.75
        slopes = np.stack(np.gradient(warped, axis=(2, 1)))
        weighted = slopes * weight
        tensor, pull = np.einsum("aphw,bphw->abhw", weighted, slopes), np.einsum("aphw,phw->ahw", weighted, error)
        flat = fields.reshape(len(fields), -1)
        normal = (np.einsum("kahw,abhw->kbhw", fields, tensor).reshape(len(fields), -1) @ flat.T).astype(np.float64)
        held = [1e-6] * 4 + [stiffness] * (len(fields) - 4)
        damping = np.diag(held) * (normal[0, 0] + normal[1, 1]) + 1e-12 * np.eye(len(fields))
        step = np.linalg.solve(normal + damping, flat @ pull.ravel())
        # The slopes hold for about two cells. A lens's terms largely cancel, so it is their sum that counts.
        longest = np.abs(step).max() if geometry.lens is None else np.abs(np.tensordot(step, fields, 1) * seen).max()
        return step / max(1, longest / 2)
