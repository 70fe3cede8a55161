"""A pan that any flow can follow, so that a drawn frame tells the moment that it shows."""

import cv2
import numpy as np

_TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).uniform(-900, 1150, (48, 300, 3)), (0, 0), 4).clip(0, 255)


def scene(moment):
    """A pixel further for each moment."""
    return _TEXTURE[:, moment : moment + 64].astype(np.uint8)


def moments(images):
    candidates = np.array([scene(moment)[::4] for moment in range(200)], np.int16)
    return [int(np.abs(candidates - image[::4]).sum((1, 2, 3)).argmin()) for image in images]
