"""The one convolutional block that every stage is made of."""

import torch
from torch import Tensor, nn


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
        """Inputs and output are planes, and the convolutions between them are quickest channels-last.

        As matrix products, the entry and the readout change the layout at no cost.
        """
        stride, batch = self.entry.stride[0], len(inputs[0])
        height, width = inputs[0].shape[2] // stride, inputs[0].shape[3] // stride
        planes = [
            plane[:, :, down::stride, across::stride] if plane.shape[-1] > 1 else plane
            for down in range(stride)
            for across in range(stride)
            for plane in inputs
        ]
        weight = self.entry.weight.permute(0, 2, 3, 1).flatten(1)
        if self.context is not None and context is not None:
            planes, weight = planes + context, torch.cat([weight, self.context.weight.flatten(1)], 1)
        joined = torch.cat([plane.expand(batch, -1, height, width) for plane in planes], 1).flatten(2)
        features = torch.bmm(joined.mT, weight.T.contiguous().expand(batch, -1, -1)).add_(_bias(self.entry)).relu_()
        features = features.view(batch, height, width, -1).permute(0, 3, 1, 2)
        for first, second in zip(self.first, self.second, strict=True):
            features = second(first(features).relu_()).add_(features)
        output = torch.bmm(self.readout.weight.flatten(1).expand(batch, -1, -1), features.relu_().flatten(2))
        return output.view(batch, -1, height, width).float().add_(_bias(self.readout)[:, None, None])


def _bias(layer: nn.Conv2d) -> Tensor:
    assert layer.bias is not None
    return layer.bias
