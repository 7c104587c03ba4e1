"""The core's engine with DeepSpeed behind it: one for each player."""

import logging
from collections.abc import Sequence
from typing import Any

import deepspeed
import torch
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.recipes.recipe import Player
from stylefnm_core.training.engine import Engine


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients are known already. ZeRO takes them only from a backward pass."""

    @staticmethod
    def forward(context: Any, gradients: Sequence[Tensor], *parameters: Tensor) -> Tensor:
        context.gradients = gradients
        return parameters[0].new_zeros(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.gradients


class DeepSpeedEngine(Engine):
    """Precision stays with the core: DeepSpeed's own bf16 and fp16 would cast the weights too."""

    def __init__(self, config: Config, player: Player, *, scale_loss: bool) -> None:
        super().__init__(player, scale_loss=scale_loss)
        self.sharded = config.zero > 0
        size = sum(parameter.numel() for parameter in self.parameters.values())
        settings: dict[str, Any] = {
            "train_micro_batch_size_per_gpu": config.batch.wild // config.parts,
            "gradient_accumulation_steps": config.batch.accumulate,
            "gradient_clipping": 0,  # the default of 1 would change what is learned
            "timers": {"throughput": {"enabled": False}},  # it waits for the GPU at each pass
            # The default bucket is 2 GB, however small the network.
            "zero_optimization": {"stage": config.zero, "reduce_bucket_size": 2 * size},
        }
        deepspeed.logger.setLevel(logging.ERROR)
        # Otherwise a CPU run first spends a minute compiling an optional all-reduce.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.engine = deepspeed.initialize(
            model=self.network, optimizer=self.adam, config=settings
        )[0]

    def accumulate(self, gradients: Sequence[Tensor]) -> None:
        loss = _WithGradients.apply(gradients, *self.parameters.values())
        self.engine.backward(loss, scale_wrt_gas=False)
        if not self.engine.is_gradient_accumulation_boundary():
            self.engine.step()  # only counts the micro-batch

    def apply(self) -> None:
        self.engine.step()

    def moment(self, parameter: Tensor, name: str) -> Tensor:
        if self.sharded:
            return safe_get_full_optimizer_state(parameter, name)
        return super().moment(parameter, name)

    def start_moments(self, step: Tensor) -> None:
        super().start_moments(step)
        if self.sharded:  # DeepSpeed would link parameters to their moments only after a step
            self.engine.optimizer._lazy_init_hp_params_optimizer_state()

    def set_moment(self, parameter: Tensor, name: str, value: Tensor) -> None:
        if self.sharded:
            safe_set_full_optimizer_state(parameter, value, name)
        else:
            super().set_moment(parameter, name, value)
