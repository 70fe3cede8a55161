"""Finds copies of a frame amid motion, as a recorder writes when it misses frames."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from evinterp.ops.matching import FLOW_SCALE, host_flow

LONGEST_REPEAT = 3  # a longer run of equal frames is a still scene
REPEAT_CONTEXT = 2 * (LONGEST_REPEAT + 1)  # a frame's fate depends on no frame further away than this
# Changes are of the most changed 8x8 block, in levels of 255.
_LEAST_MOTION = 10  # below this, a copy does not show as a jerk
_CODING_NOISE = 4  # what a lossy codec leaves between a frame and its copy
_MATCHED_SIDE = 640


def without_repeats(images: Iterable[tuple[int, np.ndarray]]) -> Iterator[tuple[int, np.ndarray]]:
    """Leaves out equal frames only if the motion before them goes on after them: a bounce also has two."""
    held: list[tuple[int, np.ndarray]] = []
    kept: list[np.ndarray] = []  # the last two
    blocks, motion = None, 0.0
    for index, image in images:
        small = _block_means(image)
        change = 0.0 if blocks is None else float(np.abs(small - blocks).max())
        if motion > _LEAST_MOTION and change < min(_CODING_NOISE, motion / 10) and len(held) < LONGEST_REPEAT:
            held.append((index, image))
            continue
        if held and not (change > motion / 3 and _motion_goes_on(kept[0], kept[1], image)):
            yield from held
        held, kept, blocks, motion = [], [*kept[-1:], image], small, change
        yield index, image
    yield from held


def _block_means(image: np.ndarray) -> np.ndarray:
    size = max(image.shape[1] // 8, 1), max(image.shape[0] // 8, 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) * np.float32(255 / np.iinfo(image.dtype).max)


def _motion_goes_on(before: np.ndarray, repeated: np.ndarray, after: np.ndarray) -> bool:
    """Whether most of what moved into `repeated` moves on the same way, at least half as far."""
    earlier, own, later = map(_grey, (before, repeated, after))
    arriving, leaving = -host_flow(own, earlier), host_flow(own, later)
    distance = np.linalg.norm(arriving, axis=2)
    # Flow is arbitrary where nothing changed, so each place counts by how much did.
    weight = cv2.resize(cv2.absdiff(own, earlier), distance.shape[::-1], interpolation=cv2.INTER_AREA).astype(float)
    goes_on = (distance > 0.2) & ((arriving * leaving).sum(2) > distance**2 / 2)
    return bool((weight**2 * goes_on).sum() > (weight**2).sum() / 2)


def _grey(image: np.ndarray) -> np.ndarray:
    scale = min(_MATCHED_SIDE / max(image.shape[:2]), 1)
    size = [max(round(side * scale), FLOW_SCALE) for side in image.shape[1::-1]]
    small = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return (small.mean(2) * (255 / np.iinfo(image.dtype).max)).astype(np.uint8)
