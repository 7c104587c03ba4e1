import math

import pytest
import yaml

from jobs import sweep
from stylefnm_core.config import flatten, override, preset
from stylefnm_core.config.space import read_space
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.errors import UserError
from stylefnm_core.sweeps.trials import trials_of
from tests.inference.models import command
from tests.runs import ROOT


@pytest.fixture
def space(tmp_path):
    def read(text):
        (file := tmp_path / "space.yaml").write_text(text)
        return read_space(str(file))

    return read


def test_a_grid_is_a_product_however_it_is_typed(space):
    plain = space(
        "steps: 5\ngrid:\n  loss.identity: [1, 2]\n  decoder.widths: [[4,4,4,4], [8,4,4,4]]"
    )
    typed = space(
        "Steps: 5\r\nGRID:\r\n  Loss:\r\n    identity:\r\n    - 1.0\r\n    - 2e0\r\n\r\n"
        "  decoder.widths: ['4 4 4 4', '8, 4, 4, 4']\r\n"
    )
    assert plain == typed
    assert [(x["loss.identity"], x["decoder.widths"][0]) for _, x in plain.trials] == [
        (1, 4),
        (1, 8),
        (2, 4),
        (2, 8),
    ]


def test_random_draws_follow_their_laws_and_outlast_more_samples(space):
    text = (
        "random: {adam.rate: {loguniform: [1e-4, 1]}, loss.warmup: {uniform: [0, 100]}, "
        "loss.form: [logistic, wasserstein]}\nsamples: "
    )
    draws = [changes for _, changes in space(text + "900").trials]
    assert [changes for _, changes in space(text + "3").trials] == draws[:3]
    assert sum(math.log10(x["adam.rate"]) for x in draws) / 900 == pytest.approx(-2, abs=0.15)
    assert sum(x["loss.warmup"] for x in draws) / 900 == pytest.approx(50, abs=4)
    assert {x["loss.form"] for x in draws} == {"logistic", "wasserstein"}


def test_a_trial_keeps_its_folder_when_the_space_grows_and_repeats_count_once(space):
    def folders(text):
        return [trial.name for trial in trials_of(space(text), preset("demo"), "/out")]

    few, more = folders("grid: {loss.pixel: [1, 3]}"), folders("grid: {loss.pixel: [2, 3, 1, 1.0]}")
    assert more[1:] == few[::-1] and len({*more}) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps: 3", "varies nothing"),
        ("gird: {seed: [1]}", "line 1: .*Did you mean 'grid'"),
        ("grid:\n  identity: [1]", "line 2: .*'loss.identity'"),
        ("grid:\n  seed: [1, x]", "line 2: 'seed' must be a number"),
        ("grid: {seed: []}", "no values"),
        ("grid: [1, 2]", "name: value"),
        ("grid: {judge: [a, b]}", "same for all trials"),
        ("grid: {seed: [1]}\nobjective: loss/pixel", "A loss cannot be one"),
        ("grid: {seed: [1]}\nstop_early_after: yes", "whole number"),
        ("random: {seed: [1]}", "go together"),
        ("random: {seed: [1]}\ngrid: {seed: [1]}\nsamples: 1", "both grid and random"),
        ("random: {adam.rate: {loguniform: [0, 1]}}\nsamples: 1", "LOW above 0"),
        ("random: {adam.rate: {normal: [1, 2]}}\nsamples: 1", "uniform"),
        ("random: {seed: [1]}\nsamples: 1000000000", "limit of 1,000"),
        ("named: {a: {seed: 1}, a: {seed: 2}}", "one name"),
    ],
)
def test_a_mistake_in_the_file_is_named(space, text, cause):
    with pytest.raises(UserError, match=cause):
        space(text)


def test_the_lambda_grid_covers_the_paper_fnm_and_the_prototype():
    configs = trials_of(read_space(str(ROOT / "tune_spaces/lambda_grid.yaml")), preset("demo"), "/")
    losses = [trial.config.loss for trial in configs]
    points = {(x.identity, x.pixel, x.symmetry, x.adversarial, x.critics) for x in losses}
    assert {(10, 0.1, 1, 1, "sum"), (25, 75, 0, 1, "mean")} <= points
    assert {(10, 0.1, 1), (25, 75, 1), (0.7, 15, 1)} <= {x[:3] for x in points if x[4] == "mean"}


@pytest.mark.parametrize(
    ("flags", "grid", "cause"),
    [
        ("--judge none", {}, "Give --judge"),
        ("--judge {expert}", {}, "in no loss"),
        ("--judge nowhere.onnx", {}, "does not exist"),
        ("--wild nobody", {}, "validation people"),
        ("", {"wild": ["{heads}", "others"]}, "different people"),
        ("", {"batch.accumulate": [1, 3]}, "In the trial 'batch.accumulate 3"),
        ("--seed 4", {}, "varies 'seed'"),
        ("--backend torch", {}, "Ray Train"),
        ("--out others", {}, "not a sweep"),
        ("--workers 4096", {"batch.normal": [4096], "batch.wild": [4096]}, "Lower --workers"),
    ],
)
def test_a_sweep_is_refused_before_ray_starts(
    tiny_config, recognizers, heads, tmp_path, monkeypatch, capsys, flags, grid, cause
):
    monkeypatch.chdir(tmp_path)
    prepare("heads", "3", "nobody", PrepareOptions(photos=1, test_people=0, validation=0))
    prepare("heads", "5", "others", PrepareOptions(seed=1, photos=1, test_people=0, validation=0.4))
    shared = flatten(tiny_config({"judge": recognizers["judge"], "backend": "ray"}))
    text = yaml.safe_dump(shared | {"grid": grid | {"seed": [1, 2]}}).replace("{heads}", heads)
    (tmp_path / "space.yaml").write_text(text)
    flags = flags.format(**recognizers).split()
    assert command("space.yaml", *flags, main=sweep.main) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "runs").exists() and not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("stylefnm_table3", ["fnm", "fnm", "stylefnm", "stylefnm"]),
        ("stylefnm_table3_small", ["fnm", "fnm", "stylefnm", "stylefnm"]),
        ("pim_table1", ["pim"] * 8),
    ],
)
def test_an_ablation_has_its_papers_rows(name, methods):
    ablation = read_space(str(ROOT / f"tune_spaces/{name}.yaml"))
    shared = {field: value for field, value in ablation.shared.items() if field != "preset"}
    trials = trials_of(ablation, override(preset(ablation.shared["preset"]), shared), "/out")
    assert [trial.config.method for trial in trials] == methods  # so no two rows are the same
    assert len({trial.config.wild for trial in trials}) == 1
