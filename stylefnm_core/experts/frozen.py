"""A recognizer's commonest layers, where torch's own choice is slow. Weights get no gradient."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.experts.onnx_file import is_per_channel


class _PRelu(torch.autograd.Function):
    """Torch's own backward pass is a scalar loop that also computes the slopes' gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(x, slope)
        if is_per_channel(slope.shape, x.ndim):
            return F.prelu(x, slope.flatten())
        return x.relu().lerp_(x, slope)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, slope = context.saved_tensors
        where_positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        return where_positive.lerp_(gradient, slope), None


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return _PRelu.apply(x, slope.to(x.dtype))


class Depthwise(torch.autograd.Function):
    """A depthwise convolution with an odd window, padded by half of it.

    Its adjoint is such a convolution too, which on a CPU is up to 40 times faster than torch's.
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int
    ) -> Tensor:
        context.weight, context.shape, context.stride = weight, x.shape, stride
        return F.conv2d(x, weight, bias, stride, weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, stride = context.weight.to(gradient.dtype).flip(2, 3), context.stride
        if stride > 1:
            batch, channels, height, width = context.shape
            spread = gradient.new_zeros(batch, height, width, channels).permute(0, 3, 1, 2)
            spread[:, :, ::stride, ::stride] = gradient
            gradient = spread
        adjoint = F.conv2d(gradient, weight, padding=weight.shape[2] // 2, groups=len(weight))
        return adjoint, None, None, None


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1x1 convolution, with each row of pixels as an image.

    On one thread, torch gives a batch under 16 to MKL, which has half oneDNN's speed on AMD's CPUs.
    """
    pixels = x.permute(0, 2, 3, 1)
    rows = F.conv2d(pixels.flatten(0, 1)[:, None].permute(0, 3, 1, 2), weight, bias)
    return rows.permute(0, 2, 3, 1).reshape(*pixels.shape[:3], -1).permute(0, 3, 1, 2)
