"""PReLU: it follows nearly every convolution of a recognizer, and is slow in both runtimes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.experts.onnx_file import is_per_channel


class _FrozenPRelu(torch.autograd.Function):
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
    """ONNX's PReLU, with a gradient for `x` alone."""
    return _FrozenPRelu.apply(x, slope.to(x.dtype))
