"""The two operators as the models call them."""

import math

import torch
from torch import Tensor

from stylefnm_core.ops import dispatch, reference
from stylefnm_core.ops.backend import Activation, Resampling
from stylefnm_core.ops.functions import Epilogue, Fir


def epilogue(
    x: Tensor,
    *,
    scale: Tensor | None = None,
    noise: Tensor | None = None,
    bias: Tensor | None = None,
    slope: float = 0.2,
    gain: float = math.sqrt(2),
    clamp: float | None = None,
) -> Tensor:
    """clamp(leaky_relu(x * scale + noise + bias, slope) * gain), channels-last, in x's dtype.

    `x` is (N, C, H, W), `scale` (N, C), `noise` (N or 1, 1, H, W) and `bias` (C,). A slope of 1
    makes the activation linear.
    """
    if _is_tracing():
        return reference.epilogue(
            x, scale=scale, noise=noise, bias=bias, slope=slope, gain=gain, clamp=clamp
        )
    batch, channels, height, width = _image_shape(x)
    if slope < 0 or gain <= 0 or (clamp is not None and clamp <= 0):
        raise ValueError(f"Expected slope >= 0, gain > 0, clamp > 0; got {slope}, {gain}, {clamp}.")
    return Epilogue.apply(
        x,
        _operand("scale", scale, x, (batch, channels)),
        _operand("noise", noise, x, (batch, 1, height, width), (1, 1, height, width)),
        _operand("bias", bias, x, (channels,)),
        Activation(slope, gain, clamp),
        dispatch.backend_for(x.device),
    )


def fir(
    x: Tensor, *, up: int = 1, down: int = 1, pad: tuple[int, int], gain: float = 1.0
) -> Tensor:
    """Resample (N, C, H, W) with the [1, 3, 3, 1] filter; channels-last, in x's dtype.

    On both axes: put `up` - 1 zeros after each sample, pad by (before, after), apply the
    normalized filter, and keep every `down`-th sample. The result is multiplied by `gain`.
    """
    if _is_tracing():
        return reference.fir(x, up=up, down=down, pad=pad, gain=gain)
    if up not in (1, 2) or down not in (1, 2):
        raise ValueError(f"Expected up and down to be 1 or 2; got {up} and {down}.")
    height, width = (
        (length * up + sum(pad) - len(reference.TAPS)) // down + 1 for length in _image_shape(x)[2:]
    )
    if min(height, width) < 1:
        raise ValueError(
            f"An image of {tuple(x.shape)} padded by {pad} is smaller than the filter."
        )
    resampling = Resampling(up, down, pad[0], (height, width), gain)
    return Fir.apply(x, resampling, dispatch.backend_for(x.device))


def _is_tracing() -> bool:
    """Exporters and compilers cannot see into a kernel, so they get the reference."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _image_shape(x: Tensor) -> torch.Size:
    if x.ndim != 4 or not x.is_floating_point():
        raise ValueError(f"Expected floating-point (N, C, H, W); got {x.dtype} {tuple(x.shape)}.")
    return x.shape


def _operand(
    name: str, tensor: Tensor | None, x: Tensor, *shapes: tuple[int, ...]
) -> Tensor | None:
    """The kernels trust what they are given: a wrong shape would read out of bounds."""
    if tensor is None:
        return None
    if tensor.shape not in shapes or tensor.device != x.device:
        raise ValueError(
            f"Expected {name} of shape {' or '.join(map(str, shapes))} on {x.device}; "
            f"got {tuple(tensor.shape)} on {tensor.device}."
        )
    return tensor.to(reference.arithmetic_type(x))
