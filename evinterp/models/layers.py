"""The one convolutional block that every stage is made of."""

from collections.abc import Mapping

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
        for parameter in (*self.second.parameters(), *self.readout.parameters()):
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
        # Inputs that are the same at every pixel only add to the bias, and that rides on one plane of ones.
        parts = list(zip(planes, weight.T.split([plane.shape[1] for plane in planes]), strict=True))
        maps = [part for part in parts if part[0].shape[-1] > 1]
        bias = sum((plane.flatten(1) @ rows for plane, rows in parts if plane.shape[-1] == 1), _bias(self.entry))
        maps.append((weight.new_ones(1, 1, 1, 1), bias.view(-1, 1, len(weight))))
        joined = _as_rows([plane.expand(batch, -1, height, width) for plane, _ in maps])
        features = torch.bmm(joined.mT, torch.cat([rows.expand(batch, -1, -1) for _, rows in maps], 1)).relu_()
        features = features.view(batch, height, width, -1).permute(0, 3, 1, 2)
        for first, second in zip(self.first, self.second, strict=True):
            features = second(first(features).relu_()).add_(features)
        output = torch.bmm(self.readout.weight.flatten(1).expand(batch, -1, -1), features.relu_().flatten(2))
        return output.view(batch, -1, height, width).float().add_(_bias(self.readout)[:, None, None])


def _as_rows(planes: list[Tensor]) -> Tensor:
    """[batch, channel, pixel]. At usual frame sizes, unpadded rows share cache sets, which halves a CPU's speed."""
    if torch.is_grad_enabled() or not planes[0].is_cpu:
        return torch.cat(planes, 1).flatten(2)
    batch, _, height, width = planes[0].shape
    rows = torch.empty(batch, sum(plane.shape[1] for plane in planes), height * width + 16)[..., :-16]
    torch.cat(planes, 1, out=rows.unflatten(2, (height, width)))
    return rows


def _bias(layer: nn.Conv2d) -> Tensor:
    assert layer.bias is not None
    return layer.bias


@torch.no_grad()
def inherit(network: nn.Module, smaller: Mapping[str, Tensor]) -> None:
    """Gives a new network the weights of a smaller one, so that it computes the same and has room to learn.

    Added channels keep their random weights, but nothing inherited reads them yet.
    """
    own = network.state_dict()
    for name, old in smaller.items():
        if name not in own or any(was > now for was, now in zip(old.shape, own[name].shape, strict=True)):
            raise ValueError(f"no room for {name}")
        own[name][: len(old)] = 0
        own[name][tuple(map(slice, old.shape))] = old
