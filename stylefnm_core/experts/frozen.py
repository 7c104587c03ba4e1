"""Layers whose weights never learn, so that their backward pass computes only the input's part."""

from typing import Any

import torch
from torch import Tensor


class _PRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(x, slope)
        return torch.ops.aten._prelu_kernel(x, slope)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, slope = context.saved_tensors
        return torch.ops.aten.threshold_backward(gradient, x, 0).lerp_(gradient, slope), None


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return _PRelu.apply(x, slope.to(x.dtype))
