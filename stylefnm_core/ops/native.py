"""The backend that calls the compiled kernels in `csrc`."""

import contextlib
import ctypes
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from stylefnm_core.ops.backend import Activation, Gradients, Resampling
from stylefnm_core.ops.reference import arithmetic_type

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)  # as in common.h
_ALIGNMENT = 16
_MAX_PIXELS = 2**30  # positions within one image are 32-bit; offsets into a batch are 64-bit


class Kernels:
    """Launches on torch's current stream, and neither allocates nor waits outside torch."""

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))

    def check(self, device: torch.device) -> None:
        """Raise if the kernels cannot run, as with a driver that is older than the toolkit."""
        self._launch("check_device", device)

    def epilogue(
        self,
        x: Tensor,
        scale: Tensor | None,
        noise: Tensor | None,
        bias: Tensor | None,
        activation: Activation,
    ) -> Tensor:
        y = torch.empty_like(x)
        noise_per_sample = noise is not None and len(noise) > 1
        operands = x, _dense(scale), _dense(noise), _dense(bias), y, noise_per_sample
        self._launch("epilogue", x.device, *_describe(x), *operands, *_constants(activation))
        return y

    def epilogue_gradients(
        self,
        grad: Tensor,
        y: Tensor | None,
        x: Tensor | None,
        scale: Tensor | None,
        activation: Activation,
        for_noise: bool,
        for_bias: bool,
    ) -> Gradients:
        batch, channels, height, width = grad.shape
        image = _describe(grad)
        chunks, tiles = self._library.epilogue_chunks(*image), self._library.epilogue_tiles(*image)

        # Each block writes its own partial sums: unlike atomics, that is deterministic.
        def partial(needed: bool, *shape: int) -> Tensor | None:
            return grad.new_empty(shape, dtype=arithmetic_type(grad)) if needed else None

        grad_x = torch.empty_like(grad)
        scale_sums = partial(x is not None, batch, chunks, channels)
        noise_sums = partial(for_noise, batch, tiles, height, width)
        bias_sums = partial(for_bias, batch, chunks, channels)
        operands = grad, y, x, _dense(scale), grad_x, scale_sums, noise_sums, bias_sums
        self._launch("epilogue_gradients", grad.device, *image, *operands, *_constants(activation))
        return (
            grad_x,
            None if scale_sums is None else scale_sums.sum(1),
            None if noise_sums is None else noise_sums.sum(1, keepdim=True),
            None if bias_sums is None else bias_sums.sum((0, 1)),
        )

    def fir(self, x: Tensor, resampling: Resampling) -> Tensor:
        up, down, before, size, gain = resampling
        y = torch.empty(
            (*x.shape[:2], *size), dtype=x.dtype, device=x.device, memory_format=torch.channels_last
        )
        rates = int(up), int(down), int(before)
        self._launch("fir", x.device, *_describe(y), *x.shape[2:], x, y, *rates, float(gain))
        return y

    @contextlib.contextmanager
    def _stream(self, device: torch.device) -> Iterator[int]:
        """The current stream's handle. The library selects the device; torch restores it."""
        with torch.cuda.device(device):
            yield torch.cuda.current_stream(device).cuda_stream

    def _launch(self, name: str, device: torch.device, *arguments: Tensor | float | None) -> None:
        """Pass tensors as pointers, None as null, floats as double and integers as int."""
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        # Outputs are fresh, hence aligned. An input may be a view, such as a ZeRO parameter.
        aligned = [
            value.clone() if isinstance(value, Tensor) and value.data_ptr() % _ALIGNMENT else value
            for value in arguments
        ]
        with self._stream(device) as stream:
            error = function(device.index or 0, ctypes.c_void_p(stream), *map(_to_c, aligned))
        if error:
            raise RuntimeError(f"{name} failed on {device}: {error.decode()}")


def _to_c(value: Tensor | float | None) -> object:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_double(value) if isinstance(value, float) else value


def _describe(image: Tensor) -> tuple[int, ...]:
    if image.shape[2] * image.shape[3] > _MAX_PIXELS:
        raise ValueError(f"An image of {tuple(image.shape)} has more than {_MAX_PIXELS} pixels.")
    return _DTYPES.index(image.dtype), *image.shape


def _constants(activation: Activation) -> tuple[float, float, float]:
    slope, gain, clamp = activation
    return float(slope), float(gain), math.inf if clamp is None else float(clamp)


def _dense(operand: Tensor | None) -> Tensor | None:
    return None if operand is None else operand.contiguous()
