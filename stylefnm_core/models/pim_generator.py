"""PIM's dual-path generator (section 3.1.1): a whole face, four patches, and their fusion."""

import functools
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.pim_layers import Encoder, Merge, Residual, activated, conv

PATCHES = ((40, 40), (40, 40), (40, 32), (48, 32))  # eyes, nose, mouth: width x height at 128 px
PROFILE = 0.45  # the eyes' distance, over that from eyes to mouth; it is 0.87 in a frontal face
SCALES = 3


def patch_centres(landmarks: Tensor) -> Tensor:
    """N x 4 x 2, from N x 5 x 2. In a profile, the visible eye serves for both."""
    left, right, nose = landmarks[:, 0], landmarks[:, 1], landmarks[:, 2]
    mouth, between = landmarks[:, 3:].mean(1), (left + right) / 2
    spread, length = ((x * x).sum(1, keepdim=True) for x in (left - right, mouth - between))
    visible = torch.where(nose[:, :1] > between[:, :1], left, right)  # the nose points away from it
    eyes = [torch.where(spread < PROFILE**2 * length, visible, eye) for eye in (left, right)]
    return torch.stack([*eyes, nose, mouth], 1)


class PatchNetwork(nn.Module):
    """Frontalizes one patch, and lays its features where a passport photo has that part."""

    offsets: Tensor

    def __init__(self, config: DecoderConfig, patch: int) -> None:
        super().__init__()
        widths, size = config.local, config.resolution
        unit = 1 << (len(widths) - 1)
        sides = np.maximum(1, np.round(np.array(PATCHES[patch]) * size / 128 / unit)) * unit
        points = torch.tensor([PASSPORT.resized(size).points], device="cpu")
        left, top = (patch_centres(points)[0, patch].numpy() - (sides - 1) / 2).round().astype(int)
        width, height = sides.astype(int)
        self.margins = [*map(int, (left, size - left - width, top, size - top - height))]
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), 2) - (sides - 1) / 2
        self.register_buffer("offsets", torch.tensor(pixels, dtype=torch.float32), False)
        self.encoder = Encoder(widths)
        pairs = zip(widths[:0:-1], widths[-2::-1], strict=True)
        self.merges = nn.ModuleList(Merge(coarse, fine, fine) for coarse, fine in pairs)

    def cut(self, images: Tensor, centres: Tensor) -> Tensor:
        grid = (2 * (centres[:, None, None] + self.offsets) + 1) / images.shape[3] - 1
        patches = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return patches.contiguous(memory_format=torch.channels_last)

    def decode(self, maps: list[Tensor]) -> Tensor:
        x = maps[-1]
        for merge, skip in zip(self.merges, maps[-2::-1], strict=True):
            x = merge(x, skip)
        return F.pad(x.relu(), self.margins)  # not negative, so that the margins lose each maximum


class Encoded(NamedTuple):
    images: Tensor
    maps: list[Tensor]
    bottleneck: Tensor
    patches: list[list[Tensor]]

    @property
    def summary(self) -> Tensor:
        """r of Eq. 2: what the encoders of both paths hand on."""
        return torch.cat([self.bottleneck, *(maps[-1].mean((2, 3)) for maps in self.patches)], 1)


class DualPath(Drawer):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        widths, self.resolution, self.base = config.widths, config.resolution, config.base
        self.inputs, self.noise_sizes = 3 * self.resolution**2 + 10, [config.noise]
        self.encoder = Encoder(widths[::-1], config.kernels, config.blocks)
        self.maxout = nn.Linear(widths[0] * self.base**2, 2 * config.latent)
        count = len(PATCHES) if config.local else 0
        self.patches = nn.ModuleList(PatchNetwork(config, patch) for patch in range(count))
        self.summary_size = config.latent + count * sum(config.local[-1:])

        seed = max(4, widths[0] // 8)
        self.seed = activated(nn.Linear(config.latent + config.noise, seed * self.base**2))
        self.first = nn.Sequential(conv(seed + widths[0], widths[0]), Residual(widths[0]))
        self.merges, self.to_rgb = nn.ModuleList(), nn.ModuleList()
        for level, width in enumerate(widths[1:], 1):
            rank = len(widths) - 1 - level  # 0 at the full size
            others = width + 3 * (rank < SCALES) + sum(config.local[:1]) * (rank == 0)
            side = min(5, config.kernels[rank]) if rank < len(config.kernels) else 3
            self.merges.append(Merge(widths[level - 1], others, width, side))
            if rank < SCALES:
                self.to_rgb.append(nn.Conv2d(width, 3, 3, padding=1))

    def encode(self, images: Tensor, landmarks: Tensor) -> Encoded:
        maps, centres = self.encoder(images), patch_centres(landmarks)
        halves = self.maxout(maps[-1].permute(0, 2, 3, 1).flatten(1)).chunk(2, 1)
        patches = [
            network.encoder(network.cut(images, centres[:, patch]))
            for patch, network in enumerate(cast(list[PatchNetwork], self.patches))
        ]
        return Encoded(images, maps, torch.maximum(*halves), patches)

    def decode(self, encoded: Encoded, noise: Tensor | None = None) -> list[Tensor]:
        """The frontal face at a quarter, a half and the whole of the size."""
        code = encoded.bottleneck
        code = (
            F.pad(code, (0, self.noise_sizes[0])) if noise is None else torch.cat([code, noise], 1)
        )
        seed = self.seed(code).unflatten(1, (self.base, self.base, -1)).permute(0, 3, 1, 2)
        x, drawn = self.first(torch.cat([seed, encoded.maps[-1]], 1)), list[Tensor]()
        for merge, rank in zip(self.merges, reversed(range(len(self.merges))), strict=True):
            others = [encoded.maps[rank]]
            if rank < SCALES:
                others.append(F.avg_pool2d(encoded.images, 1 << rank) if rank else encoded.images)
            if rank == 0 and encoded.patches:
                parts = map(
                    PatchNetwork.decode, cast(list[PatchNetwork], self.patches), encoded.patches
                )
                others.append(functools.reduce(torch.maximum, parts))
            x = merge(x, *others)
            if rank < SCALES:
                drawn.append(self.to_rgb[len(drawn)](x).float())
        return drawn

    def forward(self, codes: Tensor, noise: Tensor | None = None) -> Tensor:
        images = codes[:, :-10].unflatten(1, (self.resolution, self.resolution, 3))
        landmarks = codes[:, -10:].unflatten(1, (5, 2))
        return self.decode(self.encode(images.permute(0, 3, 1, 2), landmarks), noise)[-1]
