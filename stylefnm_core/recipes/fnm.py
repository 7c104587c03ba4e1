"""FNM: StyleFNM's losses, on a decoder of the experts' last feature maps, with plain WGAN-GP."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.experts.feature_map import feature_map
from stylefnm_core.recipes import losses
from stylefnm_core.recipes.recipe import Agenda, Part, Player, Terms, Update, drawn_once
from stylefnm_core.recipes.stylefnm import StyleFNM


class FNM(StyleFNM):
    def __init__(
        self, config: Config, experts: Sequence[Expert], device: torch.device, people: int = 0
    ) -> None:
        super().__init__(config, experts, device)
        # Its penalty is part of the critics' loss, so Adam is not rescaled for a lazy one.
        self.players = {name: Player(it.network, config.adam) for name, it in self.players.items()}
        self.encoders = {e.key: feature_map(e.file).file.in_torch().to(device) for e in experts}

    def agenda(self, clock: int) -> Agenda:
        if clock < self.warmup:
            return frozenset({"warmup"})
        return frozenset({"head_start"} if clock < self.warmup + self.loss.head_start else ())

    def step(self, parts: Sequence[Part], agenda: Agenda, update: Update) -> int:
        if "warmup" in agenda:
            return super().step(parts, agenda, update)
        fakes = drawn_once(partial(self.draw, roles=self.roles), parts)
        for _ in range(self.loss.head_start if "head_start" in agenda else 1):
            update("critics", map(self.critic_terms, parts, fakes))
        update("decoder", map(self.decoder_terms, parts, fakes))
        return len(fakes[0])

    def inputs(self, part: Part, role: str) -> Tensor:
        maps = [it.embed_pixels(part[f"{role}_crops_{key}"]) for key, it in self.encoders.items()]
        return torch.cat(maps, dim=1)

    def critic_terms(self, part: Part, fakes: Tensor) -> Terms:
        """The penalty is on the critics' sum, between real faces and the wild ones' outputs."""
        terms, reals = super().critic_terms(part, fakes), part["normal_images"]
        share = part.random("blend", "normal", 1, 1, 1, draw=torch.rand)
        # Evenly spread, so that however a batch is divided, a real face meets the same output.
        count = len(reals)
        wild = torch.arange(count, device=fakes.device) * (len(fakes) - count) // count
        points = reals.lerp(fakes.detach()[wild], share).requires_grad_()
        scores = self.critics(points) / self.loss.penalty_levels
        penalty = losses.gradient_penalty(scores, [points], self.loss.form)
        return terms | {"loss": terms["loss"] + self.loss.penalty * penalty, "penalty": penalty}
