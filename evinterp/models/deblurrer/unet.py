"""The U-Net that each restoring step is."""

from collections.abc import Sequence

from torch import Tensor, nn

from evinterp.models.layers import ResidualBlocks, Trunk


class _Level(nn.Module):
    """What the coarser levels add to features. `widths` begins with those features' own."""

    def __init__(self, widths: Sequence[int], blocks: int) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(widths[0], widths[1], 2, 2), nn.ConvTranspose2d(widths[1], widths[0], 2, 2)
        self.encoder, self.decoder = ResidualBlocks(widths[1], blocks), ResidualBlocks(widths[1], blocks)
        self.coarser = _Level(widths[1:], blocks) if len(widths) > 2 else None

    def forward(self, features: Tensor) -> Tensor:
        features = self.encoder(self.down(features))
        return self.up(self.decoder(features + self.coarser(features) if self.coarser else features))


class UNet(Trunk):
    """A trunk at half the size of its inputs, with an encoder and a decoder at two levels below that."""

    def __init__(self, inputs: int, context: int, outputs: int, width: int, blocks: int, level_blocks: int) -> None:
        super().__init__(inputs, width, blocks, outputs, stride=2, context=context)
        step = min(width // 32 * 16, 32) or width // 2
        self.coarser = _Level([width, width + step, width + 2 * step], level_blocks)  # type: ignore[assignment]
