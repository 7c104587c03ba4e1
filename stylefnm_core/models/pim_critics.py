"""What judges PIM's generator: the siamese discriminator, the domain classifier and the anchors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylefnm_core.config import Config
from stylefnm_core.models.pim_layers import SLOPE, Encoder, activated

SIDE = 3  # of the predicted kernels


def filter_each(x: Tensor, kernels: Tensor) -> Tensor:
    """A depthwise convolution with N x C x k x k kernels: each image has its own."""
    planes = x.flatten(0, 1)[None]
    filtered = F.conv2d(planes, kernels.flatten(0, 1)[:, None], None, 1, "same", 1, planes.shape[1])
    return filtered.view(x.shape)


class DynamicConv(nn.Module):
    """Eq. 5: U, the predicted W_d on each channel alone, then U'."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.before, self.after = (nn.Conv2d(channels, channels, 1, bias=False) for _ in range(2))

    def forward(self, x: Tensor, kernels: Tensor) -> Tensor:
        return self.after(filter_each(self.before(x).contiguous(), kernels))


class Discriminator(nn.Module):
    """Section 3.1.2. `siamese` lacks the dynamic convolution, and `single` the learner too."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        design, widths, shape = config.critics.design, config.critics.widths, config.decoder
        channels, side = widths[-1], -(-shape.resolution // (1 << (len(widths) - 1)))
        self.main = Encoder(widths, shape.kernels, shape.blocks)  # D_M
        self.learner = None if design == "single" else Encoder(widths, shape.kernels, shape.blocks)
        self.dynamic = DynamicConv(channels) if design == "dynamic" else None
        self.predict = nn.Linear(channels, channels * SIDE**2) if self.dynamic else None
        self.score = nn.Linear((2 if self.learner else 1) * channels * side**2, 1)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """N x 1 logits that each pair is two real frontals of one person."""
        x = self.main(first)[-1]
        if self.learner:
            other = self.learner(second)[-1]
            if self.dynamic and self.predict:
                kernels = self.predict(other.mean((2, 3))).unflatten(1, (-1, SIDE, SIDE))
                x = F.leaky_relu(self.dynamic(x, kernels), SLOPE)
            x = torch.cat([x, other], 1)
        return self.score(x.flatten(1)).float()


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return -gradient


class DomainClassifier(nn.Module):
    """C of Eq. 2. Minimizing its loss trains it, and trains what lies before it to defeat it."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(activated(nn.Linear(inputs, hidden)), nn.Linear(hidden, 1))

    def forward(self, summaries: Tensor) -> Tensor:
        return self.layers(ReverseGradient.apply(summaries)).float()


class Anchors(nn.Module):
    """Each training person's centre in the feature space (section 3.2), or a part of it."""

    def __init__(self, people: int, size: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(people, size) * 0.02)
