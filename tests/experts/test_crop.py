import math

import cv2
import numpy as np
import pytest
import torch

from stylefnm_core.experts.crop import recrop
from stylefnm_core.experts.preprocessing import TEMPLATES
from stylefnm_core.faces.templates import ARCFACE, LOOSE, PASSPORT, align, moved, similarity


def picture(size):
    noise = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)


def cropped(image, *arguments):
    return (
        recrop(torch.tensor(image).permute(2, 0, 1)[None], *arguments)[0].permute(1, 2, 0).numpy()
    )


@pytest.mark.parametrize("target", TEMPLATES.values(), ids=TEMPLATES)
@pytest.mark.parametrize("source", [PASSPORT, LOOSE], ids=["passport", "loose"])
@pytest.mark.parametrize("size", [64, 128, 512])
def test_it_matches_alignment_at_any_resolution(source, target, size):
    image = picture(size)
    expected = align(image, source.resized(size).points, target)
    assert np.abs(cropped(image, source, target) - expected).mean() < 0.8


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
@pytest.mark.parametrize("outer", [PASSPORT, LOOSE], ids=["passport", "loose"])
def test_every_template_fits_inside(template, outer):
    corners = [(x, y) for x in (0, template.width - 1) for y in (0, template.height - 1)]
    inside = moved(corners, similarity(template.points, outer.points))
    assert inside.min() >= 0 and inside.max() <= outer.width - 1


def test_jitter_moves_the_face_as_documented():
    image, target = picture(256), TEMPLATES["arcface-96"]
    right, down, zoom, angle = 0.05, -0.03, 1.1, 0.2
    turn = cv2.getRotationMatrix2D((47.5, 55.5), -math.degrees(angle), zoom)
    points = moved(target.points, turn) + np.array([right, down]) * 96
    expected = align(image, LOOSE.points, target.of(96, 112, points))
    jitter = torch.tensor([[right, down, math.log(zoom), angle]])
    assert np.abs(cropped(image, LOOSE, target, jitter) - expected).mean() < 0.5


def test_fine_detail_is_averaged_and_not_aliased():
    stripes = np.broadcast_to(np.arange(1024)[:, None] % 2 * 255, (1024, 1024, 3)).astype(np.uint8)
    assert cropped(stripes, PASSPORT, ARCFACE).std() < 15


def test_autocast_and_an_earlier_inference_call_do_not_disturb_gradients():
    target = ARCFACE.resized(20)
    images = torch.rand(2, 3, 32, 32, requires_grad=True)
    with torch.inference_mode():
        expected = recrop(images, PASSPORT, target)
    with torch.autocast("cpu"):
        crops = recrop(images, PASSPORT, target, torch.zeros(2, 4))
    torch.testing.assert_close(crops, expected)
    recrop(images, PASSPORT, target).sum().backward()
    assert images.grad.sum().item() == pytest.approx(crops.numel())  # bilinear weights sum to one
