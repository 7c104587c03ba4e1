import math

import numpy as np
import pytest
import safetensors.torch
import scipy.ndimage
import scipy.special
import torch
from sklearn.metrics import log_loss

from benchmarks.step import random_share
from stylefnm_core.config.fields import LossConfig
from stylefnm_core.errors import UserError
from stylefnm_core.experts import load_expert
from stylefnm_core.experts.tuning import tunable, tuned
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.pim_critics import Discriminator, DomainClassifier, DynamicConv
from stylefnm_core.models.pim_generator import DualPath, patch_centres
from stylefnm_core.recipes import pim_losses
from stylefnm_core.training.learner import Learner
from tests.runs import last_state, run_loop


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("step", "tau"), [(0, 1), (25, 0.75**0.9), (90, 0.6), (500, 0.6)])
def test_enforced_cross_entropy_attenuates_the_true_person_alone(step, tau):
    cosines, people = torch.rand(6, 4) * 2 - 1, torch.tensor([0, 3, 1, 1, 2, 0])
    logits = 8 * cosines.double().numpy()
    logits[range(6), people] *= tau
    expected = log_loss(people, scipy.special.softmax(logits, axis=1))
    ours = pim_losses.attenuation(torch.tensor(float(step)), LossConfig(attenuation_steps=100))
    assert pim_losses.enforced_cross_entropy(cosines, people, ours, 8) == pytest.approx(expected)


def test_the_gradient_is_reversed_for_the_encoder_and_not_for_the_classifier():
    classifier, x = DomainClassifier(3, 5), torch.randn(4, 3, requires_grad=True)
    weight = classifier.layers[1].weight
    gradients = torch.autograd.grad(classifier(x).sum(), [x, weight])
    with torch.no_grad():
        for tensor, gradient, sign in zip((x, weight), gradients, (-1, 1), strict=True):
            before = classifier(x).sum()
            tensor[0, 0] += 1e-2
            slope = (classifier(x).sum() - before).item() / 1e-2
            tensor[0, 0] -= 1e-2
            assert abs(slope) > 0.01 and gradient[0, 0] == pytest.approx(sign * slope, rel=0.01)


def test_the_dynamic_convolution_is_equation_5_with_each_images_own_kernels():
    layer, x, kernels = DynamicConv(3), torch.randn(2, 3, 5, 6), torch.randn(2, 3, 3, 3)
    before, after = (it.weight.detach()[..., 0, 0].numpy() for it in (layer.before, layer.after))
    mixed = np.einsum("oc,nchw->nohw", before, x)
    filtered = [
        [scipy.ndimage.correlate(mixed[n, c], kernels[n, c], mode="constant") for c in range(3)]
        for n in range(2)
    ]
    ours = layer(x.contiguous(memory_format=torch.channels_last), kernels).detach()
    np.testing.assert_allclose(ours, np.einsum("oc,nchw->nohw", after, filtered), atol=1e-5)


def test_symmetry_and_variation_follow_their_equations():
    images = torch.randn(1, 1, 6, 8)
    plane = images[0, 0].numpy()
    laplacian = scipy.ndimage.laplace(plane)[1:-1, 1:-1]
    assert pim_losses.symmetry(images) == pytest.approx(abs(laplacian - laplacian[:, ::-1]).mean())
    steps = np.hypot(np.diff(plane, axis=0)[:, :-1], np.diff(plane, axis=1)[:-1])
    assert pim_losses.variation(images) == pytest.approx(steps.mean(), rel=1e-4)
    assert pim_losses.symmetry(torch.arange(8.0).expand(1, 1, 6, 8)) == 0  # light from one side


def test_in_a_profile_the_eye_behind_the_nose_serves_for_both():
    frontal = torch.tensor(PASSPORT.points)
    rightwards = torch.tensor([(60.0, 60), (68, 60), (82, 78), (58, 96), (66, 96)])
    leftwards = (rightwards * torch.tensor([-1, 1]) + torch.tensor([127, 0]))[[1, 0, 2, 4, 3]]
    eyes = patch_centres(torch.stack([frontal, rightwards, leftwards]))[:, :2, 0]
    assert eyes.tolist() == [frontal[:2, 0].tolist(), [60, 60], [67, 67]]


def test_patches_have_the_papers_sizes_and_are_cut_at_their_landmarks(method_configs):
    sizes = {"decoder.base": 16, "decoder.local": [2] * 4}
    images, shapes = torch.randn(1, 3, 128, 128), []
    for network in DualPath(method_configs["pim"](sizes).decoder).patches:
        patch = network.cut(images, torch.tensor([[49.5, 69.5]]))
        height, width = patch.shape[2:]
        window = images[..., 70 - height // 2 :, 50 - width // 2 :][..., :height, :width]
        torch.testing.assert_close(patch, window, atol=1e-4, rtol=0)
        shapes.append((width, height))
    assert shapes == [(40, 40), (40, 40), (40, 32), (48, 32)]


@pytest.mark.parametrize(
    ("changes", "absent"),
    [
        ({}, "nothing"),
        ({"decoder.local": "none"}, "patches"),
        ({"critics.design": "siamese"}, "dynamic"),
        ({"critics.design": "single"}, "learner"),
        ({"loss.domain": 0}, "/domain/"),
    ],
)
def test_one_step_reaches_every_weight_that_an_ablation_leaves(method_configs, changes, absent):
    config = method_configs["pim"](changes | {"loss.warmup": 0, "adam.decay": 0})
    experts = [load_expert(config.experts[0])]
    learner = Learner(config, experts, torch.device("cpu"), state={}, people=150)
    learner.step(random_share(config, experts))
    moments = {name: it for name, it in learner.state().items() if "/exp_avg/" in name}
    assert not [name for name, moment in moments.items() if absent in name or not moment.any()]
    assert {"decoder", "critics", "anchors", "recognizer"} <= {n.split("/")[1] for n in moments}
    terms = learner.recent_means()
    names = {"adversarial", "identity", "pixel", "symmetry", "variation", "domain"} & terms.keys()
    assert len(names) == 6 - (absent == "/domain/")
    total = math.fsum(getattr(config.loss, name) * terms[name] for name in names)
    assert terms["generator"] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize("real", [False, True])
def test_a_tuned_expert_runs_in_onnx_runtime_as_it_did_in_torch(real, recognizers, request):
    if real:  # its weights are quantized
        request.getfixturevalue("shared")
    expert = load_expert("sface" if real else recognizers["expert"])
    copy, side = tunable(expert), expert.template.width
    crops = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)
    with torch.no_grad():
        for weight in copy.parameters():
            weight *= 1 + 0.05 * torch.randn_like(weight)
        expected = copy(torch.tensor(crops).permute(0, 3, 1, 2) / 127.5 - 1).numpy()
    assert tuned(expert, copy.state_dict()).embed(crops) == pytest.approx(expected, abs=1e-4)
    assert expert.embed(crops) != pytest.approx(expected, abs=1e-3)


def test_a_pretrained_learner_is_where_training_starts(method_configs, tmp_path):
    file = str(tmp_path / "learner.safetensors")
    config = method_configs["pim"]({"critics.pretrained": file, "steps": 1})
    given = {k: v for k, v in Discriminator(config).state_dict().items() if "learner." in k}
    safetensors.torch.save_file(given, file)
    run_loop(config, tmp_path / "run")
    state = last_state(tmp_path / "run")
    assert given and all(state[f"weights/critics/{name}"].equal(it) for name, it in given.items())
    for wrong, cause in (("lerner.x", "Unknown layer"), (min(given), "has the shape")):
        safetensors.torch.save_file({wrong: torch.zeros(99)}, file)
        with pytest.raises(UserError, match=cause):
            run_loop(config, tmp_path / "other")
