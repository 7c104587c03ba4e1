"""PIM: frontalize two photos of a person, and learn to recognize the results, all at once."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.experts.crop import recrop
from stylefnm_core.experts.tuning import tunable
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.pim_critics import Anchors, Discriminator, DomainClassifier
from stylefnm_core.models.pim_generator import DualPath
from stylefnm_core.recipes import losses, pim_losses
from stylefnm_core.recipes.recipe import Agenda, Part, Player, Terms, Update, drawn_once

Drawn = tuple[Tensor, ...]  # what the encoders hand on, then the faces at each size


class PIM:
    """A batch's `wild` and `twin` are one person's photos, and `normal` and `second` frontals."""

    def __init__(
        self, config: Config, experts: Sequence[Expert], device: torch.device, people: int
    ) -> None:
        self.loss, adam, (expert,) = config.loss, config.adam, experts
        # A parent has no anchors for this run's people, so they alone still need their warm-up.
        self.warming = ["first_anchors"] if config.init else ["decoder", "first_anchors"]
        self.template = PASSPORT.resized(config.decoder.resolution)
        self.decoder, self.critics = DualPath(config.decoder), Discriminator(config)
        self.recognizer = tunable(expert)
        # An anchor is the sum of two parts. The warm-up fits the first to real frontals. The other
        # learns at the expert's rate: a quicker one would follow the outputs, and ask nothing.
        self.anchors = [Anchors(people, expert.size) for _ in range(2)]
        # Their gradient is scaled by λ0. Their decay must be too, or it would be all they learn.
        sub_net = replace(adam, decay=adam.decay * config.loss.identity)
        tuning = replace(sub_net, rate=adam.rate * adam.expert_rate)
        self.players = {
            "decoder": Player(self.decoder, adam),
            "critics": Player(self.critics, adam),
            "first_anchors": Player(self.anchors[0], sub_net),
            "anchors": Player(self.anchors[1], tuning),
            "recognizer": Player(self.recognizer, tuning),
        }
        if "target" in config.inputs:
            classifier = DomainClassifier(self.decoder.summary_size, config.decoder.latent)
            self.players["domain"] = Player(classifier, adam)
        for player in self.players.values():
            player.network.to(device)
        self.running: dict[str, Tensor] = {}

    def agenda(self, clock: int) -> Agenda:
        return frozenset({"warmup"} if clock < self.loss.warmup else ())

    def step(self, parts: Sequence[Part], agenda: Agenda, update: Update) -> int:
        if "warmup" in agenda:
            update(self.warming, map(self.warmup_terms, parts))
        else:
            drawn = drawn_once(self.draw, parts)
            update("critics", map(self.critic_terms, parts, drawn))
            jointly = [name for name in self.players if name not in ("critics", "first_anchors")]
            update(jointly, map(self.decoder_terms, parts, drawn))
        return 2 * len(parts[0]["wild_images"])

    def draw(self, part: Part) -> Drawn:
        images, landmarks = (
            torch.cat([part[f"wild_{form}"], part[f"twin_{form}"]])
            for form in ("images", "landmarks")
        )
        noise = [part.random("noise", role, *self.decoder.noise_sizes) for role in ("wild", "twin")]
        encoded = self.decoder.encode(images, landmarks)
        return encoded.summary, *self.decoder.decode(encoded, torch.cat(noise))

    def warmup_terms(self, part: Part) -> Terms:
        """The pixel loss alone, while the anchors find each person's real frontals."""
        with torch.no_grad():
            features = self.features(part["second_images"])
        identity = self.identity(part, features, part["wild_people"])
        if "decoder" not in self.warming:
            return {"loss": self.loss.identity * identity, "anchors": identity}
        pixel = pim_losses.pixel(self.draw(part)[1:], part["normal_images"].repeat(2, 1, 1, 1))
        return {"loss": self.loss.pixel * pixel + self.loss.identity * identity, "pixel": pixel}

    def critic_terms(self, part: Part, drawn: Drawn) -> Terms:
        first, second = drawn[-1].detach().chunk(2)
        pairs = (
            torch.cat([first, part["normal_images"]]),
            torch.cat([second, part["second_images"]]),
        )
        fake, real = self.critics(*pairs).chunk(2)
        loss = pim_losses.two_sided(fake, real)  # Eq. 6
        return {"loss": loss, "critics": loss, "real_score": real.mean(), "fake_score": fake.mean()}

    def decoder_terms(self, part: Part, drawn: Drawn) -> Terms:
        summaries, *scales = drawn
        fakes, features = scales[-1], self.features(scales[-1])
        chance = [
            part.random("drop", r, features.shape[1], draw=torch.rand) for r in ("wild", "twin")
        ]
        features = features * (torch.cat(chance) >= self.loss.dropout)
        terms = {
            "adversarial": losses.cost(-self.critics(*fakes.chunk(2)), "logistic"),
            "identity": self.identity(part, features, part["wild_people"].repeat(2)),
            "pixel": pim_losses.pixel(scales, part["normal_images"].repeat(2, 1, 1, 1)),
            "symmetry": pim_losses.symmetry(fakes),
            "variation": pim_losses.variation(fakes),
        }
        if "domain" in self.players:  # added, not subtracted: the classifier reverses the gradient
            classify = self.players["domain"].network
            target = self.decoder.encode(part["target_images"], part["target_landmarks"]).summary
            terms["domain"] = pim_losses.two_sided(classify(summaries), classify(target))
        loss = torch.stack([getattr(self.loss, name) * term for name, term in terms.items()]).sum()
        return {"loss": loss, "generator": loss, **terms}  # Eq. 1

    def features(self, images: Tensor) -> Tensor:
        return self.recognizer(recrop(images, self.template, self.recognizer.template))

    def identity(self, part: Part, features: Tensor, people: Tensor) -> Tensor:
        tau = pim_losses.attenuation(part["clock"], self.loss)
        with torch.autocast(features.device.type, enabled=False):
            centres = self.anchors[0].centres + self.anchors[1].centres
            cosines = F.normalize(features) @ F.normalize(centres).T
        return pim_losses.enforced_cross_entropy(cosines, people, tau, self.loss.logit_scale)
