"""Layers with StyleGAN2's equalized learning rate: unit-variance weights, scaled when used."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylefnm_core.ops import epilogue

SLOPE = 0.2
GAIN = math.sqrt(2)


def working_dtype(weight: Tensor) -> torch.dtype:
    """What a convolution with this weight would compute in."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def laid_out(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """As a convolution takes it, in one copy. Torch would make one for each pass."""
    return weight.to(dtype, memory_format=torch.channels_last, copy=True)


class Dense(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: float = 0.0,
        rate: float = 1.0,
        spread: float = 1.0,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * spread / rate)
        self.bias = nn.Parameter(torch.full((outputs,), bias / rate))
        self.rate = rate
        self.gain = rate / math.sqrt(inputs)

    def forward(self, x: Tensor) -> Tensor:
        # Styles and scores are tiny, and too sensitive for half precision.
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.weight.dtype)
            return torch.addmm(self.bias, x, self.weight.T, beta=self.rate, alpha=self.gain)


class Conv(nn.Module):
    """A padded convolution with bias and leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, *, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain = 1 / math.sqrt(inputs * kernel**2)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        weight = laid_out(self.weight * self.gain, working_dtype(self.weight))
        x = F.conv2d(x, weight, stride=self.stride, padding=1)
        return epilogue(x, bias=self.bias)
