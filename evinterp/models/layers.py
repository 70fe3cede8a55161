"""The one convolutional block that every stage is made of."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Trunk(nn.Module):
    """Mixes its inputs, applies residual pairs of 3x3 convolutions and reads out; starts at zero.

    With `stride` 2 it works at half the size of its first input. `context` channels join at the
    working size. Its output is float32 under autocast too, since it becomes flows.
    """

    def __init__(self, inputs: int, width: int, pairs: int, outputs: int, stride: int = 1, context: int = 0) -> None:
        super().__init__()
        self.entry = nn.Conv2d(inputs, width, stride, stride)
        self.context = nn.Conv2d(context, width, 1, bias=False) if context else None
        self.first = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(pairs))
        self.second = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(pairs))
        self.readout = nn.Conv2d(width, outputs, 1)
        for parameter in self.readout.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: list[Tensor], context: list[Tensor] | None = None) -> Tensor:
        features = self.entry(_interleave(inputs))
        if self.context is not None and context is not None:
            features = features.add_(self.context(_interleave(context)))
        features = F.relu_(features)
        for first, second in zip(self.first, self.second, strict=True):
            features = second(F.relu_(first(features))).add_(features)
        return self.readout(F.relu(features)).float().contiguous()


def _interleave(planes: list[Tensor]) -> Tensor:
    """Joins planes in channels-last order, in which convolutions are quickest. Constants are spread out."""
    batch, _, height, width = planes[0].shape
    joined = torch.cat([plane.expand(batch, -1, height, width) for plane in planes], 1)
    return joined.contiguous(memory_format=torch.channels_last)
