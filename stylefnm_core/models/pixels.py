"""Between stored pictures (uint8, N x H x W x RGB) and the networks' (N x RGB x H x W, ±1)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def from_pixels(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def to_levels(images: Tensor) -> Tensor:
    levels = (images.float() * 127.5 + 127.5).round().clamp(0, 255)
    return levels.to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def to_pixels(images: Tensor) -> NDArray[np.uint8]:
    return to_levels(images).cpu().numpy()
