"""FNM's networks (Qian et al., CVPR 2019), with the layers of its authors' code."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.models.drawer import Drawer


def _normed(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    """Over groups of channels, where FNM normalizes over the batch: no image affects another."""
    channels = layer.out_channels
    return nn.Sequential(layer, nn.GroupNorm(math.gcd(channels, max(1, channels // 8)), channels))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            _normed(nn.Conv2d(channels, channels, 3, padding=1, bias=False)) for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x), inplace=True)), inplace=True)


class _Placed(nn.Module):
    """Learns an offset for each position, at the sizes up to `decoder.canvas`. FNM has none."""

    GAIN = 10  # so that it learns sooner than the convolutions, which would find the places slowly

    def __init__(self, config: DecoderConfig, level: int) -> None:
        super().__init__()
        size, self.spread = config.base << level, 1 if level else config.spread
        offsets = torch.zeros(size, size, config.widths[level])
        self.canvas = nn.Parameter(offsets) if size <= config.canvas else None

    def forward(self, x: Tensor) -> Tensor:
        if self.canvas is None:
            return x
        return torch.add(self.GAIN * self.canvas.permute(2, 0, 1).to(x.dtype), x, alpha=self.spread)


class MapDecoder(Drawer):
    def __init__(self, config: DecoderConfig, maps: Sequence[tuple[int, int, int]]) -> None:
        """`maps` has the height, width and channels of each expert's last feature map."""
        super().__init__()
        self.maps, self.base, self.resolution = maps, config.base, config.resolution
        self.inputs, self.noise_sizes = sum(map(math.prod, maps)), []
        first, last = config.widths[0], config.widths[-1]
        entry = nn.Conv2d(sum(shape[2] for shape in maps), first, 1)
        layers = [_normed(entry), _Placed(config, 0), nn.ReLU(True)]
        layers += [_Residual(first) for _ in range(config.blocks)]
        for level, (wide, narrow) in enumerate(pairwise(config.widths), 1):
            doubling = nn.ConvTranspose2d(wide, narrow, 4, stride=2, padding=1, bias=False)
            layers += [_normed(doubling), _Placed(config, level), nn.ReLU(True), _Residual(narrow)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(last, 3, 1))

    def forward(self, codes: Tensor, noise: Tensor | None = None) -> Tensor:
        maps = []
        for code, shape in zip(
            codes.split([*map(math.prod, self.maps)], 1), self.maps, strict=True
        ):
            x = code.unflatten(1, shape).permute(0, 3, 1, 2) * math.sqrt(math.prod(shape))
            fits = shape[:2] == (self.base, self.base)
            maps.append(x if fits else F.interpolate(x, self.base, mode="bilinear"))
        return self.layers(torch.cat(maps, 1)).float().tanh()


class StridedCritic(nn.Module):
    """Halves its region once for each width, while there is room, then scores it."""

    def __init__(self, widths: Sequence[int], height: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 3
        for wider in widths:
            if layers and min(height, width) <= 4:
                break
            layers.append(nn.Conv2d(channels, wider, 3, stride=2, padding=1))
            layers += [nn.GroupNorm(1, wider)] if len(layers) > 1 else []  # a layer norm
            layers.append(nn.LeakyReLU(0.2))
            channels, height, width = wider, -(-height // 2), -(-width // 2)
        self.layers, self.score = nn.Sequential(*layers), nn.Linear(channels * height * width, 1)

    def forward(self, region: Tensor) -> Tensor:
        return self.score(self.layers(region).flatten(1)).float()
