"""Image operations on [batch, channel, height, width] tensors. Flows are (x, y) in pixels."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.ops import native


def luma(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    red, green, blue = image.split(1, 1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def halve(image: Tensor) -> Tensor:
    """The mean of each 2x2 block. Two strided sums are several times quicker than pooling on a CPU."""
    height, width = image.shape[-2] // 2, image.shape[-1] // 2
    if native.suits(image):
        return native.halve(image[..., : 2 * height, : 2 * width])
    rows = image[..., 0:-1:2, :] + image[..., 1::2, :]
    return (rows[..., 0:-1:2] + rows[..., 1::2]).mul_(0.25)


def shrink(image: Tensor, factor: int) -> Tensor:
    """Block means, for a factor that is a power of two."""
    return image if factor == 1 else shrink(halve(image), factor // 2)


def enlarge(image: Tensor, factor: int) -> Tensor:
    if native.suits(image, growth=factor**2):
        return native.resize(image, (image.shape[2] * factor, image.shape[3] * factor))
    return F.interpolate(image, scale_factor=factor, mode="bilinear")


def repeat_pixels(image: Tensor, factor: int) -> Tensor:
    """Enlarges without mixing neighbours."""
    (batch, channels, height, width), size = image.shape, (image.shape[2] * factor, image.shape[3] * factor)
    if native.suits(image, growth=factor**2):
        return native.resize(image, size, "nearest")
    return image[:, :, :, None, :, None].expand(-1, -1, height, factor, width, factor).reshape(batch, channels, *size)


def pixel_shuffle(parts: Tensor) -> Tensor:
    """Every four channels as one of twice the size."""
    return native.pixel_shuffle(parts) if native.suits(parts) else F.pixel_shuffle(parts, 2)


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(image, size, mode="bilinear", antialias=size[1] < image.shape[-1])


def pad(image: Tensor, margin: int) -> Tensor:
    return F.pad(image, (margin,) * 4, mode="replicate")


def crop_planes(planes: Sequence[Tensor], top: int, left: int, height: int, width: int) -> Iterator[Tensor]:
    """The same part of each, as float32. The first is at full size; others may be coarser, or constants."""
    for plane in planes:
        scale = planes[0].shape[-1] // plane.shape[-1]
        part = plane[..., top // scale : (top + height) // scale, left // scale : (left + width) // scale]
        yield (part if plane.shape[-1] > 1 else plane).float()


def smooth(image: Tensor) -> Tensor:
    """A 3x3 binomial blur."""
    if native.suits(image):
        return native.smooth(image)
    padded = pad(image, 1)
    rows = padded[..., 1:, :] + padded[..., :-1, :]
    rows = rows[..., 1:, :] + rows[..., :-1, :]
    columns = rows[..., 1:] + rows[..., :-1]
    return (columns[..., 1:] + columns[..., :-1]).mul_(1 / 16)


def smooth_widely(image: Tensor, factor: int) -> Tensor:
    """A blur about three times `factor` pixels across."""
    whole = image.shape[-2] % factor == image.shape[-1] % factor == 0
    small = shrink(image, factor) if whole else F.avg_pool2d(image, factor, ceil_mode=True)
    return enlarge(smooth(small), factor)[..., : image.shape[-2], : image.shape[-1]]


def gradient(image: Tensor) -> Tensor:
    """Central differences of a one-channel image, as (x, y)."""
    padded = pad(image, 1)
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.cat([across, down], 1).mul_(0.5)


def length(flow: Tensor) -> Tensor:
    x, y = flow.split(1, -3)
    return (x * x + y * y + 1e-6).sqrt()


def squash(values: Tensor, unit: float) -> Tensor:
    """Brings a signal whose telling size is `unit` into the range that convolutions learn from."""
    return values / values.abs().mul_(1 / 3).add_(unit)


@lru_cache(maxsize=64)
def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Each pixel's own (x, y), as [1, 2, height, width]. Shared: do not write to it."""
    with torch.inference_mode(False):  # a cached inference tensor could not serve training later
        x, y = (torch.arange(n, device=device, dtype=torch.float32) for n in (width, height))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


@lru_cache(maxsize=64)
def _grid_scale(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        scale = torch.tensor([2 / width, 2 / height], device=device).view(1, 2, 1, 1)
        return scale, scale / 2 - 1


def sample(image: Tensor, positions: Tensor, outside: str = "border", mode: str = "bilinear") -> Tensor:
    """Reads `image` at pixel positions [batch, 2, height, width]."""
    image = image.expand(len(positions), -1, -1, -1)
    if native.can_sample(image, positions):
        return native.sample(image, positions, outside, mode)
    scale, shift = _grid_scale(*image.shape[-2:], image.device)
    grid = (positions * scale).add_(shift)
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), mode, outside, align_corners=False)


def targets(flow: Tensor, origin: tuple[int, int] = (0, 0)) -> Tensor:
    """Where a flow points, for a window whose corner lies at `origin` (top, left)."""
    positions = flow + pixel_grid(*flow.shape[-2:], flow.device)
    for axis, offset in zip((1, 0), origin, strict=True):
        if offset:
            positions.select(-3, axis).add_(offset)
    return positions


def warp(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    if native.can_sample(image, flow):
        return native.sample(image.expand(len(flow), -1, -1, -1), flow, "border", mode, relative=True)
    return sample(image, targets(flow), mode=mode)


def inside(positions: Tensor, size: torch.Size) -> Tensor:
    """1 where a position lies within an image of that size, falling to 0 a pixel beyond it."""
    x, y = positions.split(1, 1)
    room = torch.minimum(torch.minimum(x, size[-1] - 1 - x), torch.minimum(y, size[-2] - 1 - y))
    return (room + 1).clamp_(0, 1)


def splat(values: Tensor, flow: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Carries values along a flow to the nearest pixel: their weighted sums and the weights' sums."""
    (batch, _, height, width), channels = flow.shape, values.shape[1]
    x, y = targets(flow).round().long().split(1, 1)
    kept = weight * ((x >= 0) & (x < width) & (y >= 0) & (y < height))
    index = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten(2)
    carried = torch.cat([values * kept, kept], 1).flatten(2)
    sums = torch.zeros_like(carried).scatter_add_(2, index.expand(-1, channels + 1, -1), carried)
    sums = sums.view(batch, channels + 1, height, width)
    return sums[:, :-1], sums[:, -1:]
