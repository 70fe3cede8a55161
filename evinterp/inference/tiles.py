"""Splits large frames into overlapping windows, and work into pieces that fit in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from evinterp.heap import release_freed_memory
from evinterp.models.interpolator.pair import Window

_ALIGNMENT = 64  # every stage pools over blocks that divide this, so tiles see what the whole frame would
_OVERLAP = 128
_SMALLEST_TILE = 256**2
_MOST_HEAP_PIXELS = 4_000_000  # the planes of a larger frame cannot reuse the memory that its tiles freed
_LARGE_FRAME = 1.8  # in tiles; what is held of the whole of it then outweighs the work on a tile

Span = tuple[int, int, int, int]  # a part's start and end, and those of the stretch computed for it


@dataclass(frozen=True)
class Budget:
    """The most pixels in one tile, in one call of a network, and in the event maps held at once."""

    tile: int
    batch: int
    maps: int

    @classmethod
    def of(cls, device: torch.device) -> "Budget":
        # A CPU is quickest on what fits its cache; a GPU, on as much as it can be given.
        return cls(9_000_000, 8_000_000, 32_000_000) if device.type == "cuda" else cls(2_200_000, 300_000, 6_500_000)

    def is_large(self, frame_pixels: int) -> bool:
        return frame_pixels > _LARGE_FRAME * self.tile

    def tile_in(self, frame_pixels: int) -> int:
        """A large frame leaves less room for a tile."""
        return self.tile // 2 if self.is_large(frame_pixels) else self.tile

    @property
    def is_least(self) -> bool:
        return self.tile <= _SMALLEST_TILE

    def halved(self) -> "Budget":
        return replace(self, tile=self.tile // 2, batch=self.batch // 2, maps=self.maps // 2)


def _spans(extent: int, parts: int) -> Iterator[Span]:
    step = math.ceil(extent / parts / _ALIGNMENT) * _ALIGNMENT
    for start in range(0, extent, step):
        end = min(start + step, extent)
        yield start, end, max(start - _OVERLAP, 0), min(end + _OVERLAP, extent)


def _split(height: int, width: int, most_pixels: int) -> tuple[list[Span], list[Span]]:
    """The rows and columns of tiles that fit and overlap least or, if none fit, of the smallest."""

    def cost(option: tuple[list[Span], list[Span]]) -> tuple[int, int]:
        heights, widths = ([last - first for _, _, first, last in spans] for spans in option)
        return max(max(heights) * max(widths), most_pixels), sum(heights) * sum(widths)

    rows, columns = (
        [list(_spans(extent, parts)) for parts in range(1, math.ceil(extent / _OVERLAP) + 1)]
        for extent in (height, width)
    )
    return min(product(rows, columns), key=cost)


def tiled(draw: Callable[[Window], Tensor], size: torch.Size, most_pixels: int) -> Tensor:
    """The whole of what `draw` gives for any window, at full size or a fraction of it."""
    height, width = size[-2:]
    if height * width <= most_pixels:
        return draw(Window(0, 0, height, width))
    whole = None
    for rows, columns in product(*_split(height, width, most_pixels)):
        (top, bottom, first_row, last_row), (left, right, first_column, last_column) = rows, columns
        tile = draw(Window(first_row, first_column, last_row - first_row, last_column - first_column))
        scale, kept = (last_row - first_row) // tile.shape[-2], Window(top, left, bottom - top, right - left)
        whole = tile.new_empty(*tile.shape[:-2], height // scale, width // scale) if whole is None else whole
        kept.crop(whole, scale).copy_(kept._replace(top=top - first_row, left=left - first_column).crop(tile, scale))
    assert whole is not None
    if height * width > _MOST_HEAP_PIXELS:
        release_freed_memory()
    return whole
