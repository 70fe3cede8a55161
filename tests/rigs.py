"""Simulated two-camera rigs whose true alignment is known."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import torch

from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.media import DisplayInfo
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from evinterp.video.writer import Destination

TURNS = [
    np.array(rows) * signs
    for rows in ([[1, 0], [0, 1]], [[0, 1], [1, 0]])
    for signs in ((1, 1), (-1, 1), (1, -1), (-1, -1))
]


def shift(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


class World:
    """A hand-held camera on a textured wall, with a disc moving in front. Time is in frame periods."""

    def __init__(self, seed, size, speed=1.0):
        random = np.random.default_rng(seed)
        self.size, self.unit = size, max(size) / 320
        self.wall, self.disc = dead_leaves(seed, 640, 640), dead_leaves(seed + 10**6, 96, 96)
        self.mask = cv2.circle(np.zeros((96, 96), np.uint8), (48, 48), 40, 255, -1)
        self.rates = np.exp(random.uniform(np.log(0.03), np.log(0.9), (5, 8)))
        self.swings = (
            speed
            * np.array([1.5, 1.2, 0.002, 2.5, 2.5])[:, None]
            / self.rates.clip(0.08)
            * random.uniform(0.3, 1, (5, 8))
        )
        self.phases = random.uniform(0, 2 * np.pi, (5, 8))

    def at(self, time, to_view=None, size=None):
        x, y, turn, disc_x, disc_y = (self.swings * np.sin(self.rates * time + self.phases)).sum(1)
        size = (size or self.size)[::-1]
        camera = np.array([[np.cos(turn), -np.sin(turn), x], [np.sin(turn), np.cos(turn), y], [0, 0, 1]])
        camera = shift(self.size[1] / 2, self.size[0] / 2) @ np.diag([self.unit, self.unit, 1]) @ camera
        camera = camera if to_view is None else to_view @ camera
        image = cv2.warpPerspective(self.wall, camera @ shift(-320, -320), size, borderMode=cv2.BORDER_REFLECT)
        disc, mask = (
            cv2.warpPerspective(part, camera @ shift(disc_x - 48, disc_y - 48), size) for part in (self.disc, self.mask)
        )
        return cv2.copyTo(disc, (mask > 127).view(np.uint8), image)


def write_video(path, images, rate=30, codec="h264", crf=18, display=None):
    Destination.plan(path, "", [], True, codec, None if codec in ("ffv1", "prores") else crf).write(
        images, Fraction(rate), display or DisplayInfo()
    )
    return path


@dataclass
class Rig:
    seed: int = 0
    frame_size: tuple = (120, 160)
    sensor_size: tuple = (90, 120)
    field_ratio: float = 1.0  # the frames' field of view over the sensor's
    roll: float = 0.0
    turn: int = 0
    centre: tuple = (0.0, 0.0)
    perspective: tuple = (0.0, 0.0)
    inverted: bool = False
    frames: int = 12
    lead: float = 2.3  # periods from the first event to the first frame
    tail: float = 1.5  # periods from the last frame to the last event
    drift: float = 0.0
    capture_fps: int = 30
    threshold: float = 0.2
    speed: float = 1.0
    steps: int = 5

    @classmethod
    def draw(cls, seed):
        random = np.random.default_rng(seed)
        long = seed % 10 == 9
        frames = 600 if long else int(random.integers(12, 60))
        lead = random.uniform(1800, 3000) if seed % 25 == 4 else random.uniform(-frames / 2, 60)
        return cls(
            seed,
            frame_size=[(240, 320), (216, 384), (320, 240), (360, 640)][random.integers(3 if long else 4)],
            sensor_size=[(180, 240), (130, 173), (144, 256), (128, 128)][random.integers(4)],
            field_ratio=2 ** random.uniform(-1, 1),
            roll=random.uniform(-4, 4),
            turn=int(random.choice([0, 0, 1, random.integers(8)])),
            centre=tuple(random.uniform(-0.08, 0.08, 2)),
            perspective=tuple(random.uniform(-0.03, 0.03, 2)),
            inverted=random.random() < 0.2,
            frames=frames,
            lead=lead,
            tail=random.uniform(-frames / 3 if lead > 0 else 0, 20),
            drift=random.uniform(-1e-3, 1e-3) if long else 0.0,
            capture_fps=int(random.choice([30, 30, 120])),
            threshold=random.uniform(0.15, 0.4),
            speed=4 ** random.uniform(0, 1),
            steps=4,
        )

    @property
    def to_sensor(self):
        (height, width), (rows, columns), angle = self.frame_size, self.sensor_size, np.radians(self.roll)
        matrix = np.eye(3)
        roll = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix[:2, :2] = TURNS[self.turn] @ roll * self.field_ratio * max(rows, columns) / max(height, width)
        matrix[2, :2] = np.array(self.perspective) / max(height, width)
        return (
            shift(columns * (0.5 + self.centre[0]), rows * (0.5 + self.centre[1]))
            @ matrix
            @ shift(-width / 2, -height / 2)
        )

    @property
    def period_us(self):
        return 1e6 / self.capture_fps * (1 + self.drift)

    @property
    def times_us(self):
        return START_US + np.rint((self.lead + np.arange(self.frames)) * self.period_us).astype(np.int64)

    def write(self, folder: Path, events_seed=None, filmed_from=0):
        """The video and the events. The options make them unrelated: another world, or another time."""
        world, to_sensor = World(self.seed, self.frame_size, self.speed), self.to_sensor
        video = write_video(folder / "in.mp4", (world.at(filmed_from + index) for index in range(self.frames)))
        world = world if events_seed is None else World(events_seed, self.frame_size, self.speed)
        times = np.arange(0, self.lead + self.frames - 1 + self.tail, 1 / self.steps)
        shots = (
            Shot(START_US + round(time * self.period_us), 0, world.at(time - self.lead, to_sensor, self.sensor_size))
            for time in times
        )
        settings = SensorSettings(self.threshold, 1.1, mismatch=0.1, noise_rate=0.5, hot_pixels=3, hot_rate=2000)
        blocks = (
            item for item in watch(shots, settings, Rng(self.seed, torch.device("cpu"))) if not isinstance(item, Shot)
        )
        write_recording(
            folder / "events.h5",
            self.sensor_size,
            (type(each)(each.t, each.x, each.y, each.p != self.inverted) for each in blocks),
        )
        return video, folder / "events.h5"

    def errors(self, recording):
        """The mean error in frame pixels where both cameras see, and the worst in time, in periods."""
        height, width = self.frame_size
        points = np.stack(np.meshgrid(np.linspace(0, width - 1, 24), np.linspace(0, height - 1, 24)), -1).reshape(
            1, -1, 2
        )
        seen = cv2.perspectiveTransform(points, self.to_sensor)
        shared = ((seen >= 0) & (seen < self.sensor_size[::-1])).all(2)
        back = cv2.perspectiveTransform(seen, np.linalg.inv(recording.geometry.matrix))
        return np.linalg.norm(back - points, axis=2)[shared].mean(), np.abs(
            recording.frames.times_us - self.times_us
        ).max() / self.period_us
