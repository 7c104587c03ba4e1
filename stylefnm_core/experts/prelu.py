"""PReLU: it follows nearly every convolution of a recognizer, and is slow in both runtimes."""

import math
from collections.abc import Sequence
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import Tensor


class _FrozenPRelu(torch.autograd.Function):
    """Torch's own backward pass is a scalar loop that also computes the slopes' gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(x, slope)
        if _is_per_channel(slope.shape, x.ndim):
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


def _is_per_channel(shape: Sequence[int], rank: int) -> bool:
    return len(shape) >= rank - 1 > 0 and shape[1 - rank] == math.prod(shape)


def as_convolutions(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with each PReLU of a feature map written as a·x + (1 - a)·relu(x), by depthwise
    convolutions. ONNX Runtime vectorizes those, and keeps them in its blocked memory layout."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    del graph.node[:]
    slopes = {
        tensor.name: tensor
        for tensor in graph.initializer
        if _is_per_channel(tensor.dims, 4) and tensor.dims[-3] > 1
    }
    for node in original.graph.node:
        if node.op_type != "PRelu" or node.input[1] not in slopes:
            graph.node.append(node)
            continue
        x, (y,) = node.input[0], node.output
        slope = numpy_helper.to_array(slopes[node.input[1]]).reshape(-1, 1, 1, 1)
        graph.node.append(helper.make_node("Relu", [x], [f"{y} relu"]))
        for term, source, gain in ((f"{y} leak", x, slope), (f"{y} rest", f"{y} relu", 1 - slope)):
            graph.initializer.append(numpy_helper.from_array(gain, f"{term} gain"))
            graph.node.append(
                helper.make_node("Conv", [source, f"{term} gain"], [term], group=len(gain))
            )
        graph.node.append(helper.make_node("Add", [f"{y} leak", f"{y} rest"], [y]))
    return model
