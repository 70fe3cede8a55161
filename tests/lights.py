"""Small recordings of a scene under a changing light. Time is in frame periods."""

from pathlib import Path

import cv2
import numpy as np

from evinterp.api.simulate import START_US, watch
from evinterp.events.writers import Shot, write_recording
from evinterp.media import Events
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.conftest import CPU

PERIOD_US, SIZE = 40_000, (64, 80)
WALL = cv2.GaussianBlur(dead_leaves(3, 96, 320).astype(np.float32), (0, 0), 0.8) * 0.55 + 25
CLEAN = SensorSettings(0.2, 1.1, noise_rate=1)
ROUGH = SensorSettings(0.25, 1.2, mismatch=0.2, lag=0.0005, noise_rate=2, loss=0.1)


def wall(shift=0.0):
    return cv2.warpAffine(WALL, np.float32([[1, 0, -16 - shift], [0, 1, -16]]), SIZE[::-1])


def pan(speed):
    return lambda time: wall(speed * time)


def vibration(time):
    return wall(2 * np.sin(2 * np.pi * time))


def lamp(time):
    """Dark in every frame, and lit between them."""
    image = wall()
    image[28:36, 36:44] = 180 if 0.2 < time % 1 < 0.8 else 40
    return image


def mains(cycles, depth=0.3):
    return lambda time: 1 + depth * np.sin(2 * np.pi * cycles * time + 1)


def as_bytes(image):
    return np.clip(image + 0.5, 0, 255).astype(np.uint8)


def film(scene, light=lambda time: 1, exposure=0.0, frames=4, sensor=CLEAN, steps=48, name="in.h5"):
    """The events see every change of the light; each frame shows its mean over the exposure."""

    def seen(time):
        return scene(time) * light(time)

    def shot(time, length, image):
        return Shot(START_US + round((time + 1) * PERIOD_US), round(length * PERIOD_US), as_bytes(image))

    times = np.arange(-steps // 2, frames * steps - steps // 2 + 1) / steps
    items = watch((shot(time, 0, seen(time)) for time in times), sensor, Rng(0, CPU))
    events = Events.join([item for item in items if isinstance(item, Events)])
    phases = (np.arange(24) - 11.5) / 24 * exposure if exposure else [0]
    shots = [
        shot(time, exposure or 0.002, np.mean([seen(time + phase) for phase in phases], 0)) for time in range(frames)
    ]
    write_recording(Path(name), SIZE, [events, *shots])
    return name
