import numpy as np
import pytest
import torch

from benchmarks.networks import expert_file
from benchmarks.step import learner, random_share
from stylefnm_core.config import override, preset
from stylefnm_core.errors import UserError
from stylefnm_core.experts import load_expert
from stylefnm_core.experts.feature_map import feature_map
from stylefnm_core.experts.loading import find_expert
from stylefnm_core.recipes.fnm import FNM
from stylefnm_core.recipes.recipe import Part
from tests.inference.conftest import recognizer_file  # noqa: F401
from tests.runs import last_state, run_loop


def test_resnets_map_pools_to_its_feature():
    expert = expert_file("vggface2")
    cut, crops = (
        feature_map(expert),
        np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), "B"),
    )
    assert cut.shape == (7, 7, 2048)
    pooled = cut.file.in_torch().embed(crops).reshape(49, 2048).mean(0)
    assert pooled / np.linalg.norm(pooled) == pytest.approx(
        expert.in_torch().embed(crops)[0], abs=1e-5
    )


def test_sface_has_a_map(shared):
    assert feature_map(find_expert("sface")).shape == (7, 7, 1024)


def test_an_expert_without_a_map_is_refused_by_name(method_configs, recognizer_file, tmp_path):  # noqa: F811
    with pytest.raises(UserError, match=r"linear\.onnx has no feature map"):
        run_loop(method_configs["fnm"]({"experts": recognizer_file()}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_penalty_is_on_the_summed_critics_in_grey_levels(method_configs):
    config = method_configs["fnm"]({"loss.penalty_levels": 127.5})
    recipe = FNM(config, [load_expert(config.experts[0])], torch.device("cpu"))
    reals, fakes = torch.rand(2, 3, 32, 32) * 2 - 1, torch.rand(6, 3, 32, 32) * 2 - 1
    terms = recipe.critic_terms(part := Part({"normal_images": reals}, 0, 0, 0, 1), fakes)
    share = part.random("blend", "normal", 1, 1, 1, draw=torch.rand)
    blends = (1 - share) * reals + share * fakes[[0, 2]]  # of the four drawn for wild faces
    levels = (127.5 * blends + 127.5).requires_grad_()
    (slopes,) = torch.autograd.grad(recipe.critics(levels / 127.5 - 1).sum(), levels)
    expected = (slopes.flatten(1).norm(dim=1) - 1).square().mean()
    assert terms["penalty"].item() == pytest.approx(expected.item(), rel=1e-5)
    assert terms["loss"].item() == pytest.approx(
        (terms["critics"] + 10 * expected).item(), rel=1e-5
    )


def test_the_critics_get_their_head_start(method_configs, tmp_path):
    run_loop(method_configs["fnm"](), tmp_path)
    state = last_state(tmp_path)
    assert (state["adam/decoder/step"], state["adam/critics/step"]) == (6, 2 * 2 + 3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("fnm", 224), ("pim", 128)])
def test_the_papers_networks_take_a_step(name, size):
    config = override(preset(name), {"batch.wild": 1, "batch.normal": 1, "loss.head_start": 0})
    model = learner(config, torch.device("cpu"), "fast")
    assert model.step(random_share(config, model.experts)) == 2
    assert model.average.resolution == size and model.skipped == 0
    assert {"generator", "critics", "identity"} <= model.recent_means().keys()
