"""Where a sensor looks within the frames."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Geometry:
    to_sensor: np.ndarray | None = None  # a homography from frame pixels to event coordinates; None: the same
    inverted: bool = False  # whether polarity 1 means darker

    @property
    def matrix(self) -> np.ndarray:
        return np.eye(3) if self.to_sensor is None else self.to_sensor
