"""What people film and what editors lay over it: jointed figures, small fast things, text and bars.

Places and velocities are complex numbers, x + iy, in pixels.
"""

import cmath
import math
import string
from collections.abc import Callable

import cv2
import numpy as np

from evinterp.simulation.rng import Rng
from evinterp.simulation.sprites import Pose, Sprite, rigid, smeared

Track = Callable[[np.ndarray], np.ndarray]  # times to places or angles
LONGEST_SMEAR = 16  # pixels


def _direction(rng: Rng) -> complex:
    """Sideways more often than up or down."""
    return cmath.rect(1, rng.choice([0, math.pi]) + rng.gauss(0, 0.8))


def _course(rng: Rng, place: complex, velocity: complex, erratic: bool) -> Track:
    """Through `place` at time 0.5, on a curve. An erratic one also wobbles or bounces between frames."""
    pull = abs(velocity) * rng.log_uniform(0.01, 0.2) * _direction(rng)
    wobble = erratic * rng.uniform(2, 32) * cmath.rect(1, rng.uniform(0, 7))
    rate, phase, bounces = rng.uniform(2, 9), rng.uniform(0, 7), rng.chance(0.3)

    def swing(times: np.ndarray | float) -> np.ndarray:
        return 1.5 * np.abs(np.sin(rate / 2 * times + phase)) if bounces else np.sin(rate * times + phase)

    return lambda t: place + velocity * (t - 0.5) + pull * (t - 0.5) ** 2 + wobble * (swing(t) - swing(0.5) / 2)


def _swing(rng: Rng, angle: float, speed: float, erratic: bool) -> Track:
    """Through `angle` at time 0.5, turning by up to `speed` radians a period."""
    rate, phase = rng.log_uniform(0.3, 6 if erratic else 1.3), rng.uniform(0, 7)
    return lambda times: angle + speed / rate * (np.sin(rate * (times - 0.5) + phase) - math.sin(phase))


class Cast:
    """Makes the sprites of one scene. `drift` is how the backdrop moves, which carries untracked things along."""

    def __init__(self, rng: Rng, size: int, texture: Callable[[], np.ndarray], drift: complex, erratic: bool) -> None:
        self.rng, self.size, self._texture, self._drift, self._erratic = rng, size, texture, drift, erratic
        self._shutter = rng.uniform(0.05, 0.4) * rng.chance(0.5)

    def _place(self, spread: float) -> complex:
        return complex(*(self.size * (0.5 + self.rng.uniform(-spread, spread)) for _ in "xy"))

    def _surface(self) -> np.ndarray:
        """Part of a photo or, as skin and clothes mostly are, a nearly plain colour."""
        rng, photo = self.rng, self._texture()
        if rng.chance(0.3):
            return photo
        colour = rng.uniform(0.03, 1) * (1 - rng.random() * np.array([rng.random() for _ in "rgb"]))
        detail = photo - photo.mean((0, 1))
        return np.float32(colour) + rng.log_uniform(0.04, 0.7) * (detail if rng.chance(0.4) else detail[..., 1:2])

    def _part(self, surface: np.ndarray, pose: Pose, length: float, radii: tuple[float, float]) -> Sprite:
        """A tapered rod with round ends along x, shaded, perhaps with a ragged outline and motion blur."""
        rng = self.rng
        speed = abs((np.diff(pose(np.array([0.0, 1.0]))[:, :2, 2], axis=0) @ (1, 1j))[0])
        shutter = min(self._shutter, LONGEST_SMEAR / (speed + 1))
        border = math.ceil(max(radii) * 1.2 + speed * shutter / 2) + 3
        y, x = np.mgrid[-border : border + 1, -border : math.ceil(length) + border + 1].astype(np.float32)
        along = x.clip(0, length)
        radius = radii[0] + (radii[1] - radii[0]) * along / (length + 1e-3)
        outside = np.hypot(x - along, y)
        if not length and radii[0] > 8 and rng.chance(0.3):  # a ring, as a wheel is
            thickness = rng.uniform(1, 4)
            outside = radius - thickness + np.abs(outside - radius + thickness)

        def look() -> np.ndarray:
            bumps = rng.normals(rng.randint(3, 12), rng.randint(3, 12)).cpu().numpy()
            ragged = cv2.resize(bumps, x.shape[::-1], interpolation=cv2.INTER_CUBIC) * rng.log_uniform(0.01, 0.2)
            inside = radius * (1 + ragged.clip(-0.4, 0.2)) - outside
            shade = 1 + (rng.gauss(0, 0.15) * y + rng.gauss(0, 0.1) * (x - along)) / radius + ragged * rng.random()
            top, left = (rng.randrange(extent) for extent in surface.shape[:2])
            colour = cv2.remap(surface, x + left, y + top, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
            opacity = (inside / rng.log_uniform(1, 2.5) + 0.5).clip(0, 1)
            picture = np.dstack([(colour * shade.clip(0.4, 1.6)[..., None]).clip(0), opacity])
            return smeared(picture, pose, shutter * rng.uniform(0.5, 1)) if shutter else picture

        picture = look()
        if rng.chance(0.45):  # real things turn, crease and catch the light
            picture = np.dstack([picture, picture + (look() - picture) * rng.uniform(0.2, 1)])
        return Sprite(picture, border * (1 + 1j), pose, rng.device)

    def _limb(
        self, joint: Track, angle: Track, length: float, radius: float, surface: np.ndarray
    ) -> tuple[Sprite, Track]:
        """A sprite, and where its far end is. Its length changes as it turns towards the camera."""
        stretch = _swing(self.rng, 1, self.rng.gauss(0, 0.05), False)

        def pose(times: np.ndarray) -> np.ndarray:
            return rigid(joint(times), angle(times), stretch(times))

        sprite = self._part(surface, pose, length, (radius, radius * self.rng.uniform(0.65, 1.1)))
        return sprite, lambda times: joint(times) + length * stretch(times) * np.exp(1j * angle(times))

    def figure(self, fastest: float) -> list[Sprite]:
        """A trunk and limbs of two or three joints, some in front of it and some behind."""
        rng, scale = self.rng, self.rng.log_uniform(24, 130)
        tracked = abs(self._drift) > 4 and rng.chance(0.5)
        velocity = rng.log_uniform(0.3, 8) * _direction(rng)
        velocity = velocity if tracked else self._drift + rng.log_uniform(2, fastest * 0.7) * _direction(rng)
        hip = _course(rng, self._place(0.3), velocity, self._erratic and rng.chance(0.4))
        lean, clothes = _swing(rng, rng.uniform(0, 7), rng.gauss(0, 0.1), False), [self._surface() for _ in range(2)]
        trunk, shoulder = self._limb(hip, lean, scale, scale * rng.uniform(0.12, 0.35), clothes[0])
        sprites, vigour = [trunk], min(rng.log_uniform(0.1, 0.8), 40 / scale)
        for limb in range(rng.randint(1, 4)):
            if limb % 2 == 0:  # arms and legs come in pairs, which look alike and hang side by side
                root, side, width = rng.choice([hip, shoulder]), rng.uniform(0, 7), scale * rng.uniform(0.05, 0.17)
            joint, heading, radius, behind = root, side + limb % 2 * rng.uniform(0.2, 1), width, rng.chance(0.4)
            for _ in range(rng.choice([1, 2, 2, 3])):
                heading += rng.gauss(0, 0.35)
                angle = _swing(rng, heading, vigour * rng.uniform(0.4, 1.4), self._erratic)
                sprite, joint = self._limb(joint, angle, scale * rng.uniform(0.4, 0.9), radius, rng.choice(clothes))
                sprites.insert(0 if behind else len(sprites), sprite)
                radius = max(radius * rng.uniform(0.5, 1), 1)
        return sprites

    def projectile(self, fastest: float) -> Sprite:
        """A ball, a pebble or a stick, which often moves by more than its own size."""
        rng, radius = self.rng, self.rng.log_uniform(4 if self._erratic else 2.5, 30)
        velocity = self._drift * rng.chance(0.5) + fastest * rng.uniform(0.03, 1) * rng.uniform(0.5, 1) * _direction(
            rng
        )
        course = _course(rng, self._place(0.28), velocity, self._erratic and rng.chance(0.85))
        length = radius * rng.log_uniform(0.3, 8) * (radius < 10 and rng.chance(0.4))
        spin = _swing(rng, rng.uniform(0, 7), rng.gauss(0, 0.3) * rng.chance(0.7), False)
        return self._part(self._surface(), lambda times: rigid(course(times), spin(times)), length, (radius, radius))

    def _overlay(self, colour: np.ndarray, opacity: np.ndarray, scroll: complex = 0) -> Sprite:
        picture = np.dstack([np.broadcast_to(colour, (*opacity.shape, 3)), opacity])
        return Sprite(picture, 0, lambda times: rigid(scroll * (times - 0.5) + 0j, 0 * times), self.rng.device)

    def caption(self) -> Sprite:
        """Lines of text, perhaps outlined, and perhaps a logo. Credits scroll."""
        rng, ink = self.rng, np.zeros((self.size, self.size), np.uint8)
        scale, smoothing = rng.log_uniform(0.35, 1.5), rng.choice([cv2.LINE_AA, cv2.LINE_8])
        font, weight, corner = rng.randrange(8), rng.randint(1, 1 + int(2 * scale)), self._place(0.3)
        for line in range(rng.randint(1, 3)):
            text = "".join(rng.choices(string.ascii_letters + string.ascii_lowercase + " " * 14, k=rng.randint(4, 30)))
            place = int(corner.real - self.size / 2 * rng.random()), int(corner.imag + 36 * scale * line)
            cv2.putText(ink, text, place, font, scale, 255, weight, smoothing)
        if rng.chance(0.3):
            centre = self._place(0.3)
            points = [centre + rng.uniform(4, 24) * _direction(rng) for _ in range(6)]
            cv2.fillPoly(ink, [np.array([(each.real, each.imag) for each in points], np.int32)], 255, smoothing)
        outline = cv2.dilate(ink, np.ones((rng.choice([1, 3, 3, 5]),) * 2, np.uint8))
        colour = np.ones(3) if rng.chance(0.6) else np.array([rng.random() for _ in "rgb"])
        scroll = rng.uniform(1, 8) * rng.choice([-1, -1j]) * rng.chance(0.1)
        return self._overlay((ink / np.maximum(outline, 1))[..., None] * colour, outline / 255, scroll)

    def bars(self) -> Sprite:
        rng, opacity = self.rng, np.ones((self.size, self.size))
        opacity[int(self.size * rng.uniform(0.1, 0.4)) : int(self.size * rng.uniform(0.6, 1))] = 0
        colour = np.full(3, 0 if rng.chance(0.8) else rng.random())
        return self._overlay(colour, opacity.T if rng.chance(0.5) else opacity)
