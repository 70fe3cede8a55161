"""Turns and mirrors pictures as a video's display matrix says."""

import math
from dataclasses import dataclass

import av
import cv2
import numpy as np


@dataclass(frozen=True)
class Orientation:
    """The steps from a stored picture to the one shown, in order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False
    tilt: float = 0.0  # what is left over, in degrees anticlockwise; players cut off the corners

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if (stated := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The matrix takes (x, y) to (a x + c y, b x + d y), with y downwards.
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(stated), np.int32).reshape(3, 3).tolist()
        transpose = abs(b) + abs(c) > abs(a) + abs(d)
        if transpose:
            a, b, d = c, d, b
        tilt = math.degrees(math.atan(-b / a)) if a else 0
        return cls(transpose, a < 0, d < 0, tilt if abs(tilt) > 1 else 0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.transpose:
            image = image.swapaxes(0, 1)
        image = np.ascontiguousarray(image[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])
        if self.tilt:
            height, width = image.shape[:2]
            matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), self.tilt, 1)
            image = cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_CUBIC).reshape(image.shape)
        return image
