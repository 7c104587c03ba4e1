"""One player's optimizer in plain torch. `cluster` subclasses it for DeepSpeed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylefnm_core.recipes.recipe import Player

MOMENTS = ("exp_avg", "exp_avg_sq")
FIRST_LOSS_SCALE = 2.0**12
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # doubles in a thousand clean steps


class Engine:
    """Adam that skips a step whose gradient is not finite, and scales the loss for fp16.

    Both are decided on the device, so a step never waits for a GPU.
    """

    def __init__(self, player: Player, *, scale_loss: bool) -> None:
        self.network, adam = player.network, player.adam
        self.parameters = dict(self.network.named_parameters())
        betas = adam.beta1, adam.beta2
        self.adam = torch.optim.Adam(
            self.parameters.values(), adam.rate, betas, adam.eps, adam.decay, fused=True
        )
        self.adam.register_step_pre_hook(self._inspect_gradients)
        self.device = next(self.network.parameters()).device
        self.scale_loss = scale_loss
        self.loss_scale = torch.tensor(FIRST_LOSS_SCALE if scale_loss else 1.0, device=self.device)

    def _held(self) -> list[Tensor]:
        """What Adam steps: the parameters, or under ZeRO this worker's flat piece of them."""
        return list(self.adam.param_groups[0]["params"])

    def _inspect_gradients(self, adam: Any, *_: Any) -> None:
        gradients = [tensor.grad for tensor in self._held() if tensor.grad is not None]
        self.skipped = 1 - torch.nn.utils.get_total_norm(gradients).isfinite().float()
        # The two attributes through which torch's GradScaler speaks to a fused optimizer.
        adam.found_inf, adam.grad_scale = self.skipped, self.loss_scale if self.scale_loss else None

    def accumulate(self, gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(self.parameters.values(), gradients, strict=True):
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient

    def apply(self) -> None:
        self.adam.step()
        self.adam.zero_grad()

    def step(self) -> Tensor:
        """Apply the accumulated gradient. Gives 1 if the step was skipped, else 0."""
        self.skipped = torch.ones((), device=self.device)  # stands if ZeRO skips before Adam runs
        self.apply()
        if self.scale_loss:
            self.loss_scale *= torch.where(self.skipped > 0, 0.5, LOSS_SCALE_GROWTH)
        return self.skipped

    def moment(self, parameter: Tensor, name: str) -> Tensor:
        """The whole of one Adam moment. Every worker must ask."""
        return self.adam.state[parameter][name]

    def set_moment(self, parameter: Tensor, name: str, value: Tensor) -> None:
        self.adam.state[parameter][name].copy_(value)

    def start_moments(self, step: Tensor) -> None:
        for tensor in self._held():
            zeros = {name: torch.zeros_like(tensor) for name in MOMENTS}
            self.adam.state[tensor] = {"step": step.to(self.device, copy=True), **zeros}

    def state(self) -> dict[str, Tensor]:
        """By parameter name, so that any backend and worker count can load it."""
        state = {"loss_scale": self.loss_scale} if self.scale_loss else {}
        if started := self.adam.state.get(self._held()[0]):
            state["step"] = started["step"]
            for name, parameter in self.parameters.items():
                state |= {f"{moment}/{name}": self.moment(parameter, moment) for moment in MOMENTS}
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        if self.scale_loss and "loss_scale" in state:
            self.loss_scale.copy_(state["loss_scale"])
        if "step" in state:
            self.start_moments(state["step"])
            for name, parameter in self.parameters.items():
                for moment in MOMENTS:
                    self.set_moment(parameter, moment, state[f"{moment}/{name}"])


def gradients(loss: Tensor, pieces: int, engines: Sequence[Engine]) -> list[list[Tensor]]:
    """Each engine's, at its loss scale, for one of so many micro-batches.

    This changes nothing, so a CUDA graph can hold it on any backend.
    """
    first, parameters = engines[0], [p for engine in engines for p in engine.parameters.values()]
    scaled = loss * (first.loss_scale / pieces)
    found = iter(torch.autograd.grad(scaled, parameters, materialize_grads=True))
    each = [[next(found).detach().contiguous() for _ in engine.parameters] for engine in engines]
    for engine, own in zip(engines[1:], each[1:], strict=True):
        if engine.scale_loss:
            own[:] = torch._foreach_mul(own, engine.loss_scale / first.loss_scale)
    return each
