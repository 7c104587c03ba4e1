"""The operators' derivatives. Each is made of the operators again, so any order is fused."""

from typing import Any

import torch
from torch import Tensor

from stylefnm_core.ops.backend import Activation, Backend, Gradients, Resampling
from stylefnm_core.ops.reference import TAPS


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


class Fir(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, resampling: Resampling, backend: Backend) -> Tensor:
        up, down, before, _, gain = resampling
        # The taps are symmetric, so the adjoint is the same filter with the rates swapped.
        ctx.adjoint = Resampling(down, up, len(TAPS) - 1 - before, (x.shape[2], x.shape[3]), gain)
        ctx.backend = backend
        ctx.set_materialize_grads(False)
        return backend.fir(_channels_last(x), resampling)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        return None if grad is None else Fir.apply(grad, ctx.adjoint, ctx.backend), None, None


class Epilogue(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor | None,
        noise: Tensor | None,
        bias: Tensor | None,
        activation: Activation,
        backend: Backend,
    ) -> Tensor:
        y = backend.epilogue(_channels_last(x), scale, noise, bias, activation)
        # The output tells the activation's derivative, and the next layer keeps it anyway.
        ctx.save_for_backward(
            None if activation.is_linear else y, x if ctx.needs_input_grad[1] else None, scale
        )
        ctx.activation, ctx.backend = activation, backend
        ctx.noise_shape = None if noise is None else noise.shape
        ctx.set_materialize_grads(False)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 6
        y, x, scale = ctx.saved_tensors
        y = None if y is None else y.detach()  # the derivative is piecewise constant in y
        grad_x, grad_scale, grad_noise, grad_bias = EpilogueGradients.apply(
            grad, y, x, scale, ctx.activation, ctx.backend, *ctx.needs_input_grad[2:4]
        )
        if grad_noise is not None:
            grad_noise = grad_noise.sum_to_size(ctx.noise_shape)
        return grad_x, grad_scale, grad_noise, grad_bias, None, None


class EpilogueGradients(torch.autograd.Function):
    """With d = grad * activation': d * scale, and the sums of d * x, d and d."""

    @staticmethod
    def forward(
        ctx: Any,
        grad: Tensor,
        y: Tensor | None,
        x: Tensor | None,
        scale: Tensor | None,
        activation: Activation,
        backend: Backend,
        for_noise: bool = False,
        for_bias: bool = False,
    ) -> Gradients:
        ctx.save_for_backward(grad if any(ctx.needs_input_grad[2:4]) else None, y, x, scale)
        ctx.activation, ctx.backend = activation, backend
        ctx.shape, ctx.dtype = grad.shape, grad.dtype
        ctx.set_materialize_grads(False)
        x = None if x is None else _channels_last(x)
        return backend.epilogue_gradients(
            _channels_last(grad), y, x, scale, activation, for_noise, for_bias
        )

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        up_x, up_scale, up_noise, up_bias = upstream
        given = [tensor for tensor in upstream if tensor is not None]
        if not given:
            return (None,) * 8
        grad, y, x, scale = ctx.saved_tensors
        needs_grad, _, needs_x, needs_scale = ctx.needs_input_grad[:4]
        settings = ctx.activation, ctx.backend
        grad_grad = grad_x = grad_scale = None

        if needs_grad:  # activation' * (up_x * scale + up_noise + up_bias + x * up_scale)
            total = given[0].new_zeros(ctx.shape, dtype=ctx.dtype) if up_x is None else up_x
            if any(term is not None for term in (scale, up_noise, up_bias)):
                total = Epilogue.apply(total, scale, up_noise, up_bias, Activation(), ctx.backend)
            if up_scale is not None:
                total = torch.addcmul(total, x, up_scale[:, :, None, None]).to(ctx.dtype)
            grad_grad = EpilogueGradients.apply(total, y, None, None, *settings)[0]

        # d * up_scale and the sum of d * up_x: this function again, on the upstream gradients.
        up_x, up_scale = up_x if needs_scale else None, up_scale if needs_x else None
        if up_x is not None or up_scale is not None:
            scaled, grad_scale, _, _ = EpilogueGradients.apply(grad, y, up_x, up_scale, *settings)
            grad_x = None if up_scale is None else scaled
        return grad_grad, None, grad_x, grad_scale, None, None, None, None
