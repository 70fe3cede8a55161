"""OpenCV's kernels for the few image operations that PyTorch is slow at on a CPU. They carry no gradient."""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import torch
from torch import Tensor

_FEWEST_PIXELS = 2048  # below this, a call for each plane costs more than it saves
_PRECISE_REMAP = int(cv2.__version__.partition(".")[0]) >= 5  # OpenCV 4 rounds positions to 1/32 of a pixel
MODES = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
BORDERS = {"border": cv2.BORDER_REPLICATE, "zeros": cv2.BORDER_CONSTANT, "reflection": cv2.BORDER_REFLECT}


def suits(*tensors: Tensor, growth: int = 1) -> bool:
    """`growth` is how many times more pixels the result has than the first tensor."""
    return (
        all(
            each.is_cpu and each.dtype == torch.float32 and not each.requires_grad and each.ndim == 4
            for each in tensors
        )
        and tensors[0].shape[2] * tensors[0].shape[3] * growth >= _FEWEST_PIXELS
    )


def _by_plane(image: Tensor, size: tuple[int, int], operation: Callable[[int, Any, Any], Any]) -> Tensor:
    result = torch.empty(*image.shape[:2], *size)
    for index, (planes, outputs) in enumerate(zip(image.numpy(), result.numpy(), strict=True)):
        for plane, output in zip(planes, outputs, strict=True):
            operation(index, plane, output)
    return result


def resize(image: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """At exactly half size, "bilinear" is the mean of each block."""
    return _by_plane(image, size, lambda _, plane, output: cv2.resize(plane, size[::-1], output, 0, 0, MODES[mode]))


def halve(image: Tensor) -> Tensor:
    """No block spans two planes, so planes that follow each other in memory take one call, as one tall image."""
    batch, channels, height, width = image.shape
    tall = image.view(1, 1, -1, width) if image.is_contiguous() else image
    return resize(tall, (tall.shape[2] // 2, width // 2)).view(batch, channels, height // 2, width // 2)


def smooth(image: Tensor) -> Tensor:
    size, border = (image.shape[2], image.shape[3]), cv2.BORDER_REPLICATE
    return _by_plane(image, size, lambda _, plane, output: cv2.GaussianBlur(plane, (3, 3), 0, output, 0, border))


def pixel_shuffle(parts: Tensor) -> Tensor:
    result = torch.empty(len(parts), parts.shape[1] // 4, 2 * parts.shape[2], 2 * parts.shape[3])
    for rows, halves in _interleaved(result, parts):
        cv2.merge(halves, rows)
    return result


def pixel_unshuffle(image: Tensor, parts: Tensor) -> None:
    """The reverse of `pixel_shuffle`, written into `parts`."""
    if image.dtype == torch.bfloat16:  # which NumPy lacks
        image, parts = image.view(torch.int16), parts.view(torch.int16)
    for rows, halves in _interleaved(image, parts):
        cv2.split(rows, halves)


def _interleaved(image: Tensor, parts: Tensor) -> Iterator[tuple[Any, list[Any]]]:
    """Each plane's even or odd rows as a two-channel image, with the two parts that hold the same values."""
    for planes, pieces in zip(image.unflatten(3, (-1, 2)).numpy(), parts.numpy(), strict=True):
        for index in range(2 * len(planes)):
            yield planes[index // 2, index % 2 :: 2], list(pieces[2 * index : 2 * index + 2])


def can_sample(image: Tensor, positions: Tensor) -> bool:
    return _PRECISE_REMAP and suits(positions, image)


def sample(image: Tensor, positions: Tensor, outside: str, mode: str, relative: bool = False) -> Tensor:
    maps, flags = positions.contiguous().numpy(), MODES[mode] | cv2.WARP_RELATIVE_MAP * relative

    def read(index: int, plane: Any, output: Any) -> Any:
        return cv2.remap(plane, maps[index, 0], maps[index, 1], flags, output, BORDERS[outside])

    return _by_plane(image, (positions.shape[2], positions.shape[3]), read)
