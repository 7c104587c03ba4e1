"""The decoder's and critics' two fused operators."""

from stylefnm_core.ops.dispatch import kernel_status, require_kernels
from stylefnm_core.ops.operators import epilogue, fir

__all__ = ["epilogue", "fir", "kernel_status", "require_kernels"]
