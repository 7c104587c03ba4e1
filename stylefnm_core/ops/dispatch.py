"""Chooses between the CUDA kernels and torch's primitives."""

import functools
import os
import warnings

import torch

from stylefnm_core.errors import UserError, unknown
from stylefnm_core.ops import build, eager
from stylefnm_core.ops.backend import Backend
from stylefnm_core.ops.native import Kernels

_VARIABLE = "STYLEFNM_KERNELS"
_MODES = ("auto", "require", "reference")
_REMEDY = "Install the CUDA toolkit that matches torch.version.cuda and point CUDA_HOME at it"

_required = False


def require_kernels(required: bool) -> None:
    """Make a failed kernel build an error in this process. STYLEFNM_KERNELS takes precedence."""
    global _required
    _required = required


def kernel_status(device: torch.device | str) -> str:
    """The path that the operators take on a device, for logs. On a GPU, this builds them."""
    device = torch.device(device)
    mode = _mode()
    if backend_for(device) is not eager:
        return "CUDA kernels"
    if device.type != "cuda":
        return "torch"
    return f"torch ({_VARIABLE}=reference)" if mode == "reference" else "torch (the build failed)"


def backend_for(device: torch.device) -> Backend:
    if device.type != "cuda" or (mode := _mode()) == "reference":
        return eager
    kernels = _load(torch.cuda.current_device() if device.index is None else device.index)
    if isinstance(kernels, Kernels):
        return kernels
    if mode == "require":
        raise UserError(
            f"The CUDA kernels are required, but they could not be built: {kernels}\n"
            f"{_REMEDY}, or set {_VARIABLE}=reference to run without them."
        )
    _warn_once(kernels)
    return eager


def _mode() -> str:
    mode = os.environ.get(_VARIABLE, "").strip().lower() or "auto"
    if mode not in _MODES:
        raise unknown(f"{_VARIABLE} value", mode, _MODES)
    return "require" if mode == "auto" and _required else mode


@functools.cache
def _load(index: int) -> Kernels | str:
    """The kernels for one GPU, or why there are none. A failed build is not tried again."""
    major, minor = torch.cuda.get_device_capability(index)
    try:
        kernels = Kernels(build.library(f"{major}{minor}"))
        kernels.check(torch.device("cuda", index))
    except (OSError, RuntimeError) as error:
        return str(error)
    return kernels


@functools.cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"The CUDA kernels could not be built, so slower torch operators run instead: {cause}\n"
        f"{_REMEDY}, or set {_VARIABLE}=reference to silence this.",
        RuntimeWarning,
        stacklevel=1,
    )
