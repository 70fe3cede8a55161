"""Simulated two-camera rigs whose true alignment is known."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import torch

from evinterp.alignment.geometry import pixel_centres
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


@dataclass(frozen=True)
class Optics:
    """A lens by the division model, which is not the model that evinterp fits."""

    barrel: float = 0.0  # the share by which the corners are drawn in; negative for pincushion
    centre: tuple = (0.0, 0.0)  # from the picture's, in widths and heights

    def undistorted(self, points, size):
        centre = np.array(size[::-1]) * np.add(self.centre, 0.5)
        squared = np.square(points - centre).sum(-1, keepdims=True) / (np.square(size).sum() / 4)
        return centre + (points - centre) / (1 - self.barrel * squared)

    def distorted(self, points, size):
        centre = np.array(size[::-1]) * np.add(self.centre, 0.5)
        squared = np.square(points - centre).sum(-1, keepdims=True) / (np.square(size).sum() / 4)
        return centre + (points - centre) * 2 / (1 + np.sqrt((1 + 4 * self.barrel * squared).clip(0)))

    def film(self, world, size, to_view=None, parallax=(0, 0)):
        """A function from a time to the picture through this lens."""
        if not self.barrel:
            return lambda time: world.at(time, to_view, size, parallax)
        places = self.undistorted(pixel_centres(size), size).astype(np.float32)
        low = np.floor(places.min((0, 1))) - 2
        wide = tuple((places.max((0, 1)) - low + 4).astype(int)[::-1].tolist())
        to_wide = shift(*-low) @ (np.eye(3) if to_view is None else to_view)
        return lambda time: cv2.remap(world.at(time, to_wide, wide, parallax), places - low, None, cv2.INTER_CUBIC)


class World:
    """A hand-held camera on a textured wall, with a disc moving in front. Time is in frame periods."""

    def __init__(self, seed, size, speed=1.0, disc_radius=40, disc_reach=None):
        random = np.random.default_rng(seed)
        self.size, self.unit = size, max(size) / 320
        half, self.disc_reach = disc_radius + 8, disc_reach
        self.wall, self.disc = dead_leaves(seed, 640, 640), dead_leaves(seed + 10**6, 2 * half, 2 * half)
        self.mask = cv2.circle(np.zeros((2 * half, 2 * half), np.uint8), (half, half), disc_radius, 255, -1)
        self.rates = np.exp(random.uniform(np.log(0.03), np.log(0.9), (5, 8)))
        self.swings = (
            speed
            * np.array([1.5, 1.2, 0.002, 2.5, 2.5])[:, None]
            / self.rates.clip(0.08)
            * random.uniform(0.3, 1, (5, 8))
        )
        self.phases = random.uniform(0, 2 * np.pi, (5, 8))

    def at(self, time, to_view=None, size=None, parallax=(0, 0)):
        """`parallax` displaces the disc, in frame pixels."""
        image, disc, mask = self.layers(time, to_view, size, parallax)
        return cv2.copyTo(disc, mask.view(np.uint8), image)

    def layers(self, time, to_view=None, size=None, parallax=(0, 0)):
        """The wall, the disc, and where the disc is."""
        x, y, turn, disc_x, disc_y = (self.swings * np.sin(self.rates * time + self.phases)).sum(1)
        if reach := self.disc_reach:
            disc_x, disc_y = reach * np.sin((np.array([disc_x, disc_y]) + [x, y]) / reach) - [x, y]
        size = (size or self.size)[::-1]
        camera = np.array([[np.cos(turn), -np.sin(turn), x], [np.sin(turn), np.cos(turn), y], [0, 0, 1]])
        camera = shift(self.size[1] / 2, self.size[0] / 2) @ np.diag([self.unit, self.unit, 1]) @ camera
        to_view, half = np.eye(3) if to_view is None else to_view, len(self.mask) / 2
        wall = cv2.warpPerspective(self.wall, to_view @ camera @ shift(-320, -320), size, borderMode=cv2.BORDER_REFLECT)
        near = to_view @ shift(*parallax) @ camera @ shift(disc_x - half, disc_y - half)
        disc, mask = (cv2.warpPerspective(part, near, size) for part in (self.disc, self.mask))
        return wall, disc, mask > 127


def write_video(path, images, rate=30, codec="h264", crf=18, display=None):
    Destination.plan(path, "", [], True, codec, None if codec in ("ffv1", "prores") else crf).write(
        images, Fraction(rate), display or DisplayInfo()
    )
    return path


def sampled_places(view, size):
    """The event coordinates from which the networks' maps are read, for each frame pixel; NaN beyond the sensor."""
    x, y = torch.from_numpy(pixel_centres(view.size) * view.cell).unbind(2)
    read = view.to_frames(torch.stack([x, y, torch.ones_like(x)])[:, None])[:, 0, : size[0], : size[1]]
    return torch.where(read[2] > 0.999, read[:2], torch.nan).permute(1, 2, 0).numpy()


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
    frame_lens: Optics = Optics()
    sensor_lens: Optics = Optics()
    parallax: tuple = (0.0, 0.0)  # how far the sensor sees the disc displaced against the wall, in frame pixels
    disc_radius: int = 40  # in 320ths of the frames' longer side
    disc_reach: int | None = None  # likewise; how far it may stray from the frames' centre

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

    @classmethod
    def draw_distorted(cls, seed):
        """Either lens or both, from 10% of pincushion to 20% of barrel, up to 5% of the picture off centre."""
        random = np.random.default_rng([seed, 1])
        lenses = {
            name: Optics(random.choice([1, 1, -0.5]) * random.uniform(0.04, 0.2), tuple(random.uniform(-0.05, 0.05, 2)))
            for name in (["sensor_lens"], ["frame_lens"], ["sensor_lens", "frame_lens"])[seed % 3]
        }
        return replace(cls.draw(seed), **lenses)

    @classmethod
    def draw_two_depths(cls, seed):
        """A large disc that stays in view, with a parallax of 0.5 to 2.5% of the frames' longer side."""
        rig, random = cls.draw(seed), np.random.default_rng([seed, 2])
        length, angle = random.uniform(0.005, 0.025) * max(rig.frame_size), random.uniform(0, 2 * np.pi)
        parallax = length * np.cos(angle), length * np.sin(angle)
        return replace(rig, parallax=parallax, disc_radius=int(random.integers(35, 60)), disc_reach=50)

    def world(self, seed=None):
        return World(
            self.seed if seed is None else seed, self.frame_size, self.speed, self.disc_radius, self.disc_reach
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
        world = self.world()
        filmed = self.frame_lens.film(world, self.frame_size)
        video = write_video(folder / "in.mp4", (filmed(filmed_from + index) for index in range(self.frames)))
        world = world if events_seed is None else self.world(events_seed)
        watched = self.sensor_lens.film(world, self.sensor_size, self.to_sensor, self.parallax)
        times = np.arange(0, self.lead + self.frames - 1 + self.tail, 1 / self.steps)
        shots = (Shot(START_US + round(time * self.period_us), 0, watched(time - self.lead)) for time in times)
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

    def misplacement(self, found, parallax=(0, 0)):
        """For every frame pixel's `found` place on the sensor, its error in frame pixels; NaN outside the view."""
        ideal = self.frame_lens.undistorted(pixel_centres(self.frame_size), self.frame_size) + parallax
        true = self.sensor_lens.distorted(cv2.perspectiveTransform(ideal, self.to_sensor), self.sensor_size)
        seen = self.sensor_lens.undistorted(np.nan_to_num(found).astype(float), self.sensor_size)
        back = cv2.perspectiveTransform(seen, np.linalg.inv(self.to_sensor)) - parallax
        error = self.frame_lens.distorted(back, self.frame_size) - pixel_centres(self.frame_size)
        shared = ((true >= 0) & (true < self.sensor_size[::-1]) & np.isfinite(found)).all(2)
        return np.where(shared, np.linalg.norm(error, axis=2), np.nan)

    def depth_errors(self, view, pair):
        """The mean error in frame pixels on the wall and on the disc, halfway through a pair."""
        places, disc = sampled_places(view, self.frame_size), self.world().layers(pair + 0.5)[2]
        errors = self.misplacement(places)[~disc], self.misplacement(places, self.parallax)[disc]
        return np.array([np.nanmean(each) if np.isfinite(each).any() else np.nan for each in errors])

    def errors(self, recording):
        """The mean error in frame pixels where both cameras see, and the worst in time, in periods."""
        pixels = np.nanmean(self.misplacement(recording.geometry.on_sensor(pixel_centres(self.frame_size))))
        return pixels, np.abs(recording.frames.times_us - self.times_us).max() / self.period_us
