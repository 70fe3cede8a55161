"""Gathers the tiles of an image that need some work into one narrow image, and puts the results back."""

import torch
from torch import Tensor
from torch.nn import functional as F

TILE, HALO = 32, 8
_SIDE = TILE + 2 * HALO
_LARGEST_SHARE = 0.8  # of the image; a larger mosaic saves less than gathering it costs
_COUNT_MULTIPLE = 8  # a CPU prepares its convolutions anew for each size


class Mosaic:
    """For work that looks no further than HALO pixels. Where gathering would not pay, it is the whole image."""

    def __init__(self, need: Tensor, scale: int) -> None:
        """`need` is above 0 where the work must be done, at 1/scale."""
        self._width, self._corners = need.shape[3] * scale, None
        # A GPU would wait longer for the list of tiles than it takes to do them all.
        if need.is_cpu and len(need) == 1 and not torch.is_grad_enabled():
            corners = F.max_pool2d(need, TILE // scale, ceil_mode=True)[0, 0].nonzero() * TILE
            if len(corners) * _SIDE**2 < _LARGEST_SHARE * need.numel() * scale**2:
                self._corners = F.pad(corners, (0, 0, 0, -len(corners) % _COUNT_MULTIPLE))
        self._indices: dict[int, Tensor] = {}

    @property
    def is_empty(self) -> bool:
        return self._corners is not None and not len(self._corners)

    def _places(self, corners: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
        scale = self._width // size[3]
        rows, columns = (corners.T[..., None] - HALO) // scale + torch.arange(_SIDE // scale)
        return rows[:, :, None], columns[:, None]

    def take(self, image: Tensor) -> Tensor:
        """From the image at full size or a fraction of it."""
        if self._corners is None:
            return image
        height, width = image.shape[2:]
        if width not in self._indices:
            rows, columns = self._places(self._corners, image.shape)
            self._indices[width] = (rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)).flatten(0, 1)
        indices = self._indices[width].flatten().expand(1, image.shape[1], -1)
        return image.flatten(2).gather(2, indices).unflatten(2, self._indices[width].shape)

    def put(self, result: Tensor, image: Tensor) -> Tensor:
        """`image`, which is at full size and is overwritten, with the tiles of `result` in it."""
        if self._corners is None:
            return result
        whole, tiles = image[0].numpy(), result[0].unflatten(1, (-1, _SIDE))[:, :, HALO:-HALO, HALO:-HALO].numpy()
        for index, (top, left) in enumerate(self._corners.tolist()):
            part = whole[:, top : top + TILE, left : left + TILE]
            part[:] = tiles[:, index, : part.shape[1], : part.shape[2]]
        return image
