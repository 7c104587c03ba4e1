"""Each loss against a value worked out by hand."""

import math

import pytest
import torch

from stylefnm_core.config.fields import AdamConfig
from stylefnm_core.recipes import losses
from stylefnm_core.recipes.recipe import lazy

WILD = torch.tensor([[1.0, 2.0], [3.0, 6.0]])  # two images x two critics; the mean is 3
NORMAL = torch.tensor([[-1.0, 3.0]])  # 1
REAL = torch.tensor([[4.0, 6.0]])  # 5


def row(*values):
    return torch.tensor(values).view(1, 1, 1, -1)


def test_pixel_is_the_mean_absolute_difference():
    assert losses.pixel(row(0.0, 1.0, -1.0), row(0.5, 1.0, 1.0)) == pytest.approx(2.5 / 3)


def test_identity_is_the_squared_distance():
    outputs = torch.tensor([[1.0, 0.0], [0.6, 0.8]])
    inputs = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
    assert losses.identity(outputs, inputs) == pytest.approx((2 + 0.8) / 2)


def test_symmetry_mirrors_left_and_right_only():
    stripes = torch.tensor([[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]).view(1, 1, 2, 3)
    assert losses.symmetry(stripes, stripes) == 0
    assert losses.symmetry(row(1.0, 5.0, 0.0), row(0.0, 0.0, 0.5)) == pytest.approx((2 + 1) / 6)


def test_wasserstein_critic_halves_the_fake_terms_so_a_shift_gains_nothing():
    assert losses.critic(WILD, NORMAL, REAL, "wasserstein") == pytest.approx((3 + 1) / 2 - 5)
    assert losses.critic(WILD - 9, NORMAL - 9, REAL - 9, "wasserstein") == pytest.approx(-3)


def test_logistic_losses_are_cross_entropies():
    wild, normal, real = (torch.tensor([[p]]).logit() for p in (0.2, 0.5, 0.9))
    expected = -(math.log(0.8) + math.log(0.5)) / 2 - math.log(0.9)
    assert losses.critic(wild, normal, real, "logistic") == pytest.approx(expected)
    fooled = losses.adversarial(wild, normal, "logistic", summed=True)
    assert fooled == pytest.approx(-math.log(0.2) - math.log(0.5))


def test_adversarial_sums_over_critics_and_terms_or_averages():
    summed = -((1 + 3) / 2 + (2 + 6) / 2) - (-1 + 3)
    assert losses.adversarial(WILD, NORMAL, "wasserstein", summed=True) == pytest.approx(summed)
    assert losses.adversarial(WILD, NORMAL, "wasserstein", summed=False) == pytest.approx(
        summed / 4
    )


@pytest.mark.parametrize(
    ("form", "expected", "slope"),
    [("wasserstein", (4**2 + 1**2) / 2, 4 * 3 / 5), ("logistic", (25 + 4) / 4, 3 / 2)],
)
def test_gradient_penalty_of_two_linear_critics(form, expected, slope):
    weight = row(3.0, 4.0).requires_grad_()  # gradient norms 5, and 2
    regions = [torch.rand(3, 1, 1, n, requires_grad=True) for n in (2, 1)]
    scores = torch.stack([(regions[0] * weight).sum((1, 2, 3)), 2 * regions[1].flatten()], 1)
    penalty = losses.gradient_penalty(scores, regions, form)
    assert penalty.item() == pytest.approx(expected)
    penalty.backward()
    assert weight.grad[0, 0, 0, 0] == pytest.approx(slope)


def test_path_length_of_a_linear_generator():
    ws = [torch.rand(1, 1, requires_grad=True) for _ in range(2)]
    images = (3 * ws[0] + 4 * ws[1]).view(1, 1, 1, 1).expand(1, 1, 2, 2)
    lengths = losses.path_lengths(images, ws, torch.ones(1, 1, 2, 2))  # gradients 6 and 8
    assert lengths.item() == pytest.approx(math.sqrt((36 + 64) / 2))


def test_lazy_penalties_rescale_adam():
    adam = lazy(AdamConfig(rate=0.01, beta2=0.99), penalty=2, every=4)
    assert (adam.rate, adam.beta1, adam.beta2) == pytest.approx((0.008, 0, 0.991992), abs=1e-6)
    assert lazy(AdamConfig(), penalty=0, every=4) == AdamConfig()
