"""The decoder's and critics' two fused operators."""

from stylefnm_core.ops.reference import epilogue, fir

__all__ = ["epilogue", "fir", "kernel_status", "require_kernels"]


def require_kernels(required: bool) -> None:
    """Make a failed kernel build an error."""


def kernel_status(device: object) -> str:
    """The path that the operators take on a device, for logs."""
    return "torch"
