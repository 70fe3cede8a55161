"""Pictures made from nothing, for scenes that must do without photos."""

import cv2
import numpy as np


def dead_leaves(seed: int, height: int, width: int) -> np.ndarray:
    """Overlapping shapes of all sizes, whose statistics are close to a photo's; RGB, uint8."""
    random = np.random.default_rng(seed)
    image = np.full((height, width, 3), 128, np.uint8)
    radii = np.sort(2.5 / np.sqrt(random.uniform((10 / max(height, width)) ** 2, 1, height * width // 90)))[::-1]
    for radius in radii:
        centre = random.uniform(0, (width, height))
        colour = (random.uniform(30, 220) + random.normal(0, 18, 3)).clip(0, 255).tolist()
        angles = np.sort(random.uniform(0, 2 * np.pi, random.choice([3, 4, 12])))
        corners = centre + 1.4 * radius * np.stack([np.cos(angles), np.sin(angles)], 1)
        cv2.fillConvexPoly(image, (corners * 16).astype(np.int32), colour, cv2.LINE_AA, 4)
    return image
