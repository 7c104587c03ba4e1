"""Choosing a device and precision, and setting a process up to train fast on them."""

import ctypes
import platform

import torch

from stylefnm_core.config import Config
from stylefnm_core.errors import UserError
from stylefnm_core.ops import kernel_status, require_kernels

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def use_gpu(config: Config, *, available: bool) -> bool:
    if config.device == "cuda" and not available:
        raise UserError("--device cuda was asked for, but no GPU was found. Use --device cpu.")
    return available and config.device != "cpu"


def compute_dtype(config: Config, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return DTYPES[config.precision]
    if device.type == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def tune_process(config: Config, device: torch.device) -> None:
    if config.kernels == "require":
        require_kernels(True)
    kernel_status(device)  # builds them now, so that a failure comes before the first step
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # Keep freed activations for the next step, rather than fault their pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
