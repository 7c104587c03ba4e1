"""The backend made of torch's own primitives, for CPUs and for GPUs without the kernels.

The passes are bound by memory, so they work in place and fold the gain into small operands.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.ops.backend import Activation, Gradients, Resampling
from stylefnm_core.ops.reference import TAPS, arithmetic_type


def epilogue(
    x: Tensor,
    scale: Tensor | None,
    noise: Tensor | None,
    bias: Tensor | None,
    activation: Activation,
) -> Tensor:
    slope, gain, clamp = activation
    # Rounding a partial sum could put it on the other side of the activation's kink.
    wide = _wide(x) if bias is None and noise is None else x.to(arithmetic_type(x))
    y = torch.empty_like(wide)
    # A positive gain commutes with the leaky ReLU.
    if bias is None:
        torch.mul(wide, _factor(scale, gain, y), out=y)
    elif scale is None:
        torch.add(_factor(bias, gain, y), wide, alpha=gain, out=y)
    else:
        torch.addcmul(_factor(bias, gain, y), wide, _factor(scale, gain, y), out=y)
    if noise is not None:
        y.add_(noise, alpha=gain)
    if slope != 1:
        F.leaky_relu_(y, slope)
    if clamp is not None:
        y.clamp_(-clamp, clamp)
    return y.to(x.dtype)


def epilogue_gradients(
    grad: Tensor,
    y: Tensor | None,
    x: Tensor | None,
    scale: Tensor | None,
    activation: Activation,
    for_noise: bool,
    for_bias: bool,
) -> Gradients:
    gain = activation.gain
    gated, dtype = _gate(_wide(grad), y, activation), arithmetic_type(grad)
    grad_scale = None if x is None else _sum_pixels(gated * x).to(dtype) * gain
    grad_noise = _sum_channels(gated).to(dtype) * gain if for_noise else None
    grad_bias = _sum_pixels(gated).sum(0, dtype=dtype) * gain if for_bias else None
    if scale is not None or gain != 1:
        gated = torch.mul(gated, _factor(scale, gain, gated), out=None if gated is grad else gated)
    return gated.to(grad.dtype), grad_scale, grad_noise, grad_bias


def fir(x: Tensor, resampling: Resampling) -> Tensor:
    up, down, before, size, gain = resampling
    channels = x.shape[1]
    wide = _wide(x) if up == 1 else x.to(arithmetic_type(x))  # oneDNN lacks that one in bfloat16
    weight = _filter(channels, gain, wide.dtype, x.device)
    below, right = (
        (outputs - 1) * down + len(TAPS) - before - inputs * up
        for outputs, inputs in zip(size, x.shape[2:], strict=True)
    )
    # A convolution pads every side alike. That covers the usual cases, which need no copy.
    with torch.autocast(x.device.type, enabled=False):
        if up == 1 and before >= 0 and all(0 <= before - end < down for end in (below, right)):
            y = F.conv2d(wide, weight, stride=down, padding=before, groups=channels)
        elif up == 1:
            padded = _pad(wide, before, below, right)
            y = F.conv2d(padded, weight, stride=down, groups=channels)
        elif down == 1 and before == 2 and {below, right} <= {1, 2}:
            extra = below - 1, right - 1
            y = F.conv_transpose2d(
                wide, weight, stride=2, padding=1, output_padding=extra, groups=channels
            )
        else:
            y = F.conv_transpose2d(wide, weight, stride=2, groups=channels)  # pads (3, 2)
            y = _pad(y, before - 3, below - 2, right - 2)[:, :, ::down, ::down]
    return y.to(x.dtype).contiguous(memory_format=torch.channels_last)


def _wide(x: Tensor) -> Tensor:
    """bfloat16 has float32's range, and each pass over it is computed in float32 as it is."""
    return x if x.dtype == torch.bfloat16 else x.to(arithmetic_type(x))


def _factor(per_channel: Tensor | None, gain: float, like: Tensor) -> Tensor:
    """Repeated along a row of pixels, so that a pass vectorizes however few the channels."""
    if per_channel is None:
        return torch.tensor(gain, dtype=torch.float64)
    pixel = torch.atleast_2d(gain * per_channel).to(like.dtype)[:, None, None]
    return pixel.repeat(1, 1, like.shape[3], 1).permute(0, 3, 1, 2)


def _gate(grad: Tensor, y: Tensor | None, activation: Activation) -> Tensor:
    """`grad` times the activation's derivative, gain aside, as read from its output `y`."""
    if y is None:
        return grad
    wide, gated = y.to(grad.dtype), torch.empty_like(grad)
    if activation.slope != 1:
        grad = torch.ops.aten.leaky_relu_backward(
            grad, wide, activation.slope, True, grad_input=gated
        )
    if activation.clamp is not None:
        limit = torch.tensor(activation.clamp, dtype=y.dtype, device="cpu").item()  # as y holds it
        torch.ops.aten.hardtanh_backward(grad, wide, -limit, limit, grad_input=gated)
    return gated


def _sum_channels(x: Tensor) -> Tensor:
    """x.sum(1); with few channels a matrix-vector product is about twice as fast."""
    with torch.autocast(x.device.type, enabled=False):
        return (x.permute(0, 2, 3, 1) @ x.new_ones(x.shape[1])).unsqueeze(1)


def _sum_pixels(x: Tensor) -> Tensor:
    """x.sum((2, 3)), by whole rows first, which vectorizes likewise."""
    return x.permute(0, 2, 3, 1).sum(1).sum(1)


def _pad(x: Tensor, before: int, below: int, right: int) -> Tensor:
    """Add zeros, or crop where an amount is negative; a crop may reach into the new zeros."""
    amounts = (before, right, before, below)
    if max(amounts) > 0:
        x = F.pad(x, [max(amount, 0) for amount in amounts])
    return F.pad(x, [min(amount, 0) for amount in amounts]) if min(amounts) < 0 else x


@functools.cache
def _filter(channels: int, gain: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    taps = torch.tensor(TAPS, dtype=dtype, device=device)
    return (gain * taps[:, None] * taps).repeat(channels, 1, 1, 1)
