"""Makes the frames drawn within an exposure add up to the blurry frame that the camera recorded.

Each of them is drawn from restored key frames, so they share those frames' errors, and their mean
shows part of that.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.models.imaging import enlarge, luma, shrink, smooth
from evinterp.tensors import to_images, to_tensor

FEWEST_FRAMES = 3
MOST_HELD_BYTES = 2**28  # an exposure's frames wait for its last one
_CLOSE_STEP, _FAR_STEP = 2.0, 6.0  # pixels from frame to frame; further apart, their mean shows copies, not blur
_NOISE_QUANTILE = 0.2


class Witness(NamedTuple):
    """A recorded frame, and its blur's length in pixels at quarter size."""

    blurry: np.ndarray
    blur_length: Tensor
    beside_cut: bool


@torch.inference_mode()
def reconcile(frames: list[np.ndarray], shares: list[float], witness: Witness) -> list[np.ndarray]:
    """`shares` says how much of the exposure each frame stands for."""
    device = witness.blur_length.device
    recorded = luma(to_tensor(witness.blurry, device))
    mean, mean_square = torch.zeros_like(recorded), torch.zeros_like(recorded)
    for frame, share in zip(frames, shares, strict=True):
        brightness = luma(to_tensor(frame, device))
        mean.add_(brightness, alpha=share)
        mean_square.addcmul_(brightness, brightness, value=share)
    # A camera that adds up linear light records more than the plain mean; how much more is fitted.
    error, linear_light = recorded - mean, mean_square.sqrt_().sub_(mean)
    error -= linear_light * ((error * linear_light).sum() / (linear_light.square().sum() + 1e-9)).clamp(0, 1.2)
    closeness = ((_FAR_STEP - witness.blur_length * max(shares)) / (_FAR_STEP - _CLOSE_STEP)).clamp(0, 1)
    error *= enlarge(closeness * _above_noise(error, witness.blur_length), 4) / sum(share**2 for share in shares)
    return [
        to_images(to_tensor(frame, device).add_(error, alpha=share), frame)[0]
        for frame, share in zip(frames, shares, strict=True)
    ]


def _above_noise(error: Tensor, blur_length: Tensor) -> Tensor:
    """The part of the error that is not the recorded frame's own noise, which restoring has removed."""
    power = smooth(shrink(error.square(), 4))
    moving = power[blur_length > 1]
    noise = moving.quantile(_NOISE_QUANTILE) if len(moving) else 0
    return (1 - noise / (power + 1e-12)).clamp(min=0)


def reconciled(
    frames: Iterable[tuple[float, np.ndarray]], step: float, exposures: np.ndarray, witnesses: dict[int, Witness]
) -> Iterator[np.ndarray]:
    """`frames` come with their times, `step` apart; `exposures` has each one's start and end.

    An exposure's witness must be there by the time that its last frame is, and is then removed.
    """
    times: list[float] = []
    held: list[np.ndarray] = []
    index = 0
    for time, frame in frames:
        times.append(time)
        held.append(frame)
        while index < len(exposures) and time + 0.51 * step >= exposures[index, 1] and index in witnesses:
            (start, end), witness = exposures[index], witnesses.pop(index)
            overlaps = np.diff(np.clip(np.add.outer(times, (-step / 2, step / 2)), start, end))[:, 0]
            within = np.flatnonzero(overlaps > 0.02 * step)
            covered = end - start > (FEWEST_FRAMES - 0.1) * step and overlaps.sum() > 0.98 * (end - start)
            # A frame that is only partly within the exposure may show the other side of a cut.
            if covered and not (witness.beside_cut and overlaps[within].min() < 0.98 * step):
                part = slice(within[0], within[-1] + 1)
                held[part] = reconcile(held[part], (overlaps[part] / overlaps[part].sum()).tolist(), witness)
            index += 1
        while held and not _must_wait(times[0], step, exposures[index : index + 1], frame.nbytes):
            times.pop(0)
            yield held.pop(0)
    yield from held


def _must_wait(time: float, step: float, coming: np.ndarray, frame_bytes: int) -> bool:
    return any(
        time + 0.48 * step > start and (end - start) / step * frame_bytes <= MOST_HELD_BYTES for start, end in coming
    )
