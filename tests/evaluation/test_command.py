"""`stylefnm evaluate`, as a user runs it."""

import json
import shutil
import subprocess
import sys

import pytest

from cluster.training_job import training_job
from jobs.evaluate import main
from stylefnm_core.config import override, preset
from stylefnm_core.data.layouts.london import INFO
from stylefnm_core.data.prepare import prepare
from stylefnm_core.errors import UserError
from tests.browser import visit
from tests.inference.models import register
from tests.runs import ROOT

EVALUATE = [sys.executable, str(ROOT / "jobs" / "evaluate.py")]


@pytest.fixture
def command(heads, recognizers, tmp_path, monkeypatch):
    """Runs it on the heads, and gives metrics.json."""
    monkeypatch.chdir(tmp_path)

    def command(*flags, out=tmp_path / "out"):
        main(
            [
                "prepared",
                "--data",
                heads,
                "--judge",
                recognizers["judge"],
                "--out",
                str(out),
                *flags,
            ]
        )
        return json.loads((out / "metrics.json").read_text())

    return command


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cfp_fp", "Did you mean 'cfp-fp'"),
        ("london --folds 1", "--folds is for ijba, cfp-fp"),
        ("lfw --people test", "--people is for multipie-1"),
        ("lfw --normalize probes", "Did you mean 'probe'"),
        ("lfw --weight 0.5", "Add --model"),
        ("lfw --normalize both", "Add --model"),
        ("lfw --model m --weight 2", "--weight cannot be 2"),
        ("lfw --model m --yaw nan", "--yaw cannot be nan"),
    ],
)
def test_a_mistake_is_answered_before_anything_slow_is_imported(words, message, tmp_path):
    flags = [*words.split(), "--data", "x", "--judge", "sface", "--out", "out"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", EVALUATE[1], *flags],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 2 and message in done.stderr
    assert "numpy" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--model", "nowhere"], "nowhere does not exist"),
        (["--judge", "lightcnn"], "Did you mean 'lightcnn29'"),
    ],
)
def test_a_mistake_leaves_nothing_behind(command, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        command(*flags)
    assert not (tmp_path / "out").exists()


def test_only_a_repeat_may_replace_a_result(command, tmp_path, capsys):
    first = command()
    assert f"{first['raw']['rank1']:.2f}" in capsys.readouterr().out
    assert b"<img" in (tmp_path / "out/report.html").read_bytes()
    assert command("--no-faces") == first
    assert b"<img" not in (tmp_path / "out/report.html").read_bytes()
    with pytest.raises(UserError, match="holds the results of another --people"):
        command("--people", "all")

    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match=r"report\.html in .* is not StyleFNM's"):
        command(out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize("text", ['{"version": 1, "loss": 0.3}', "[0.3]", "loss: 0.3"])
def test_another_tools_evaluation_json_is_kept(command, tmp_path, text):
    (tmp_path / "evaluation.json").write_text(text)
    with pytest.raises(UserError, match=r"evaluation\.json in .* is not StyleFNM's"):
        command(out=tmp_path)
    assert (tmp_path / "evaluation.json").read_text() == text


def test_local_photos_are_not_sent_to_a_cluster_unasked(command, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr("cluster.evaluation_job.CLUSTER_FROM", 1)
    monkeypatch.setattr("cluster.mapping.connected", lambda: pytest.fail("it joined the cluster"))
    assert command("--cache", "empty")["count"] == 21


@pytest.mark.slow
def test_a_registered_model_is_scored_and_logged(command, run, tmp_path):
    bundle = shutil.copytree(run / "model", tmp_path / "bundle")
    client = register(tmp_path, str(bundle))
    expected = command("--model", str(bundle), "--cache", "one", out=tmp_path / "by-path")
    assert client.get_experiment_by_name("stylefnm") is None

    result = command("--model", "models:/faces@best", "--cache", "two")
    assert result["judges"] == expected["judges"]
    assert result["model"] == expected["model"] | {"address": "models:/faces@best"}
    (logged,) = client.search_runs([client.get_experiment_by_name("stylefnm").experiment_id])
    assert logged.data.params["registered"] == "models:/faces@best"
    assert logged.data.metrics["judge.onnx/fused/auc"] == result["fused"]["auc"]


@pytest.mark.slow
def test_a_runs_model_is_logged_under_it_once_and_without_faces(
    command, run, monkeypatch, tmp_path
):
    from mlflow import MlflowClient

    shutil.copy(run.parent / "mlflow.db", tmp_path / "copy.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/copy.db")
    command("--model", str(run))
    result = command("--model", str(run / "model"))
    client = MlflowClient(f"sqlite:///{tmp_path}/copy.db")
    logged, training = client.search_runs([client.get_experiment_by_name("stylefnm").experiment_id])
    assert logged.data.tags["mlflow.parentRunId"] == training.info.run_id
    assert logged.data.metrics["judge.onnx/fused/auc"] == result["fused"]["auc"]
    assert (logged.data.params["normalize"], logged.info.status) == ("probe", "FINISHED")
    client.download_artifacts(logged.info.run_id, "report.html", str(tmp_path))
    assert "<img" not in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_ray_data_gives_the_same_result(command, heads, recognizers, run, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    flags = ["--model", str(model), "--people", "all"]
    here = command(*flags, "--cache", str(tmp_path / "one"))
    words = ["prepared", "--data", heads, "--judge", recognizers["judge"], *flags]
    subprocess.run(
        [*EVALUATE, *words, "--cache", "two", "--backend", "ray", "--out", "ray"], check=True
    )
    there = json.loads((tmp_path / "ray/metrics.json").read_text())
    for column in ("raw", "normalized"):
        assert there[column] == pytest.approx(here[column], abs=0.05)
    assert there["quality"]["outputs"] == pytest.approx(here["quality"]["outputs"], abs=0.05)


@pytest.fixture(scope="module")
def small(shared, tmp_path_factory):
    """The `small` preset, briefly trained on three of London's training people."""
    home, london = tmp_path_factory.mktemp("small"), shared / "faces/london"
    for file in [london / INFO, *london.glob("*/00[345]_*")]:
        (home / "london" / file.relative_to(london)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, home / "london" / file.relative_to(london))
    prepare("london", str(home / "london"), faces := str(home / "prepared"))
    fields = {"wild": [faces], "normal": [faces], "steps": 12, "backend": "torch", "device": "cpu"}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        training_job(
            override(preset("small"), fields), str(home / "run"), str(home), lambda *_: None
        )
    return shutil.copytree(home / "run/model", home / "bundle")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "count", "figure", "raw", "charts"),
    [
        ("london --data london", 180, "rank1", 97, ["ROC", "CMC", "Rank-1 by gender"]),
        (
            "cfp-fp --data cfp-dataset.zip --folds 8-10",
            2100,
            "accuracy",
            90,
            ["ROC", "Accuracy by yaw"],
        ),
    ],
)
def test_a_small_model_on_real_test_people_in_a_browser(
    shared, small, tmp_path, monkeypatch, words, count, figure, raw, charts
):
    monkeypatch.chdir(shared / "faces")
    out = tmp_path / "out"
    main([*words.split(), "--judge", "mobilefacenet", "--model", str(small), "--out", str(out)])
    result = json.loads((out / "metrics.json").read_text())
    assert (result["count"], result["warnings"]) == (count, [])
    assert result["raw"][figure] == pytest.approx(raw, abs=1.5)
    assert result["normalized"][figure] < 65  # twelve steps teach it nothing

    with visit((out / "report.html").as_uri()) as seen:
        page, verdict = seen.page, seen.page.locator(".verdict").first
        assert "Normalizing hurts mobilefacenet" in verdict.inner_text()
        assert verdict.bounding_box()["y"] < 200
        cells = page.locator("#results tbody tr").first.locator("b").all_inner_texts()
        columns = ("raw", "normalized", "fused", "fused_beyond_yaw")
        assert cells == [f"{result[column][figure]:.2f}" for column in columns]
        assert ("not measured here" in page.inner_text("#results")) == words.startswith("cfp")
        for title in [*charts, "Shift by skin tone"]:
            drawn = page.locator(f"svg[aria-label^='{title}']").locator("polyline, rect")
            assert max(drawn.evaluate_all("all => all.map(x => x.getBBox().width)")) > 50
        widths = page.locator("img").evaluate_all("all => all.map(x => x.naturalWidth)")
        assert len(widths) == 3 * 8 + 2 * 3 * 6 and set(widths) == {128}
        for width in (1200, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (seen.errors, seen.requests) == ([], [(out / "report.html").as_uri()])
