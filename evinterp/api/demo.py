"""`demo`: the real pipeline on a small made-up recording whose frames hide its motion."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import torch

from evinterp.alignment.signals import EventGrid
from evinterp.api.pictures import side_by_side, with_events
from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.files import PathLike
from evinterp.inference.devices import reporting_memory
from evinterp.inference.jobs import Drawing, slowmo_job
from evinterp.inference.networks import Networks
from evinterp.media import DisplayInfo
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.retiming import Timing
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from evinterp.video.writer import Destination

SIZE = 208, 272
PERIOD_US = 40_000
PERIODS, FACTOR, STEPS = 6, 12, 24
_BACKDROP_SEED = 4


@dataclass(frozen=True)
class Demo:
    output: Path
    psnr_with_events: float
    psnr_without_events: float
    notes: list[str]


class BouncingBall:
    """A ball that bounces once between any two frames, and a wheel that turns too fast to follow."""

    def __init__(self) -> None:
        wall = cv2.GaussianBlur(dead_leaves(_BACKDROP_SEED, *SIZE), (0, 0), 1.0)
        self._backdrop = (wall * 0.22 + (52, 60, 68)).astype(np.uint8)
        self._backdrop[-30:] = self._backdrop[-30:] // 2 + (50, 36, 20)

    def at(self, periods: float) -> np.ndarray:
        image = self._backdrop.copy()

        def point(x: float, y: float) -> tuple[int, int]:
            return round(x * 16), round(y * 16)

        for spoke in periods * 1.1 + np.arange(5) * 2 * np.pi / 5:
            cv2.line(
                image,
                point(205, 52),
                point(205 + 36 * np.cos(spoke), 52 + 36 * np.sin(spoke)),
                (225, 225, 225),
                5,
                cv2.LINE_AA,
                4,
            )
        cv2.circle(image, point(205, 52), 38 * 16, (200, 200, 205), 3, cv2.LINE_AA, 4)
        x, y = 34 + 34 * periods, 112 + 48 * (2 * (periods - round(periods))) ** 2
        cv2.circle(image, point(x, y), 18 * 16, (255, 205, 60), -1, cv2.LINE_AA, 4)
        cv2.circle(
            image,
            point(x + 8 * np.cos(2 * periods), y + 8 * np.sin(2 * periods)),
            6 * 16,
            (170, 70, 40),
            -1,
            cv2.LINE_AA,
            4,
        )
        return image

    def record(self, path: Path, periods: int = PERIODS) -> None:
        shots = (
            Shot(START_US + round(step / STEPS * PERIOD_US), 100, self.at(step / STEPS))
            for step in range(periods * STEPS + 1)
        )
        write_recording(
            path,
            SIZE,
            watch(shots, SensorSettings(threshold=0.15, noise_rate=0.2), Rng(0, torch.device("cpu")), STEPS),
        )


@reporting_memory()
def demo(
    output: PathLike | None = None,
    *,
    overwrite: bool = False,
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
) -> Demo:
    """Writes input, events, and the results without and with events side by side, and scores both results."""
    destination, networks = Destination.plan(output, "evinterp-demo", [], overwrite), Networks(device=device)
    scene, scores = BouncingBall(), list[list[float]]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = Path(scratch) / "demo.h5"
        scene.record(path)
        recording = open_recording(Inputs(events=path))
        assert recording.events
        grid = EventGrid(recording.events, max(SIZE))
        drawing, shown = Drawing(Timing(Fraction(FACTOR)), grain=False), range(PERIODS)
        results = [
            slowmo_job(each, shown, networks, drawing).images() for each in (recording.without_events(), recording)
        ]

        def panels() -> Iterator[np.ndarray]:
            for index, (without, within) in enumerate(zip(*results, strict=True)):
                if index % FACTOR:
                    scores.append([cv2.PSNR(image, scene.at(index / FACTOR)) for image in (within, without)])
                held = scene.at(index // FACTOR)
                start_us = START_US + (index - 0.5) * PERIOD_US / FACTOR
                sums = grid.between(start_us, start_us + PERIOD_US / FACTOR)
                yield side_by_side(
                    {
                        "input": held,
                        "events": with_events(held * 0, sums, 2),
                        "without events": without,
                        "with events": within,
                    }
                )
                if progress:
                    progress(index + 1, PERIODS * FACTOR)

        destination.write(panels(), Fraction(15), DisplayInfo())
    with_score, without_score = np.mean(scores, 0).tolist()
    return Demo(destination.path, with_score, without_score, networks.notes)
