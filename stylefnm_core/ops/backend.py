"""What an implementation of the operators provides. Its images are channels-last."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Activation(NamedTuple):
    """clamp(leaky_relu(z, slope) * gain); the default is the identity."""

    slope: float = 1.0
    gain: float = 1.0
    clamp: float | None = None

    @property
    def is_linear(self) -> bool:
        return self.slope == 1 and self.clamp is None


class Resampling(NamedTuple):
    """One FIR pass. The padding after the image is whatever yields an output of `size`."""

    up: int
    down: int
    before: int
    size: tuple[int, int]
    gain: float


# With respect to x, scale, noise (one map per sample) and bias.
Gradients = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]


class Backend(Protocol):
    """Three passes over memory, from which `functions` builds derivatives of every order."""

    def epilogue(
        self,
        x: Tensor,
        scale: Tensor | None,
        noise: Tensor | None,
        bias: Tensor | None,
        activation: Activation,
    ) -> Tensor: ...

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
        """`y` is None for a linear activation; `x` is None if the scale needs no gradient."""

    def fir(self, x: Tensor, resampling: Resampling) -> Tensor: ...
