"""What every method's decoder has in common."""

from typing import Self

from torch import nn


class Drawer(nn.Module):
    """`forward(codes, noise=None)` gives RGB in about [-1, 1], deterministic without noise.

    A code has `inputs` values (see `encoding`), and an image's noise `sum(noise_sizes)`.
    """

    inputs: int
    resolution: int
    noise_sizes: list[int]

    def freeze(self) -> Self:
        """Promise that the weights will neither change nor move."""
        return self.requires_grad_(False)
