"""Input frames linked to their neighbours by flow, with scene cuts and repeated frames found."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.models.interpolator.pair import KeyFrame
from evinterp.ops.imaging import length, luma, shrink, smooth, smooth_widely, warp
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.recording.tensors import to_tensor

LONGEST_REPEAT = 3  # a longer run of equal frames is a still scene


@dataclass(eq=False)
class Key:
    """A flow is None where there is no such neighbour, or a cut lies between."""

    index: int
    array: np.ndarray
    image: Tensor
    backward: Tensor | None = None
    forward: Tensor | None = None
    neighbours: tuple[int, int] = (-1, -1)  # the indices that the flows lead to


def key_frame(image: Tensor, inward: Tensor, outward: Tensor | None) -> KeyFrame:
    known = image.new_full((1, 1, 1, 1), outward is not None)
    return KeyFrame(image, inward, torch.zeros_like(inward) if outward is None else outward, known)


def linked_keys(
    images: Iterable[tuple[int, np.ndarray]], device: torch.device, find_cuts: bool, coarse: bool = False
) -> Iterator[Key]:
    previous = None
    for index, array in images:
        key = Key(index, array, to_tensor(array, device))
        if previous is not None:
            forward, backward = (
                dense_flow(previous.image, key.image, coarse),
                dense_flow(key.image, previous.image, coarse),
            )
            if not (find_cuts and is_cut(previous.image, key.image, forward, backward)):
                previous.forward, key.backward = forward, backward
            previous.neighbours, key.neighbours = (previous.neighbours[0], index), (previous.index, -1)
            yield previous
        previous = key
    if previous is not None:
        yield previous


def cut_evidence(start: Tensor, end: Tensor, forward: Tensor, backward: Tensor) -> tuple[float, float, float]:
    """The frames' mean difference, how alike their detail is once aligned, and how much flow is mutual."""
    first, second = (shrink(luma(image), FLOW_SCALE) for image in (start, end))
    aligned, returning = warp(torch.cat([second, backward], 1), forward / FLOW_SCALE).split([1, 2], 1)
    a, b = (smooth(image) - smooth_widely(image, 4) for image in (first, aligned))
    likeness = (a * b).mean() / (a.square().mean() * b.square().mean() + 1e-12).sqrt()
    mutual = (length(forward + returning) < 1.5 + 0.1 * length(forward)).float().mean()
    return float((shrink(start, 8) - shrink(end, 8)).abs().mean()), float(likeness), float(mutual)


def is_cut(start: Tensor, end: Tensor, forward: Tensor, backward: Tensor) -> bool:
    difference, likeness, mutual = cut_evidence(start, end, forward, backward)
    return difference > 0.035 and likeness + mutual < 0.78


def without_repeats(images: Iterable[np.ndarray], dropped: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Leaves out a few copies of a frame amid motion, as a recorder writes when it misses frames."""
    held: list[tuple[int, np.ndarray]] = []
    previous, motion = None, 0.0
    for index, image in enumerate(images):
        small = (
            cv2.resize(image, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
            if min(image.shape[:2]) >= 8
            else image
        )
        small = small.astype(np.float32) * (255 / np.iinfo(image.dtype).max)
        change = np.inf if previous is None else float(np.abs(small - previous).max())
        if motion > 10 and change < min(4, motion / 10) and len(held) < LONGEST_REPEAT:
            held.append((index, image))
            continue
        if change > motion / 3:
            dropped += [number for number, _ in held]
        else:
            yield from held
        held, previous, motion = [], small, change if index else 0.0
        yield index, image
    yield from held
