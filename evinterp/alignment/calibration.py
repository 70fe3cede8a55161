"""Calibration files: an alignment, saved as JSON."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evinterp.alignment.clock import Clock
from evinterp.alignment.geometry import Geometry
from evinterp.alignment.lens import RADIUS_MARGIN, Lens
from evinterp.errors import EvinterpError
from evinterp.files import check_input

FORMAT_VERSION = 2
LARGEST_FILE = 2**20


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A file of any earlier version, as the current one."""
    if content["evinterp_calibration"] < 2:
        content = content | {"evinterp_calibration": 2, "lens": None}
    return content


def _read_lens(stored: dict[str, Any]) -> Lens:
    centre, radial, decentring = (
        (float(first), float(second)) for first, second in (stored[key] for key in ("centre", "radial", "decentring"))
    )
    lens = Lens(centre, float(stored["radius"]), radial, decentring)
    if not lens.plausible:
        raise ValueError("impossible lens")
    return lens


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
            "lens": self.geometry.lens and asdict(self.geometry.lens),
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
            content = _migrated(content)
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
            lens = None if content["lens"] is None else _read_lens(content["lens"])
            same_pixels = lens is None and (matrix == np.eye(3)).all()
            geometry = Geometry(
                None if same_pixels else matrix / matrix[2, 2], bool(content["inverted_polarity"]), lens
            )
            return cls(frame, sensor, geometry, clock, str(content["take"]), content["confidence"])
        except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise EvinterpError(f"{path}: not a valid calibration; make one with `evinterp align`") from error

    def describe_geometry(self) -> str:
        """In words, as measured at the frame's centre."""
        height, width = self.frame_size
        x, y = self.geometry.on_sensor(np.array([[0, 0], [1, 0], [0, 1]]) + np.array([width, height]) / 2).T
        determinant = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])
        angle = math.degrees(math.atan2(-(x[2] - x[0]), y[2] - y[0]))
        words = [
            f"{math.sqrt(abs(determinant)):.3f} sensor pixels per frame pixel",
            f"turned {angle:+.1f}°",
            f"centre at ({x[0]:.1f}, {y[0]:.1f})",
        ]
        if lens := self.geometry.lens:
            corner = float(lens.radial_stretch(1 / RADIUS_MARGIN)) - 1
            words.append(f"{abs(corner):.1%} {'barrel' if corner > 0 else 'pincushion'} distortion against the frames")
        return ", ".join(words + ["mirrored"] * bool(determinant < 0) + ["polarity inverted"] * self.geometry.inverted)
