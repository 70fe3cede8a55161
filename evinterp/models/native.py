"""OpenCV's kernels for the few image operations that PyTorch is slow at on a CPU. They carry no gradient."""

from collections.abc import Callable
from typing import Any

import cv2
import torch
from torch import Tensor

_FEWEST_PIXELS = 2048  # below this, a call for each plane costs more than it saves
_PRECISE_REMAP = int(cv2.__version__.partition(".")[0]) >= 5  # OpenCV 4 rounds positions to 1/32 of a pixel
MODES = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
BORDERS = {"border": cv2.BORDER_REPLICATE, "zeros": cv2.BORDER_CONSTANT, "reflection": cv2.BORDER_REFLECT}


def suits(*tensors: Tensor) -> bool:
    return (
        all(
            each.is_cpu and each.dtype == torch.float32 and not each.requires_grad and each.ndim == 4
            for each in tensors
        )
        and tensors[0].shape[2] * tensors[0].shape[3] >= _FEWEST_PIXELS
    )


def _by_plane(image: Tensor, size: tuple[int, int], operation: Callable[[int, Any, Any], Any]) -> Tensor:
    result = torch.empty(*image.shape[:2], *size)
    for index, (planes, outputs) in enumerate(zip(image.numpy(), result.numpy(), strict=True)):
        for plane, output in zip(planes, outputs, strict=True):
            operation(index, plane, output)
    return result


def resize(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, which at exactly half size is the mean of each block."""
    return _by_plane(image, size, lambda _, plane, output: cv2.resize(plane, size[::-1], output))


def smooth(image: Tensor) -> Tensor:
    size, border = (image.shape[2], image.shape[3]), cv2.BORDER_REPLICATE
    return _by_plane(image, size, lambda _, plane, output: cv2.GaussianBlur(plane, (3, 3), 0, output, 0, border))


def can_sample(image: Tensor, positions: Tensor) -> bool:
    return _PRECISE_REMAP and suits(positions, image)


def sample(image: Tensor, positions: Tensor, outside: str, mode: str) -> Tensor:
    maps = positions.contiguous().numpy()

    def read(index: int, plane: Any, output: Any) -> Any:
        return cv2.remap(plane, maps[index, 0], maps[index, 1], MODES[mode], output, BORDERS[outside])

    return _by_plane(image, (positions.shape[2], positions.shape[3]), read)
