"""The terms of StyleFNM's objective. Images are in [-1, 1], and each result is a batch mean."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.config.fields import Form


def pixel(outputs: Tensor, targets: Tensor) -> Tensor:
    """Eq. 1."""
    return F.l1_loss(outputs, targets)


def identity(outputs: Tensor, inputs: Tensor) -> Tensor:
    """One term of Eq. 2, on unit-length features."""
    return (outputs - inputs).square().sum(1).mean()


def symmetry(wild: Tensor, normal: Tensor) -> Tensor:
    """Eq. 3."""
    return (F.l1_loss(wild, wild.flip(3)) + F.l1_loss(normal, normal.flip(3))) / 2


def cost(scores: Tensor, form: Form) -> Tensor:
    """What it costs that these scores are not lower."""
    return (scores if form == "wasserstein" else F.softplus(scores)).mean()


def critic(wild: Tensor, normal: Tensor, real: Tensor, form: Form) -> Tensor:
    """Eq. 4, per critic. Without the halves, shifting all scores would lower it without bound."""
    return (cost(wild, form) + cost(normal, form)) / 2 + cost(-real, form)


def adversarial(wild: Tensor, normal: Tensor, form: Form, *, summed: bool) -> Tensor:
    """The generator's side of Eq. 4: the sum of its terms, as printed, or their mean."""
    both = cost(-wild, form) + cost(-normal, form)
    return both * wild.shape[1] if summed else both / 2


def gradient_penalty(scores: Tensor, regions: Sequence[Tensor], form: Form) -> Tensor:
    """Per critic: WGAN-GP's (|∇| - 1)², or R1's |∇|² / 2."""
    gradients = torch.autograd.grad(scores.sum(), regions, create_graph=True)
    squares = torch.stack([gradient.square().sum((1, 2, 3)) for gradient in gradients])
    if form == "wasserstein":
        return ((squares + 1e-12).sqrt() - 1).square().mean()
    return squares.mean() / 2


def path_lengths(images: Tensor, ws: Sequence[Tensor], directions: Tensor) -> Tensor:
    """For each image, |Jᵀy| of StyleGAN2's Eq. 4, as a root mean square over the layers' ws."""
    projection = (images * directions).sum() / math.sqrt(images.shape[2] * images.shape[3])
    gradients = torch.autograd.grad(projection, ws, create_graph=True)
    return torch.stack(gradients).square().sum(2).mean(0).sqrt()
