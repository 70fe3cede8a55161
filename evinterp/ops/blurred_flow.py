"""Flow between motion-blurred frames."""

import cv2
import numpy as np

from evinterp.ops.matching import SMALLEST_MATCHED, host_flow

_FAST = (14, 26)  # pixels between frames, from which a coarser match begins to take over, and has done so


def blurred_flow(start: np.ndarray, end: np.ndarray, coarse: bool = False) -> np.ndarray:
    """As `host_flow`, with fast motion matched on smaller pictures.

    Two frames' streaks run in different directions, and patches shorter than the streaks slide along them.
    """
    flow = host_flow(start, end, coarse)
    speed = np.hypot(flow[..., 0], flow[..., 1])
    if min(start.shape) < 2 * SMALLEST_MATCHED or np.mean(speed > _FAST[0]) < 0.02:
        return flow
    small = [cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in (start, end)]
    broad = 2 * cv2.resize(blurred_flow(small[0], small[1], coarse=True), speed.shape[::-1])
    # A small fast thing is lost in the smaller pictures, where it then seems slow.
    speed = cv2.blur(np.minimum(speed, np.hypot(broad[..., 0], broad[..., 1])), (5, 5))
    share = ((speed - _FAST[0]) / (_FAST[1] - _FAST[0])).clip(0, 1)[..., None]
    return flow + share * (broad - flow)
