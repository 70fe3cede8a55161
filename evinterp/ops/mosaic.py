"""Gathers the tiles of an image that need some work into one low, wide image, and puts the results back."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

TILE, HALO = 32, 8
_HEIGHT = TILE + 2 * HALO
_LARGEST_SHARE = 0.8  # of the image; a larger mosaic saves less than gathering it costs
_WIDTH_MULTIPLE = 256  # a CPU prepares its convolutions anew for each size


class Mosaic:
    """For work that looks no further than HALO pixels. Where gathering would not pay, it is the whole image.

    Tiles that lie side by side form a run, and share their halos.
    """

    def __init__(self, need: Tensor, scale: int) -> None:
        """`need` is above 0 where the work must be done, at 1/scale."""
        self._width, self._indices = need.shape[3] * scale, dict[int, Tensor]()
        self._runs: list[list[int]] | None = None  # each one's top, left and right
        # A GPU would wait longer for the list of tiles than it takes to do them all.
        if need.is_cpu and len(need) == 1 and not torch.is_grad_enabled():
            needed = F.max_pool2d(need, TILE // scale, ceil_mode=True)[0, 0].numpy() > 0
            rows, ends = np.diff(needed, prepend=False, append=False).nonzero()
            runs = np.stack([rows[::2], ends[::2], ends[1::2]], 1) * TILE
            if _HEIGHT * (runs[:, 2] - runs[:, 1] + 2 * HALO).sum() < _LARGEST_SHARE * need.numel() * scale**2:
                self._runs = runs.tolist()

    @property
    def is_empty(self) -> bool:
        return self._runs == []

    def _cells(self, runs: list[list[int]], height: int, width: int) -> Tensor:
        """The flat index of each of the mosaic's cells, in an image of that size."""
        scale = self._width // width
        spans = [np.arange(left - HALO, right + HALO, scale) for _, left, right in runs]
        tops, columns = np.repeat([top for top, _, _ in runs], list(map(len, spans))), np.concatenate(spans)
        rows = (tops - HALO + np.arange(0, _HEIGHT, scale)[:, None]) // scale
        cells = rows.clip(0, height - 1) * width + (columns // scale).clip(0, width - 1)
        return torch.from_numpy(np.pad(cells, ((0, 0), (0, -len(columns) % (_WIDTH_MULTIPLE // scale)))))

    def take(self, image: Tensor) -> Tensor:
        """From the image at full size or a fraction of it."""
        if self._runs is None:
            return image
        height, width = image.shape[2:]
        if width not in self._indices:
            self._indices[width] = self._cells(self._runs, height, width)
        indices = self._indices[width].flatten().expand(1, image.shape[1], -1)
        return image.flatten(2).gather(2, indices).unflatten(2, self._indices[width].shape)

    def put(self, result: Tensor, image: Tensor) -> Tensor:
        """`image`, which is at full size and is overwritten, with the tiles of `result` in it."""
        if self._runs is None:
            return result
        whole, tiles, start = image[0].numpy(), result[0, :, HALO:].numpy(), HALO
        for top, left, right in self._runs:
            part = whole[:, top : top + TILE, left:right]
            part[:] = tiles[:, : part.shape[1], start : start + part.shape[2]]
            start += right - left + 2 * HALO
        return image
