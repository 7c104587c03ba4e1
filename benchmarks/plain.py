"""The baseline: the same networks as their papers write them, one torch call for each operation.

Each class holds the weights of the one that it stands in for, so the two can be compared.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from stylefnm_core.experts import Expert, onnx_file
from stylefnm_core.experts.graph import Graph
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.experts.steps import Step
from stylefnm_core.models.critics import Critic, Critics
from stylefnm_core.models.decoder import Decoder, StyledConv, ToRGB
from stylefnm_core.models.layers import Conv
from stylefnm_core.models.pixels import to_pixels
from stylefnm_core.ops import reference


class PlainDecoder(Decoder):
    def synthesize(self, ws: Sequence[Tensor], noise: Tensor | None = None) -> Tensor:
        noises = [None] * len(self.convs) if noise is None else noise.split(self.noise_sizes, 1)
        x, image = self.constant.repeat(len(ws[0]), 1, 1, 1), None
        for index, conv in enumerate(self.convs):
            x = _styled(cast(StyledConv, conv), x, ws[index], noises[index])
            if index % 2 == 0:
                colours = _to_rgb(cast(ToRGB, self.to_rgb[index // 2]), x, ws[index + 1])
                doubled = 0 if image is None else reference.fir(image, up=2, pad=(2, 1), gain=4)
                image = doubled + colours
        return cast(Tensor, image)


def _styled(layer: StyledConv, x: Tensor, w: Tensor, noise: Tensor | None) -> Tensor:
    """StyleGAN2's Eq. 1 to 3, by one grouped convolution (its appendix B).

    That is so slow to differentiate that training scales the activations, as everybody's does.
    """
    style, batch, scale = layer.style(w), len(x), None
    weights = layer.weight * style[:, None, :, None, None]
    demodulation = (weights.square().sum((2, 3, 4)) + 1e-8).rsqrt()
    if torch.is_grad_enabled():
        x, weights, scale = x * style[..., None, None].to(x.dtype), layer.weight[None], demodulation
    else:
        x, weights = x.flatten(0, 1)[None], weights * demodulation[..., None, None, None]
    if layer.up:
        transposed = weights.transpose(1, 2).flatten(0, 1)
        x = F.conv_transpose2d(x, transposed, stride=2, groups=len(weights))
        x = reference.fir(x, pad=(1, 1), gain=4)
    else:
        x = F.conv2d(x, weights.flatten(0, 1), padding=1, groups=len(weights))
    noise = layer.fixed_noise if noise is None else noise.view(-1, 1, layer.size, layer.size)
    x = x.view(batch, -1, layer.size, layer.size)
    noise = noise * layer.noise_strength
    x = reference.epilogue(x, scale=scale, noise=noise, bias=layer.bias, clamp=layer.clamp)
    return x if layer.canvas is None else x + layer.canvas.permute(2, 0, 1).contiguous()


def _to_rgb(layer: ToRGB, x: Tensor, w: Tensor) -> Tensor:
    weight = layer.weight[..., None, None] / math.sqrt(x.shape[1])
    return F.conv2d(x * layer.style(w)[..., None, None].to(x.dtype), weight, layer.bias)


class PlainCritics(Critics):
    def regions(self, images: Tensor) -> list[Tensor]:
        return [region.contiguous() for region in super().regions(images)]

    def score(self, regions: Sequence[Tensor]) -> Tensor:
        return torch.cat([*map(_score, cast(list[Critic], self.critics.values()), regions)], dim=1)


def _score(critic: Critic, region: Tensor) -> Tensor:
    def convolved(layer: Conv, x: Tensor) -> Tensor:
        x = F.conv2d(x, layer.weight * layer.gain, stride=layer.stride, padding=1)
        return reference.epilogue(x, bias=layer.bias)

    x = convolved(critic.stem, region)
    for stage in critic.stages:
        x = convolved(cast(Conv, stage), reference.fir(x, down=2, pad=(1, 1)))
    return critic.score(x.permute(0, 2, 3, 1).flatten(1))


def make_plain(network: nn.Module) -> None:
    """In place. What has no plain class of its own keeps its layers, in torch's usual layout."""
    if isinstance(network, Decoder):
        network.__class__ = PlainDecoder
    elif isinstance(network, Critics) and isinstance(network.critics["image"], Critic):
        network.__class__ = PlainCritics
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        elif isinstance(layer, Graph):
            layer.steps = [_PlainStep(**vars(step)) for step in layer.steps]
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


@torch.no_grad()
def plain_decode(decoder: PlainDecoder, features: NDArray[np.float32]) -> NDArray[np.uint8]:
    with mixed(decoder.constant.device):
        return to_pixels(decoder(torch.tensor(features, device=decoder.constant.device)))


def mixed(device: torch.device) -> torch.autocast:
    """The fast path's precision for inference: float16 on a GPU."""
    return torch.autocast(device.type, torch.float16, enabled=device.type == "cuda")


class _PlainStep(Step):
    def run(self, operands: list[Any]) -> dict[str, Tensor]:
        if self.operator == "PRelu":
            return {self.outputs[0]: F.prelu(operands[0], operands[1].flatten())}
        if self.operator == "Conv":
            (x, weight, *bias), get = operands, self.attributes.get
            stride, padding = get("strides", 1), get("pads", [0, 0])[:2]
            y = F.conv2d(x, weight, bias[0] if bias else None, stride, padding, 1, get("group", 1))
            return {self.outputs[0]: y}
        return super().run(operands)


class _Contiguous(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous()


def plain_expert(file: ExpertFile) -> Expert:
    """The expert's layers as they are stored: what `eval()` and frozen weights would give."""
    plain = file.in_torch()
    graph = Graph(onnx_file.runnable(file.weights, file.name), fold_norms=False)
    graph.steps = [_PlainStep(**vars(step)) for step in graph.steps]
    for name, buffer in graph.named_buffers():
        setattr(graph, name, buffer.contiguous())
    plain.network = cast(Graph, nn.Sequential(_Contiguous(), graph))
    return plain
