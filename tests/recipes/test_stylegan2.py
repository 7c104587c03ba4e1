import pytest
import torch
import torch.nn.functional as F

from stylefnm_core.config import override, preset
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.sources import training_sources
from stylefnm_core.errors import UserError
from stylefnm_core.recipes.recipe import Part
from stylefnm_core.recipes.stylegan2 import StyleGAN2
from tests.runs import assert_alike, assert_identical, run_loop


@pytest.fixture
def config(heads):
    fields = {"wild": heads, "steps": 4, "backend": "torch", "max_yaw": "none", "adam.eps": 1e-3}
    fields |= {"decoder.widths": [12, 8, 8, 6], "critics.widths": [4, 6], "precision": "fp32"}
    fields |= {"loss.path_length": 1, "loss.path_length_every": 2, "loss.penalty_every": 2}
    return lambda changes=(): override(preset("generator"), fields | dict(changes))


def test_the_losses_are_the_non_saturating_logistic_ones(config):
    recipe = StyleGAN2(config(), [], torch.device("cpu"))
    reals, fakes = torch.rand(2, 4, 3, 32, 32)
    part, real, fake = (
        Part({"wild_images": reals}, 0, 0, 0, 1),
        *map(recipe.critics, (reals, fakes)),
    )
    entropy, one = F.binary_cross_entropy_with_logits, torch.ones_like(real)
    expected = entropy(real, one) + entropy(fake, 1 - one)
    torch.testing.assert_close(recipe.critic_terms(part, fakes)["loss"], expected)
    torch.testing.assert_close(recipe.decoder_terms(part, fakes)["loss"], entropy(fake, one))


def test_restarts_and_micro_batches_do_not_change_what_is_learned(config, tmp_path):
    run_loop(config(), tmp_path / "whole")
    for steps in (1, 4):
        run_loop(config({"steps": steps}), tmp_path / "staged")
    assert_identical(tmp_path / "whole", tmp_path / "staged")
    run_loop(config({"batch.accumulate": 2}), tmp_path / "pieces")
    assert_alike(tmp_path / "whole", tmp_path / "pieces")


def test_max_yaw_leaves_out_turned_faces(heads):
    [source] = training_sources({"wild": [heads]}, 30)[0]["wild"]
    used = {(shard, row) for shard, rows in enumerate(source.rows) for row in rows}
    assert used == {
        (label["shard"], label["row"])
        for piece in Manifest.open(heads).labels()
        for label in piece.to_pylist()
        if (label["role"], label["split"]) == ("wild", "train") and abs(label["yaw"]) <= 30
    }
    with pytest.raises(UserError, match="Raise --max-yaw"):
        training_sources({"wild": [heads]}, 0)


@pytest.mark.parametrize("name", ["normal", "experts", "judge"])
def test_inputs_that_it_would_ignore_are_refused(config, name):
    with pytest.raises(UserError, match=f"takes no '{name}'"):
        config({name: "sface"}).check()
