"""StyleFNM's training step: the critics move, then the decoder, each with its lazy penalty."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.experts.crop import recrop
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.critics import Critics
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.recipes import losses
from stylefnm_core.recipes.recipe import Part, Player, Terms, Update, lazy

ROLES = ("wild", "normal")
PATH_LENGTH_DECAY = 0.01


class StyleFNM:
    def __init__(self, config: Config, experts: Sequence[Expert], device: torch.device) -> None:
        self.loss = loss = config.loss
        self.warmup = 0 if config.init else loss.warmup
        self.template = PASSPORT.resized(config.decoder.resolution)
        self.experts = [expert.to(device) for expert in experts]
        self.decoder = Decoder(config.decoder, sum(e.size for e in experts)).to(device)
        self.critics = Critics(config.critics, config.decoder.resolution).to(device)
        self.players = {
            "decoder": Player(
                self.decoder, lazy(config.adam, loss.path_length, loss.path_length_every)
            ),
            "critics": Player(self.critics, lazy(config.adam, loss.penalty, loss.penalty_every)),
        }
        self.running = {"path_length": torch.zeros((), device=device)}

    def step(self, parts: Sequence[Part], clock: int, update: Update) -> int:
        if clock < self.warmup:
            update("decoder", map(self.warmup_terms, parts))
            return len(parts[0]["normal_images"])
        # One decoder pass serves both players. Micro-batches exist to save memory, so with
        # several, activations are dropped here and rebuilt one part at a time.
        if len(parts) == 1:
            fakes = [self.redraw(parts[0], ROLES)]
        else:
            fakes = [checkpoint(self.redraw, part, ROLES, use_reentrant=False) for part in parts]
        update("critics", map(self.critic_terms, parts, fakes))
        if self.loss.penalty and clock % self.loss.penalty_every == 0:
            update("critics", map(self.penalty_terms, parts, fakes))
        update("decoder", map(self.decoder_terms, parts, fakes))
        if self.loss.path_length and clock % self.loss.path_length_every == 0:
            length = update("decoder", map(self.path_length_terms, parts))["path_length"]
            mean = self.running["path_length"]
            mean.lerp_(length.where(length.isfinite(), mean), PATH_LENGTH_DECAY)
        return len(fakes[0])

    def redraw(self, part: Part, roles: Sequence[str]) -> Tensor:
        """The paper's x̃ and ỹ, in one batch."""
        features = torch.cat([part[f"{role}_features"] for role in roles])
        size = sum(self.decoder.noise_sizes)
        return self.decoder(features, torch.cat([part.random("noise", r, size) for r in roles]))

    def warmup_terms(self, part: Part) -> Terms:
        pixel = losses.pixel(self.redraw(part, ["normal"]), part["normal_images"])
        return {"loss": self.loss.pixel * pixel, "pixel": pixel}

    def critic_terms(self, part: Part, fakes: Tensor) -> Terms:
        reals = part["normal_images"]
        scores = self.critics(torch.cat([fakes.detach(), reals]))
        wild, normal, real = scores.split([len(fakes) - len(reals), len(reals), len(reals)])
        loss = losses.critic(wild, normal, real, self.loss.form)
        return {"loss": loss, "critics": loss, "real_score": real.mean(), "fake_score": wild.mean()}

    def penalty_terms(self, part: Part, fakes: Tensor) -> Terms:
        points = part["normal_images"]
        if self.loss.form == "wasserstein":  # between each real face and the redrawing of it
            share = part.random("blend", "normal", 1, 1, 1, draw=torch.rand)
            points = points.lerp(fakes[-len(points) :].detach(), share)
        regions = [region.detach().requires_grad_() for region in self.critics.regions(points)]
        penalty = losses.gradient_penalty(self.critics.score(regions), regions, self.loss.form)
        return {"loss": penalty * self.loss.penalty * self.loss.penalty_every, "penalty": penalty}

    def decoder_terms(self, part: Part, fakes: Tensor) -> Terms:
        weights, sizes = self.loss, [len(part[f"{role}_features"]) for role in ROLES]
        wild, normal = fakes.split(sizes)
        wild_scores, normal_scores = self.critics(fakes).split(sizes)
        wild_features, normal_features = self.encode(part, fakes).split(sizes)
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
            uniform = torch.cat([part.random("jitter", r, 4, draw=torch.rand) for r in ROLES])
            jitter = (uniform * 2 - 1) * self.loss.jitter
        return torch.cat(
            [
                expert(recrop(images, self.template, expert.template, jitter))
                for expert in self.experts
            ],
            dim=1,
        )

    def path_length_terms(self, part: Part) -> Terms:
        """On the wild faces alone, which stand for StyleGAN2's half batch."""
        decoder, size = self.decoder, self.decoder.resolution
        w = decoder.map(part["wild_features"])
        ws = [w.clone() for _ in range(decoder.styled_layers)]
        images = decoder.synthesize(ws, part.random("noise", "wild", sum(decoder.noise_sizes)))
        lengths = losses.path_lengths(images, ws, part.random("path", "wild", 3, size, size))
        penalty = (lengths - self.running["path_length"]).square().mean()
        return {
            "loss": penalty * self.loss.path_length * self.loss.path_length_every,
            "path_penalty": penalty,
            "path_length": lengths.mean(),
        }
