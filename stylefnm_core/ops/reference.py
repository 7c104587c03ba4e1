"""The operators in plain torch: the definition that every faster path is tested against."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)


def arithmetic_type(x: Tensor) -> torch.dtype:
    """Half-precision values are computed on, and summed, in float32."""
    return torch.promote_types(x.dtype, torch.float32)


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
    """See `stylefnm_core.ops.epilogue`."""
    y = x.to(arithmetic_type(x))
    if scale is not None:
        y = y * scale[:, :, None, None]
    if noise is not None:
        y = y + noise
    if bias is not None:
        y = y + bias[:, None, None]
    y = F.leaky_relu(y, slope) * gain
    if clamp is not None:
        y = y.clamp(-clamp, clamp)
    return y.to(x.dtype)


def fir(
    x: Tensor, *, up: int = 1, down: int = 1, pad: tuple[int, int], gain: float = 1.0
) -> Tensor:
    """See `stylefnm_core.ops.fir`."""
    batch, channels, height, width = x.shape
    y = x.to(arithmetic_type(x))
    if up > 1:
        y = F.pad(y[:, :, :, None, :, None], (0, up - 1, 0, 0, 0, up - 1))
        y = y.reshape(batch, channels, height * up, width * up)
    y = F.pad(y, (*pad, *pad))
    taps = torch.tensor(TAPS, dtype=y.dtype, device="cpu").to(y.device, non_blocking=True)
    weight = (gain * taps[:, None] * taps).expand(channels, 1, -1, -1)
    with torch.autocast(x.device.type, enabled=False):
        return F.conv2d(y, weight, stride=down, groups=channels).to(x.dtype)
