"""The baseline must do the fast path's work, or the ratio means nothing. No time is asserted."""

import json
import subprocess
import sys

import pytest
import torch

from benchmarks import gpu_check, step
from stylefnm_core.config import override, preset
from stylefnm_core.training.run_folder import RunFolder
from tests.runs import ROOT


def gradients(config, variant):
    """After one step at a rate of 0, Adam's first moments are sums of every update's gradient."""
    learner = step.learner(override(config, {"adam.rate": 0}), torch.device("cpu"), variant)
    torch.manual_seed(0)
    with torch.no_grad():  # so that biases, noise and canvases count
        for weight in learner.recipe.decoder.parameters():
            weight += 0.1 * torch.randn_like(weight)
    learner.step(step.random_share(config, learner.experts))
    moments = {name: value for name, value in learner.state().items() if "/exp_avg/" in name}
    return learner.recent_means(), moments


def test_the_fast_step_has_the_plain_steps_losses_and_gradients(tiny_config):
    config = tiny_config({"loss.warmup": 0, "decoder.clamp": 2})
    (losses, moments), (plain_losses, plain_moments) = (
        gradients(config, variant) for variant in ("fast", "baseline")
    )
    assert {"penalty", "path_penalty"} < losses.keys()
    assert losses == pytest.approx(plain_losses, rel=1e-4)
    for name, expected in plain_moments.items():
        assert (moments[name] - expected).norm() <= 1e-3 * expected.norm() + 1e-7, name


@pytest.mark.slow
def test_bf16_follows_the_plain_step_through_a_real_expert(shared):
    fields = {"loss.warmup": 0, "batch.wild": 2, "batch.normal": 2, "precision": "bf16"}
    (losses, moments), (plain_losses, plain_moments) = (
        gradients(override(preset("small"), fields), variant) for variant in ("fast", "baseline")
    )
    assert losses == pytest.approx(plain_losses, rel=0.03, abs=0.005)
    for player in ("adam/decoder", "adam/critics"):
        ours, theirs = (
            torch.cat([value.flatten() for name, value in each.items() if name.startswith(player)])
            for each in (moments, plain_moments)
        )
        assert torch.cosine_similarity(ours, theirs, 0) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ops", "synthesis", "step", "input", "normalize"])
def test_json_is_one_measurement_a_line(shared, name):
    flags = f"-m benchmarks {name} --json --preset small --batch 2 --rounds 1 --device cpu"
    printed = subprocess.check_output([sys.executable, *flags.split()], cwd=ROOT, text=True)
    rows = [*map(json.loads, printed.splitlines())]
    assert rows and [row["variant"] for row in rows] == ["fast", "baseline"] * (len(rows) // 2)
    for row in rows:
        assert row["name"].startswith(name) and row["batch"] == 2
        assert row["ms"] > 0 and row["peak_mb"] >= 0


@pytest.mark.slow
def test_gpu_checks_training_stages_run_on_a_cpu(tmp_path):
    small = "--decoder.widths 8 8 8 8 --critics.widths 4 --batch.wild 1 --batch.normal 1"
    flags = [*small.split(), "--device", "cpu", "--loss.warmup", "24"]
    stages = [*gpu_check.training_stages(str(tmp_path), *flags)]
    for stage in stages[:3]:
        assert gpu_check.outcome(stage, str(tmp_path), 600) == "ok", stage.name
    assert RunFolder(str(tmp_path / "torch")).saved_steps() == [20, 24]
    assert [stage.name for stage in stages[3:]] == ["train with ray", "resume with ray"]


@pytest.mark.parametrize(
    ("code", "result"), [("exit(3)", "FAILED"), ("import time; time.sleep(60)", "OUT OF TIME")]
)
def test_gpu_check_reports_a_bad_stage(tmp_path, code, result):
    stage = gpu_check.Stage("bad", [sys.executable, "-c", code], seconds=2)
    assert gpu_check.outcome(stage, str(tmp_path), 600) == result
