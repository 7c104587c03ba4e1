import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from stylefnm_core.config import Config
from stylefnm_core.config.fields import CriticConfig, DecoderConfig
from stylefnm_core.faces.regions import REGIONS, box
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.critics import Critics
from stylefnm_core.models.decoder import Decoder


def blur(x, pad):
    taps = torch.tensor([1.0, 3, 3, 1], dtype=x.dtype)
    kernel = (taps.outer(taps) / 16).expand(x.shape[1], 1, 4, 4)
    return F.conv2d(F.pad(x, pad * 2), kernel, groups=x.shape[1])


def as_published(decoder, w):
    """One image by StyleGAN2's Eq. 1-3: the weights themselves are modulated."""

    def modulated(layer):
        style = w @ layer.style.weight.T / math.sqrt(len(w)) + layer.style.bias
        return layer.weight * style.view(1, -1, *[1] * (layer.weight.ndim - 2))

    x, image = decoder.constant, None
    for index, conv in enumerate(decoder.convs):
        weight = modulated(conv)
        weight = weight / (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
        if index % 2:
            x = blur(F.conv_transpose2d(x, weight.transpose(0, 1), stride=2), (1, 1))
        else:
            x = F.conv2d(x, weight, padding=1)
        x = x + conv.fixed_noise * conv.noise_strength + conv.bias.view(-1, 1, 1)
        x = (F.leaky_relu(x, 0.2) * math.sqrt(2)).clamp(-3, 3)
        if index in (1, 3):  # our addition, at 8 and 16 px
            x = x + conv.canvas.movedim(2, 0)
        if index % 2 == 0:
            to_rgb = decoder.to_rgb[index // 2]
            colours = F.conv2d(
                x, modulated(to_rgb)[..., None, None] / math.sqrt(x.shape[1]), to_rgb.bias
            )
            if image is not None:
                spread = torch.zeros_like(colours)
                spread[..., ::2, ::2] = image
                colours = colours + blur(spread, (2, 1))
            image = colours
    return image[0]


def test_the_shared_convolution_equals_modulated_weights():
    torch.manual_seed(0)
    config = DecoderConfig((7, 6, 5, 4), latent=8, mapping_layers=2, canvas=16, clamp=3)
    decoder = Decoder(config, 10).double()
    for parameter in decoder.parameters():
        parameter.data += torch.randn_like(parameter) / 3
    features = torch.randn(3, 10, dtype=torch.float64)
    ours = decoder(features)
    expected = torch.stack([as_published(decoder, w) for w in decoder.map(features)])
    torch.testing.assert_close(ours, expected)
    gradients = [
        torch.autograd.grad(x.square().sum(), [*decoder.parameters()]) for x in (ours, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_the_paper_decoder_is_stylegan2_at_128_px():
    decoder = Config().decoder
    assert decoder.resolution == 128
    assert decoder.widths == tuple(min(16384 // (4 << level), 512) for level in range(6))


@pytest.mark.parametrize("resolution", [32, 64, 128])
def test_each_critic_sees_its_own_region_and_no_more(resolution):
    critics = Critics(CriticConfig(widths=(4, 4, 4, 4)), resolution)
    image = torch.randn(1, 3, resolution, resolution, requires_grad=True)
    scores = critics(image)
    assert scores.shape == (1, 7)
    for score, region in zip(scores[0], REGIONS, strict=True):
        rows, columns = torch.autograd.grad(score, image, retain_graph=True)[0][0, 0].nonzero().T
        assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == box(
            region, resolution
        )


def test_regions_hold_their_landmarks_and_mirror_each_other():
    points = np.array(PASSPORT.points)
    for region, held in {"eyes": [0, 1], "nose": [2], "mouth": [3, 4], "face": range(5)}.items():
        left, top, right, bottom = box(region, 128)
        assert ((points[held] > (left, top)) & (points[held] < (right, bottom))).all()
        assert left == 128 - right
    assert box("left_ear", 128)[::2] == tuple(128 - x for x in box("right_ear", 128)[2::-2])
