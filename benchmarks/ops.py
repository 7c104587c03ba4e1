"""The fused operators on a tensor of the decoder's last layer, beside a copy of that tensor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import Case, Run, Setting
from stylefnm_core import ops
from stylefnm_core.ops import reference

VARIANTS = {"fast": (ops, torch.channels_last), "baseline": (reference, torch.contiguous_format)}


def _epilogue(library: Any, x: Tensor) -> Run:
    batch, channels, height, width = x.shape
    shapes = {"scale": (batch, channels), "noise": (batch, 1, height, width), "bias": (channels,)}
    operands = {
        name: torch.randn(shape, device=x.device, requires_grad=x.requires_grad)
        for name, shape in shapes.items()
    }
    forward = partial(library.epilogue, x, clamp=256, **operands)
    if not x.requires_grad:
        return forward
    y, upstream = forward(), torch.randn_like(x)
    return partial(torch.autograd.grad, y, [x, *operands.values()], upstream, retain_graph=True)


# How each is called, and how many times the tensor's size it must read and write.
OPERATIONS: dict[str, tuple[Callable[[Any, Tensor], Run], float]] = {
    "copy": (lambda _, x: x.clone, 2),
    "epilogue": (_epilogue, 2),
    "epilogue-backward": (lambda library, x: _epilogue(library, x.requires_grad_()), 4),
    "fir": (lambda library, x: partial(library.fir, x, pad=(2, 1)), 2),
    "fir-up": (lambda library, x: partial(library.fir, x, up=2, pad=(2, 1), gain=4), 5),
    "fir-down": (lambda library, x: partial(library.fir, x, down=2, pad=(1, 1)), 1.25),
}


def cases(setting: Setting) -> Iterator[Case]:
    device, decoder = setting.device, setting.config.decoder
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16

    def build(operation: Callable[[Any, Tensor], Run], variant: str, shape: torch.Size) -> Run:
        library, layout = VARIANTS[variant]
        x = torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=layout)
        return operation(library, x)

    for batch in setting.batches(cpu=(8,), gpu=(64,)):
        shape = torch.Size((batch, decoder.widths[-1], decoder.resolution, decoder.resolution))
        for name, (operation, passes) in OPERATIONS.items():
            variants = {variant: partial(build, operation, variant, shape) for variant in VARIANTS}
            moved = int(passes * shape.numel() * dtype.itemsize)
            yield Case(f"ops/{name}", batch, variants, rounds=5, moved_bytes=moved)
