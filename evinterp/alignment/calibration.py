"""Calibration files: an alignment, saved as JSON."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry
from evinterp.errors import EvinterpError
from evinterp.files import check_input

FORMAT_VERSION = 1
LARGEST_FILE = 2**20


@dataclass(frozen=True)
class Calibration:
    frame_size: tuple[int, int]
    sensor_size: tuple[int, int]
    geometry: Geometry
    clock: Clock
    take: str  # tells the recordings that `clock` belongs to from others of the same rig
    confidence: float | None  # the correlation of events and frames; None if it was not measured

    def save(self, path: Path) -> None:
        content = {
            "evinterp_calibration": FORMAT_VERSION,
            "frame_size": {"width": self.frame_size[1], "height": self.frame_size[0]},
            "sensor_size": {"width": self.sensor_size[1], "height": self.sensor_size[0]},
            "frame_to_sensor": self.geometry.matrix.tolist(),
            "inverted_polarity": self.geometry.inverted,
            "take": self.take,
            "first_frame_us": round(self.clock.offset_us),
            "drift": self.clock.drift,
            "confidence": self.confidence,
        }
        path.write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        check_input(path)
        try:
            with path.open("rb") as file:
                content = json.loads(file.read(LARGEST_FILE))
            if content["evinterp_calibration"] > FORMAT_VERSION:
                raise EvinterpError(f"{path}: written by a newer evinterp; upgrade to use it")
            frame, sensor = (
                (int(content[key]["height"]), int(content[key]["width"])) for key in ("frame_size", "sensor_size")
            )
            matrix = np.array(content["frame_to_sensor"], np.float64).reshape(3, 3)
            clock = Clock(float(content["first_frame_us"]), float(content["drift"]))
            usable = (
                np.isfinite(matrix).all() and matrix[2, 2] and 1e-4 < abs(np.linalg.det(matrix / matrix[2, 2])) < 1e4
            )
            if not (
                usable
                and abs(clock.offset_us) < 2**62
                and abs(clock.drift) < 0.5
                and content["inverted_polarity"] in (True, False)
            ):
                raise ValueError("impossible values")
            geometry = Geometry(
                None if (matrix == np.eye(3)).all() else matrix / matrix[2, 2], bool(content["inverted_polarity"])
            )
            return cls(frame, sensor, geometry, clock, str(content["take"]), content["confidence"])
        except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise EvinterpError(f"{path}: not a valid calibration; make one with `evinterp align`") from error

    def describe_geometry(self) -> str:
        """In words, as measured at the frame's centre."""
        height, width = self.frame_size
        points = self.geometry.matrix @ np.array(
            [[width / 2, width / 2 + 1, width / 2], [height / 2, height / 2, height / 2 + 1], [1, 1, 1]]
        )
        (x, y) = points[:2] / points[2]
        determinant = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
        angle = math.degrees(math.atan2(-(x[2] - x[0]), y[2] - y[0]))
        words = [
            f"{math.sqrt(abs(determinant)):.3f} sensor pixels per frame pixel",
            f"turned {angle:+.1f}°",
            f"centre at ({x[0]:.1f}, {y[0]:.1f})",
        ]
        return ", ".join(words + ["mirrored"] * bool(determinant < 0) + ["polarity inverted"] * self.geometry.inverted)
