import pytest
import torch
import torch.nn.functional as F

from stylefnm_core.experts import load_expert
from stylefnm_core.recipes.recipe import Part
from stylefnm_core.recipes.stylefnm import StyleFNM


@pytest.fixture
def experts(recognizers):
    return [load_expert(file) for file in recognizers.values()]


def part_for(experts):
    torch.manual_seed(0)
    tensors = {
        f"{role}_features": torch.cat([F.normalize(torch.randn(n, e.size)) for e in experts], 1)
        for role, n in (("wild", 3), ("normal", 2))
    }
    return Part(tensors | {"normal_images": torch.rand(2, 3, 32, 32)}, 0, 0, 0, 1)


def test_the_generator_loss_is_equation_5_with_two_experts(tiny_config, experts):
    weights = {"identity": 10, "pixel": 0.1, "symmetry": 3, "adversarial": 1, "jitter": 0}
    changes = weights | {"form": "wasserstein", "critics": "sum"}
    config = tiny_config({f"loss.{name}": value for name, value in changes.items()})
    recipe, part = StyleFNM(config, experts, torch.device("cpu")), part_for(experts)
    fakes = torch.rand(5, 3, 32, 32)
    x, y = fakes[:3], fakes[3:]

    def distance(images, features):  # both recognizers take the whole passport frame at 48 px
        crops = F.interpolate(images, 48, mode="bilinear")
        pairs = zip(experts, features.chunk(2, 1), strict=True)
        return sum((2 - 2 * (expert(crops) * f).sum(1)).mean() for expert, f in pairs) / 2

    expected = (
        -(recipe.critics(x).mean(0).sum() + recipe.critics(y).mean(0).sum())
        + 10 * (distance(x, part["wild_features"]) + distance(y, part["normal_features"]))
        + 0.1 * (y - part["normal_images"]).abs().mean()
        + 3 * ((x - x.flip(3)).abs().mean() + (y - y.flip(3)).abs().mean()) / 2
    )
    torch.testing.assert_close(
        recipe.decoder_terms(part, fakes)["loss"], expected, rtol=1e-4, atol=0
    )


def test_a_step_runs_the_decoder_once_and_penalties_when_due(tiny_config, experts):
    recipe = StyleFNM(tiny_config(), experts, torch.device("cpu"))
    passes, moves = [], []
    recipe.decoder.convs[0].register_forward_hook(lambda *_: passes.append(1))

    def update(player, terms):
        moves.append(player)
        return next(iter(terms))

    for clock, players, count in [
        (0, "decoder", 1),
        (1, "critics decoder", 1),
        (2, "critics critics decoder decoder", 2),
    ]:
        del passes[:], moves[:]
        recipe.step([part_for(experts)], recipe.agenda(clock), update)
        assert (moves, len(passes)) == (players.split(), count)
