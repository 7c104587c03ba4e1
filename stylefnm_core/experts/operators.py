"""ONNX operators as torch functions: inputs in order, then attributes under their ONNX names.

Older operator sets pass as attributes what newer ones pass as inputs, so one signature serves both.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.experts.frozen import Depthwise, pointwise, prelu

Ints = list[int] | tuple[int, ...]


def _padded(
    x: Tensor, window: Ints, strides: Ints, pads: Ints, auto_pad: str, fill: float = 0.0
) -> tuple[Tensor, Ints]:
    """`x` and the symmetric padding left to apply, which is the only kind that torch has."""
    if auto_pad.startswith("SAME"):
        sides = zip(x.shape[2:], window, strides, strict=True)
        total = [max(0, size - 1 - (side - 1) % step) for side, size, step in sides]
        less, more = [n // 2 for n in total], [n - n // 2 for n in total]
        pads = less + more if auto_pad == "SAME_UPPER" else more + less
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Ints = (),
) -> Tensor:
    window = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True)]
    x, padding = _padded(x, window, strides, pads, auto_pad)
    is_square = len({*strides}) == 1 and {*weight.shape[2:]} == {2 * pad + 1 for pad in padding}
    if x.is_cpu and is_square and {*window} == {weight.shape[2]}:
        if (window[0], strides[0], group) == (1, 1, 1):
            return pointwise(x, weight, bias)
        if group == len(weight) == x.shape[1] and not weight.requires_grad:
            return Depthwise.apply(x, weight, bias, strides[0])
    return F.conv2d(x, weight, bias, strides, padding, dilations, group)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
    storage_order: int = 0,
) -> Tensor:
    x, padding = _padded(x, kernel_shape, strides, pads, auto_pad, -math.inf)
    return F.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
    count_include_pad: int = 0,
) -> Tensor:
    def pool(image: Tensor) -> Tensor:
        image, padding = _padded(image, kernel_shape, strides, pads, auto_pad)
        return F.avg_pool2d(image, kernel_shape, strides, padding, bool(ceil_mode))

    return pool(x) if count_include_pad else pool(x) / pool(torch.ones_like(x[:1, :1]))


def gemm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    x, weight = x.T if transA else x, weight.T if transB else weight
    if bias is None:
        return alpha * (x @ weight)
    return torch.addmm(bias, x, weight, beta=beta, alpha=alpha)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    **_: Any,
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, shift, eps=epsilon)


def layer_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, shift, epsilon)


def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    def spread(values: Tensor) -> Tensor:
        if block_size:
            return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
        if values.numel() == 1:
            return values
        return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))

    return (x.float() - (0 if zero is None else spread(zero.float()))) * spread(scale.float())


def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank = x.ndim + len(axes)
    return functools.reduce(torch.unsqueeze, sorted(axis % rank for axis in axes), x)


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, indices.flatten() % x.shape[axis])
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        kept = range(x.shape[axis])[start:end:step]
        rising = kept if step > 0 else kept[::-1]
        x = x[(slice(None),) * (axis % x.ndim) + (slice(rising.start, rising.stop, rising.step),)]
        x = x if step > 0 else x.flip(axis)
    return x


def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[Tensor, ...]:
    return torch.split(x, list(split) if split else math.ceil(x.shape[axis] / num_outputs), axis)


def pad(x: Tensor, pads: Ints, value: float | None = None, *, mode: str = "constant") -> Tensor:
    amounts = [pads[axis + side] for axis in reversed(range(x.ndim)) for side in (0, x.ndim)]
    if mode == "constant":
        return F.pad(x, amounts, value=value)
    return F.pad(x, amounts[:-4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.to(as_tensor(np.zeros(0, onnx.helper.tensor_dtype_to_np_dtype(to))).dtype)


def as_tensor(values: Any) -> Tensor:
    """Floats of every width become float32: autocast alone decides the precision."""
    tensor = torch.from_numpy(np.array(values))
    return tensor.float() if tensor.is_floating_point() else tensor


def constant_of_shape(shape: Tensor, *, value: Any = 0.0) -> Tensor:
    return as_tensor(value).reshape(()).expand(shape.tolist())


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and noop_with_empty_axes:
            return x
        return function(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))

    return reduce


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Clip": lambda x, min=None, max=None: x.clamp(-math.inf if min is None else min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda **value: as_tensor(*value.values()),
    "ConstantOfShape": constant_of_shape,
    "Conv": conv,
    "DequantizeLinear": dequantize,
    "Div": divide,
    "Dropout": lambda x, *_, **__: x,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": gather,
    "Gelu": F.gelu,
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, shift, epsilon=1e-5: F.instance_norm(
        x, weight=scale, bias=shift, eps=epsilon
    ),
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "MatMul": torch.matmul,
    "Max": lambda *parts: functools.reduce(torch.maximum, parts),
    "MaxPool": max_pool,
    "Min": lambda *parts: functools.reduce(torch.minimum, parts),
    "Mod": lambda x, y, fmod=0: torch.fmod(x, y) if fmod else x % y,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "PRelu": prelu,
    "Pad": pad,
    "Pow": torch.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": torch.sigmoid,
    "Slice": slice_,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(tuple(axes)),
    "Sub": torch.sub,
    "Sum": lambda *parts: functools.reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Tile": torch.tile,
    "Transpose": lambda x, perm=None: x.permute(perm or tuple(reversed(range(x.ndim)))),
    "Unsqueeze": unsqueeze,
    "Where": torch.where,
}

# After their first input these take plain numbers, such as shapes and axes, and not tensors.
TAKE_NUMBERS = frozenset(
    {
        "Clip",
        "Dropout",
        "Expand",
        "Pad",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Unsqueeze",
    }
    | {name for name in OPERATORS if name.startswith("Reduce")}
)
