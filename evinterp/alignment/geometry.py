"""Where a sensor looks within the frames."""

from dataclasses import dataclass

import cv2
import numpy as np

from evinterp.alignment.lens import Lens

_MESH_NODES = 257  # a side; straight lines between them follow a lens to a few hundredths of a pixel


def pixel_centres(size: tuple[int, ...]) -> np.ndarray:
    """[height, width, 2], as x and y."""
    return np.dstack(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))


def mesh(size: tuple[int, ...], nodes: int = _MESH_NODES) -> np.ndarray:
    """Evenly spaced points from an image's first pixel to its last, as [nodes, nodes, 2]."""
    return pixel_centres((nodes, nodes)) * (np.array(size[::-1], np.float32) - 1) / (nodes - 1)


def projected(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points.reshape(1, -1, 2), homography).reshape(points.shape)


@dataclass(frozen=True)
class Geometry:
    to_sensor: np.ndarray | None = None  # a homography from frame pixels to event coordinates; None: the same
    inverted: bool = False  # whether polarity 1 means darker
    lens: Lens | None = None  # with one, `to_sensor` is given, and leads to undistorted event coordinates

    @property
    def matrix(self) -> np.ndarray:
        return np.eye(3) if self.to_sensor is None else self.to_sensor

    def on_sensor(self, points: np.ndarray) -> np.ndarray:
        """The event coordinates of frame pixels [..., 2]."""
        ideal = projected(points, self.matrix)
        return self.lens.distorted(ideal).astype(points.dtype) if self.lens else ideal

    def distortion(self, frame_size: tuple[int, int]) -> np.ndarray | None:
        """What the lens adds to the homography's event coordinates, on the frames' `mesh`."""
        points = mesh(frame_size)
        return self.on_sensor(points) - projected(points, self.matrix) if self.lens else None

    def in_frame(self, points: np.ndarray) -> np.ndarray:
        """The frame pixels of event coordinates [..., 2]."""
        return projected(self.lens.undistorted(points) if self.lens else points, np.linalg.inv(self.matrix))
