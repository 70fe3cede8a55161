"""The convolutional blocks that every stage is made of."""

from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evinterp.ops import native


class ResidualBlocks(nn.Module):
    """Blocks of two 3x3 convolutions each, which start out changing nothing."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
        self.second = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(blocks))
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        for first, second in zip(self.first, self.second, strict=True):
            features = second(first(features).relu_()).add_(features)
        return features


class CoarseLevel(nn.Module):
    """What a U-Net adds to its input from `levels` halvings of the size; at first, nothing."""

    def __init__(self, width: int, blocks: int, levels: int) -> None:
        super().__init__()
        wider = width + 16
        self.down, self.up = nn.Conv2d(width, wider, 2, 2), nn.ConvTranspose2d(wider, width, 2, 2)
        self.coarser = CoarseLevel(wider, blocks + 1, levels - 1) if levels > 1 else None
        self.blocks = ResidualBlocks(wider, blocks)
        for parameter in self.up.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        features = self.down(features).relu_()
        return self.up(self.blocks(features + self.coarser(features) if self.coarser else features))


class Trunk(nn.Module):
    """Mixes its inputs, applies residual blocks of 3x3 convolutions and reads out; starts at zero.

    With `stride` 2 it works at half the size of its first input. `context` channels join at the
    working size, and `levels` coarser ones widen its view.
    Its output is float32 under autocast too, since it becomes flows.
    """

    def __init__(
        self, inputs: int, width: int, blocks: int, outputs: int, stride: int = 1, context: int = 0, levels: int = 0
    ) -> None:
        super().__init__()
        self.entry = nn.Conv2d(inputs, width, stride, stride)
        self.context = nn.Conv2d(context, width, 1, bias=False) if context else None
        self.coarser = CoarseLevel(width, blocks, levels) if levels else None
        self.blocks = ResidualBlocks(width, blocks)
        self.readout = nn.Conv2d(width, outputs, 1)
        for parameter in self.readout.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: list[Tensor], context: list[Tensor] | None = None) -> Tensor:
        """Inputs and output are planes, and the convolutions between them are quickest channels-last.

        As matrix products, the entry and the readout change the layout at no cost.
        """
        stride, batch = self.entry.stride[0], len(inputs[0])
        height, width = inputs[0].shape[2] // stride, inputs[0].shape[3] // stride
        parts = _with_weights(inputs, self.entry)
        if self.context is not None and context is not None:
            parts += _with_weights(context, self.context)
        # Inputs that are the same at every pixel only add to the bias, which enters as the weight of a channel of ones.
        constants = [(plane.flatten(1).to(rows.dtype), rows) for plane, rows in parts if plane.shape[-1] == 1]
        bias = sum((values @ rows.sum(1) for values, rows in constants), _bias(self.entry))
        maps = [(plane, rows.flatten(0, 1)) for plane, rows in parts if plane.shape[-1] > 1]
        maps.append((inputs[0].new_ones(()).expand(1, 1, height, width), bias.view(-1, 1, self.entry.out_channels)))
        # Inputs that need no gradient get a product of their own, which spares the backward pass most of its work.
        groups = [[each for each in maps if each[0].requires_grad == needed] for needed in (False, True)]
        features = reduce(Tensor.add_, (_product(group, batch, height, width) for group in groups if group)).relu_()
        features = features.view(batch, height, width, -1).permute(0, 3, 1, 2)
        features = self.blocks(features + self.coarser(features) if self.coarser else features)
        output = torch.bmm(self.readout.weight.flatten(1).expand(batch, -1, -1), features.relu_().flatten(2))
        return output.view(batch, -1, height, width).float().add_(_bias(self.readout).float()[:, None, None])


def _product(maps: list[tuple[Tensor, Tensor]], batch: int, height: int, width: int) -> Tensor:
    """Planes times their weights, as [batch, pixel, output]."""
    weights = torch.cat([rows.expand(batch, -1, -1) for _, rows in maps], 1)
    joined = _as_rows([plane.expand(batch, -1, -1, -1) for plane, _ in maps], height, width, weights.dtype)
    return torch.bmm(joined.mT, weights)


def _with_weights(planes: list[Tensor], layer: nn.Conv2d) -> list[tuple[Tensor, Tensor]]:
    """Each input with its part of the layer's weights, as [channel, place in the kernel, output]."""
    weights = layer.weight.flatten(2).permute(1, 2, 0).split([plane.shape[1] for plane in planes])
    return list(zip(planes, weights, strict=True))


def _as_rows(planes: list[Tensor], height: int, width: int, dtype: torch.dtype) -> Tensor:
    """[batch, channel, pixel], where a plane of twice the size gives four channels."""
    if not native.suits(*planes):
        sized = [F.pixel_unshuffle(plane, 2) if plane.shape[-1] > width else plane for plane in planes]
        return torch.cat(sized, 1).flatten(2).to(dtype)
    counts = [plane[0].numel() // (height * width) for plane in planes]
    # At usual frame sizes, unpadded rows share cache sets, which halves the speed of a product in float32.
    padding = 16 * (dtype == torch.float32)
    rows = torch.empty(len(planes[0]), sum(counts), height * width + padding, dtype=dtype)[..., : height * width]
    for plane, part in zip(planes, rows.unflatten(2, (height, width)).split(counts, 1), strict=True):
        if plane.shape[-1] > width:
            native.pixel_unshuffle(plane.to(dtype), part)
        else:
            part.copy_(plane)
    return rows


def to_bfloat16(network: nn.Module) -> None:
    """For drawing: the convolutions then compute as they did in training. Unlike autocast, it leaves all else alone."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.bfloat16().register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())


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
