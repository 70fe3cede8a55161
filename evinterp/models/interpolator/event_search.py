"""Finds, in both frames, the things that the events show off their straight path."""

import torch
from torch import Tensor, nn

from evinterp.models.interpolator.moment import Moment
from evinterp.models.layers import ResidualBlocks
from evinterp.ops.imaging import enlarge, halve, smooth, squash, warp
from evinterp.ops.matching import FLOW_SCALE
from evinterp.ops.search import Search, highest_cells, search

_DESCRIPTOR = 16
_MOST_QUERIES = 768


class EventSearch(nn.Module):
    """Matches the luma that the events predict for a moment against each frame's."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, width, 4, 2, 1), nn.ReLU(), ResidualBlocks(width, blocks), nn.Conv2d(width, _DESCRIPTOR, 1)
        )

    def forward(self, moment: Moment, background: Tensor, unexplained: Tensor) -> Search:
        """The batch of the result holds the searches in frame 0, and then those in frame 1.

        `background` has the background's flows to both frames, and `unexplained` says which cells to look for.
        """
        with torch.no_grad():
            expected, estimate = torch.cat(background.split(2, 1)), moment.estimate[2].repeat(2, 1, 1, 1)
            lumas = [moment.window.crop(levels[2], 2).detach() for levels in moment.pair.lumas]
            frames = torch.cat([each.expand_as(moment.estimate[2]) for each in lumas])
            # What stands out from the moving background is the thing itself, at the moment and in the frame.
            flow = enlarge(expected / 2, 2)
            arrived, left = (estimate - warp(frames, flow)).abs_(), (frames - warp(estimate, -flow)).abs_()
            greys, errors = torch.cat([estimate, frames]), torch.cat([arrived, left])
            source = torch.cat([torch.ones_like(frames), -torch.ones_like(frames)])
            inputs = torch.cat([greys * 5 - 2, squash(errors, 0.08), source / 2], 1)
            queries = highest_cells(smooth(unexplained), 1 / 4, _MOST_QUERIES).repeat(2, 1)
            keys = highest_cells(smooth(halve(left)), 1 / 3, 2 * _MOST_QUERIES)
        own, other = self.encoder(inputs.contiguous(memory_format=torch.channels_last)).chunk(2)
        return search(own, other, FLOW_SCALE, queries, keys, expected)
