"""StyleGAN2's contest: the critics move, then the decoder, each with its lazy penalty."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.models.critics import Critics
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.models.methods import new_decoder
from stylefnm_core.recipes import losses
from stylefnm_core.recipes.recipe import Agenda, Part, Player, Terms, Update, drawn_once, lazy

PATH_LENGTH_DECAY = 0.01


class Contest(ABC):
    """A method says what the decoder is fed, and what each player minimizes."""

    roles: tuple[str, ...]  # a face is drawn for each face of these; the last one's are the reals

    def __init__(
        self, config: Config, experts: Sequence[Expert], device: torch.device, people: int = 0
    ) -> None:
        self.loss = loss = config.loss
        self.decoder = new_decoder(config, experts).to(device)
        self.critics = Critics(config.critics, config.decoder.resolution).to(device)
        self.players = {
            "decoder": Player(
                self.decoder, lazy(config.adam, loss.path_length, loss.path_length_every)
            ),
            "critics": Player(self.critics, lazy(config.adam, loss.penalty, loss.penalty_every)),
        }
        self.running = {"path_length": torch.zeros((), device=device)}

    @abstractmethod
    def inputs(self, part: Part, role: str) -> Tensor: ...

    @abstractmethod
    def critic_terms(self, part: Part, fakes: Tensor) -> Terms: ...

    @abstractmethod
    def decoder_terms(self, part: Part, fakes: Tensor) -> Terms: ...

    def agenda(self, clock: int) -> Agenda:
        due = {
            "penalty": self.loss.penalty and clock % self.loss.penalty_every == 0,
            "path_length": self.loss.path_length and clock % self.loss.path_length_every == 0,
        }
        return frozenset(filter(due.get, due))

    def step(self, parts: Sequence[Part], agenda: Agenda, update: Update) -> int:
        fakes = drawn_once(partial(self.draw, roles=self.roles), parts)
        update("critics", map(self.critic_terms, parts, fakes))
        if "penalty" in agenda:
            update("critics", map(self.penalty_terms, parts, fakes))
        update("decoder", map(self.decoder_terms, parts, fakes))
        if "path_length" in agenda:
            length = update("decoder", map(self.path_length_terms, parts))["path_length"]
            mean = self.running["path_length"]
            mean.lerp_(length.where(length.isfinite(), mean), PATH_LENGTH_DECAY)
        return len(fakes[0])

    def draw(self, part: Part, roles: Sequence[str]) -> Tensor:
        """The decoder's faces for these roles, in one batch."""
        inputs = torch.cat([self.inputs(part, role) for role in roles])
        size = sum(self.decoder.noise_sizes)
        return self.decoder(inputs, torch.cat([part.random("noise", r, size) for r in roles]))

    def penalty_terms(self, part: Part, fakes: Tensor) -> Terms:
        points = part[f"{self.roles[-1]}_images"]
        if self.loss.form == "wasserstein":  # between each real face and the one drawn for it
            share = part.random("blend", self.roles[-1], 1, 1, 1, draw=torch.rand)
            points = points.lerp(fakes[-len(points) :].detach(), share)
        regions = [region.detach().requires_grad_() for region in self.critics.regions(points)]
        penalty = losses.gradient_penalty(self.critics.score(regions), regions, self.loss.form)
        return {"loss": penalty * self.loss.penalty * self.loss.penalty_every, "penalty": penalty}

    def path_length_terms(self, part: Part) -> Terms:
        """On the first role alone, which stands for StyleGAN2's smaller batch."""
        decoder, size, role = cast(Decoder, self.decoder), self.decoder.resolution, self.roles[0]
        w = decoder.map(self.inputs(part, role))
        ws = [w.clone() for _ in range(decoder.styled_layers)]
        images = decoder.synthesize(ws, part.random("noise", role, sum(decoder.noise_sizes)))
        lengths = losses.path_lengths(images, ws, part.random("path", role, 3, size, size))
        penalty = (lengths - self.running["path_length"]).square().mean()
        return {
            "loss": penalty * self.loss.path_length * self.loss.path_length_every,
            "path_penalty": penalty,
            "path_length": lengths.mean(),
        }
