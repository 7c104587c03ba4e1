"""The mapping network and StyleGAN2 synthesis: expert features in, a passport photo out."""

import functools
import math
from collections.abc import Sequence
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.layers import GAIN, SLOPE, Dense, laid_out, working_dtype
from stylefnm_core.ops import epilogue, fir


class StyledConv(nn.Module):
    """A modulated 3x3 convolution.

    The style scales the input and the demodulation scales the output, so the whole batch shares
    one ordinary convolution instead of a grouped one with weights per sample.
    """

    fixed_noise: Tensor

    def __init__(
        self, config: DecoderConfig, inputs: int, outputs: int, size: int, *, up: bool
    ) -> None:
        super().__init__()
        self.style = Dense(config.latent, inputs, bias=1, spread=config.spread)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(1))
        self.register_buffer("fixed_noise", torch.randn(1, 1, size, size))
        # Aligned faces have eyes and lips in fixed places, which convolutions alone find slowly.
        placed = up and size <= config.canvas
        self.canvas = nn.Parameter(torch.zeros(size, size, outputs)) if placed else None
        self.gain = 1 / math.sqrt(inputs * 9)  # cancels in demodulation; keeps fp16 in range
        self.size, self.up, self.clamp = size, up, config.clamp

    def derived_weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The convolution's weight as it is used, and each filter's sum of squares."""
        weight = self.weight.transpose(0, 1) if self.up else self.weight
        return laid_out(weight, dtype), self.weight.square().sum((2, 3))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor | None) -> Tensor:
        style = self.style(w) * self.gain
        weight, squares = self.derived_weights(working_dtype(self.weight))
        with torch.autocast(x.device.type, enabled=False):
            variance = F.linear(style.square(), squares)
        scale = (variance + 1e-8 * self.gain**2).rsqrt()
        x = epilogue(x.expand(len(w), -1, -1, -1), scale=style, slope=1, gain=1)
        if self.up:
            x = F.conv_transpose2d(x, weight, stride=2)
            x = fir(x, pad=(1, 1), gain=4)
        else:
            x = F.conv2d(x, weight, padding=1)
        noise = self.fixed_noise if noise is None else noise.view(-1, 1, self.size, self.size)
        x = epilogue(
            x, scale=scale, noise=noise * self.noise_strength, bias=self.bias, clamp=self.clamp
        )
        return x if self.canvas is None else x + self.canvas.permute(2, 0, 1).to(x.dtype)


class ToRGB(nn.Module):
    """A modulated 1x1 convolution. With three outputs, weights per sample are the cheaper way."""

    def __init__(self, config: DecoderConfig, inputs: int) -> None:
        super().__init__()
        self.style = Dense(config.latent, inputs, bias=1, spread=config.spread)
        self.weight = nn.Parameter(torch.randn(3, inputs) * config.spread)
        self.bias = nn.Parameter(torch.zeros(3))
        self.gain = 1 / math.sqrt(inputs)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        weights = self.style(w)[:, :, None] * (self.weight.T * self.gain)
        pixels = x.permute(0, 2, 3, 1)
        colours = torch.bmm(pixels.flatten(1, 2), weights) + self.bias
        return colours.unflatten(1, pixels.shape[1:3]).permute(0, 3, 1, 2)


class Decoder(Drawer):
    def __init__(self, config: DecoderConfig, features: int) -> None:
        super().__init__()
        self.resolution, self.inputs = config.resolution, features
        self.mapping = nn.ModuleList(
            Dense(config.latent if depth else features, config.latent, rate=config.mapping_rate)
            for depth in range(config.mapping_layers)
        )
        widths = config.widths
        self.constant = nn.Parameter(torch.randn(1, widths[0], 4, 4))
        convs = [StyledConv(config, widths[0], widths[0], 4, up=False)]
        for level in range(1, len(widths)):
            size = 4 << level
            convs.append(StyledConv(config, widths[level - 1], widths[level], size, up=True))
            convs.append(StyledConv(config, widths[level], widths[level], size, up=False))
        self.convs = nn.ModuleList(convs)
        self.to_rgb = nn.ModuleList(ToRGB(config, width) for width in widths)
        self.noise_sizes = [conv.size**2 for conv in convs]
        self.styled_layers = len(convs) + 1

    def freeze(self) -> Self:
        """The weights as they are used are then derived only once."""
        for conv in self.convs:
            vars(conv)["derived_weights"] = functools.cache(cast(StyledConv, conv).derived_weights)
        return super().freeze()

    def map(self, features: Tensor) -> Tensor:
        w = F.normalize(features) * math.sqrt(features.shape[1])
        for layer in self.mapping:
            w = F.leaky_relu(layer(w), SLOPE) * GAIN
        return w

    def synthesize(self, ws: Sequence[Tensor], noise: Tensor | None = None) -> Tensor:
        """RGB in about [-1, 1], from one w per styled layer.

        `noise` has sum(noise_sizes) values per image. Without it the output is deterministic.
        """
        noises = [None] * len(self.convs) if noise is None else noise.split(self.noise_sizes, 1)
        x = self.constant.contiguous(memory_format=torch.channels_last)
        skips = []
        for index, conv in enumerate(self.convs):
            x = conv(x, ws[index], noises[index])
            if index % 2 == 0:
                skips.append(self.to_rgb[index // 2](x, ws[index + 1]))
        image = skips[0]
        for skip in skips[1:]:
            image = fir(image, up=2, pad=(2, 1), gain=4) + skip
        return image

    def forward(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.synthesize([self.map(features)] * self.styled_layers, noise)
