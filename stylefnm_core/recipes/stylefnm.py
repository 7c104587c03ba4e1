"""StyleFNM: the decoder redraws wild and normal faces from their experts' features."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.experts.crop import recrop
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.ops.recording import side_by_side
from stylefnm_core.recipes import losses
from stylefnm_core.recipes.contest import Contest
from stylefnm_core.recipes.recipe import Agenda, Part, Terms, Update


class StyleFNM(Contest):
    roles = ("wild", "normal")  # what is drawn for them is the paper's x̃ and ỹ

    def __init__(
        self, config: Config, experts: Sequence[Expert], device: torch.device, people: int = 0
    ) -> None:
        super().__init__(config, experts, device)
        self.warmup = 0 if config.init else config.loss.warmup
        self.template = PASSPORT.resized(config.decoder.resolution)
        self.experts = [expert.to(device) for expert in experts]

    def agenda(self, clock: int) -> Agenda:
        return frozenset({"warmup"}) if clock < self.warmup else super().agenda(clock)

    def step(self, parts: Sequence[Part], agenda: Agenda, update: Update) -> int:
        if "warmup" in agenda:
            update("decoder", map(self.warmup_terms, parts))
            return len(parts[0]["normal_images"])
        return super().step(parts, agenda, update)

    def inputs(self, part: Part, role: str) -> Tensor:
        return part[f"{role}_features"]

    def warmup_terms(self, part: Part) -> Terms:
        pixel = losses.pixel(self.draw(part, ["normal"]), part["normal_images"])
        return {"loss": self.loss.pixel * pixel, "pixel": pixel}

    def critic_terms(self, part: Part, fakes: Tensor) -> Terms:
        reals = part["normal_images"]
        scores = self.critics(torch.cat([fakes.detach(), reals]))
        wild, normal, real = scores.split([len(fakes) - len(reals), len(reals), len(reals)])
        loss = losses.critic(wild, normal, real, self.loss.form)
        return {"loss": loss, "critics": loss, "real_score": real.mean(), "fake_score": wild.mean()}

    def decoder_terms(self, part: Part, fakes: Tensor) -> Terms:
        weights, sizes = self.loss, [len(part[f"{role}_features"]) for role in self.roles]
        wild, normal = fakes.split(sizes)
        scores, features = side_by_side([self.critics, partial(self.encode, part)], [fakes] * 2)
        wild_scores, normal_scores = scores.split(sizes)
        wild_features, normal_features = features.split(sizes)
        identity = losses.identity(wild_features, part["wild_features"]) + losses.identity(
            normal_features, part["normal_features"]
        )
        terms = {
            "adversarial": losses.adversarial(
                wild_scores, normal_scores, weights.form, summed=weights.critics == "sum"
            ),
            "identity": identity / len(self.experts),
            "pixel": losses.pixel(normal, part["normal_images"]),
            "symmetry": losses.symmetry(wild, normal),
        }
        loss = torch.stack([getattr(weights, name) * term for name, term in terms.items()]).sum()
        return {"loss": loss, "generator": loss, **terms}  # Eq. 5

    def encode(self, part: Part, images: Tensor) -> Tensor:
        """The experts' features of generated images, side by side, with gradients."""
        jitter = None
        if self.loss.jitter:  # so that no pattern tied to exact pixels can fool an expert
            uniform = torch.cat([part.random("jitter", r, 4, draw=torch.rand) for r in self.roles])
            jitter = (uniform * 2 - 1) * self.loss.jitter
        return torch.cat(
            [
                expert(recrop(images, self.template, expert.template, jitter))
                for expert in self.experts
            ],
            dim=1,
        )
