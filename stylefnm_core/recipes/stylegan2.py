"""An unconditional generator of faces like the wild ones: a source for `passport latent`."""

import torch
from torch import Tensor

from stylefnm_core.recipes import losses
from stylefnm_core.recipes.contest import Contest
from stylefnm_core.recipes.recipe import Part, Terms


class StyleGAN2(Contest):
    roles = ("wild",)

    def inputs(self, part: Part, role: str) -> Tensor:
        return part.random("latent", role, self.decoder.inputs)

    def critic_terms(self, part: Part, fakes: Tensor) -> Terms:
        fake, real = self.critics(torch.cat([fakes.detach(), part["wild_images"]])).chunk(2)
        loss = losses.cost(fake, self.loss.form) + losses.cost(-real, self.loss.form)
        return {"loss": loss, "critics": loss, "real_score": real.mean(), "fake_score": fake.mean()}

    def decoder_terms(self, part: Part, fakes: Tensor) -> Terms:
        scores = self.critics(fakes)
        terms = scores.shape[1] if self.loss.critics == "sum" else 1
        loss = self.loss.adversarial * terms * losses.cost(-scores, self.loss.form)
        return {"loss": loss, "generator": loss}
