"""The terms of PIM's Eq. 1 that StyleFNM lacks. Each result is a batch mean."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.config.fields import LossConfig
from stylefnm_core.recipes.losses import cost


def pixel(scales: Sequence[Tensor], targets: Tensor) -> Tensor:
    """L1 against the targets at each output's size."""
    each = [F.l1_loss(x, F.avg_pool2d(targets, targets.shape[3] // x.shape[3])) for x in scales]
    return torch.stack(each).mean()


def two_sided(fake: Tensor, real: Tensor) -> Tensor:
    """Eq. 2 and Eq. 6: the binary cross-entropy of logits, with both sides weighed alike."""
    return (cost(fake, "logistic") + cost(-real, "logistic")) / 2


def symmetry(images: Tensor) -> Tensor:
    """Eq. 3, on the Laplacian, so that it asks for the same details and not the same light."""
    around = images[..., :-2, 1:-1] + images[..., 2:, 1:-1]
    around = around + images[..., 1:-1, :-2] + images[..., 1:-1, 2:]
    laplacian = around - 4 * images[..., 1:-1, 1:-1]
    return F.l1_loss(laplacian, laplacian.flip(3))


def variation(images: Tensor) -> Tensor:
    """Eq. 4, as a mean. Without the epsilon, a flat patch would have no gradient."""
    corner = images[..., :-1, :-1]
    across, down = images[..., :-1, 1:] - corner, images[..., 1:, :-1] - corner
    return (across.square() + down.square() + 1e-6).sqrt().mean()


def attenuation(clock: Tensor, config: LossConfig) -> Tensor:
    """τ of Eq. 7. The printed recurrence would reach zero within a few hundred batches."""
    left = (1 - clock / config.attenuation_steps).clamp(min=0)
    return left.pow(config.attenuation).clamp(min=config.attenuation_floor)


def enforced_cross_entropy(cosines: Tensor, people: Tensor, tau: Tensor, scale: float) -> Tensor:
    """Eq. 7 and 8. As the text says, only the true person's score is attenuated."""
    is_true = people[:, None] == torch.arange(cosines.shape[1], device=people.device)
    return F.cross_entropy(scale * torch.where(is_true, tau * cosines, cosines), people)
