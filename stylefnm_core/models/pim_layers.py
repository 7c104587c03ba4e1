"""The blocks that PIM's generator and discriminator share. PIM takes them from TP-GAN."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2


def activated[Layer: nn.Conv2d | nn.ConvTranspose2d | nn.Linear](layer: Layer) -> nn.Sequential:
    """With first weights that keep the signal's size, since no layer here normalizes it."""
    fan = "fan_out" if isinstance(layer, nn.ConvTranspose2d) else "fan_in"  # it stores them turned
    nn.init.kaiming_normal_(layer.weight, SLOPE, fan)  # type: ignore[arg-type]
    if isinstance(layer, nn.ConvTranspose2d):
        layer.weight.data *= layer.stride[0]  # each output meets only some of the taps
    return nn.Sequential(layer, nn.LeakyReLU(SLOPE, inplace=True))


def conv(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    return activated(nn.Conv2d(inputs, outputs, side, stride, side // 2))


def doubling(inputs: int, outputs: int) -> nn.Sequential:
    return activated(nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1))


class Residual(nn.Module):
    def __init__(self, channels: int, side: int = 3) -> None:
        super().__init__()
        self.first = conv(channels, channels, side)
        self.second = nn.Conv2d(channels, channels, side, padding=side // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x + self.second(self.first(x)), SLOPE, inplace=True)


class Encoder(nn.Module):
    """One level for each width, largest first; each after the first halves the size."""

    def __init__(self, widths: Sequence[int], sides: Sequence[int] = (), blocks: int = 1) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        for level, (inputs, width) in enumerate(zip([3, *widths], widths, strict=False)):
            side = sides[level] if level < len(sides) else 3
            count = blocks if level == len(widths) - 1 else 1
            residuals = (Residual(width, side) for _ in range(count))
            self.levels.append(
                nn.Sequential(conv(inputs, width, side, 2 if level else 1), *residuals)
            )

    def forward(self, x: Tensor) -> list[Tensor]:
        """Each level's map."""
        return [x := level(x) for level in self.levels]


class Merge(nn.Module):
    """One level of a decoder: doubles a map, and mixes others of that size in."""

    def __init__(
        self, coarse: int, others: int, width: int, side: int = 3, blocks: int = 1
    ) -> None:
        super().__init__()
        self.doubling = doubling(coarse, width)
        residuals = (Residual(width) for _ in range(blocks))
        self.mixing = nn.Sequential(conv(width + others, width, side), *residuals)

    def forward(self, coarse: Tensor, *others: Tensor) -> Tensor:
        x = self.doubling(coarse)
        return self.mixing(torch.cat([x, *(other.to(x.dtype) for other in others)], 1))
