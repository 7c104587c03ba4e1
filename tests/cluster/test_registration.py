"""What training registers, in SQLite and in a real server."""

import io
import json
import shutil
import time

import mlflow
import numpy as np
import PIL.Image
import pytest

from cluster import record
from cluster.registration import code_version
from jobs import doctor, models, passport, train
from stylefnm_core import Normalizer
from stylefnm_core.models.bundle import Bundle
from tests.inference.models import command
from tests.runs import config_file

STORES = ["sqlite", pytest.param("server", marks=pytest.mark.slow)]


@pytest.fixture
def uri(request, tmp_path, monkeypatch):
    kind = getattr(request, "param", "sqlite")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if kind == "server":
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", uri := request.getfixturevalue("tracking_server").url
        )
    return uri


@pytest.mark.parametrize("uri", STORES, indirect=True)
def test_versions_are_listed_shown_promoted_and_trained_from(
    uri, tiny_config, recognizers, heads, tmp_path, capsys
):
    config = tiny_config({"judge": recognizers["judge"], "register": "mine"})
    flags = [*config_file(config, tmp_path), "--out", "run"]
    for steps in ("2", "2", "4"):
        train.main([*flags, "--steps", steps])

    def printed(*arguments, status=0):
        capsys.readouterr()
        assert command(*arguments, main=models.main) == status
        return "".join(capsys.readouterr())

    assert "models:/mine@champion is now models:/mine/2." in printed("promote", "mine")
    assert "It was version 2" in printed("promote", "models:/mine/1")
    _, first, second = (line.split() for line in printed("list", "mine").splitlines())
    assert (first[:2], first[4], second[0], second[3]) == (
        ["mine/1", "champion"],
        "2",
        "mine/2",
        "4",
    )
    facts = dict(line.partition(" ")[::2] for line in printed("show", "mine@champion").splitlines())
    facts = {name: value.strip() for name, value in facts.items()}
    assert (facts["code_version"], facts["config/decoder.latent"]) == (code_version(), "16")
    assert len(facts["data_fingerprint"]) == 16 and float(facts["validation/auc_normalized"]) > 0
    assert "has no models:/mine/3" in printed("promote", "mine/3", status=2)
    assert "cannot be an alias" in printed("promote", "mine/1", "--alias", "latest", status=2)
    assert "has no model 'yours'" in printed("show", "yours", status=2)

    tune = f"--wild {heads} --normal {heads} --backend torch --steps 1 --out tuned --register none"
    train.main(["--init", "models:/mine@champion", *tune.split()])
    assert Bundle.open("tuned/model").config.decoder.latent == 16
    assert command("latent", "models:/mine/1", "--out", "set", main=passport.main) == 2
    assert "needs an unconditional generator" in capsys.readouterr().err


@pytest.mark.parametrize("uri", STORES, indirect=True)
def test_plain_mlflow_loads_a_model_that_needs_no_assets(
    uri, shared, tiny_config, tmp_path, monkeypatch
):
    config = tiny_config({"experts": "sface", "steps": 1, "register": "photos"})
    train.main([*config_file(config, tmp_path), "--out", "run"])
    photo = next((shared / "faces/london/neutral_left_3quarter").glob("*.jpg")).read_bytes()
    expected = Normalizer.load("run")(photo)
    shutil.rmtree("run")
    monkeypatch.delenv("STYLEFNM_ASSETS")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    model = mlflow.pyfunc.load_model("models:/photos/1")
    assert model.metadata.signature.outputs.input_names() == ["status", "image", "identity"]
    good, bad = model.predict([photo, b"not a photo"]).itertuples()
    np.testing.assert_array_equal(PIL.Image.open(io.BytesIO(good.image)), expected)
    assert (good.status, good.identity) == ("ok", pytest.approx(expected.identity))
    assert bad.status not in ("ok", "no_face")


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["server"], indirect=True)
def test_a_run_that_never_met_its_server_is_sent_by_the_same_command(
    uri, tracking_server, tiny_config, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(record, "LAST_WAIT", 0)
    flags = [
        *config_file(tiny_config({"register": "late", "log_every": 2}), tmp_path),
        "--out",
        "r",
    ]
    with tracking_server.shut():
        train.main(flags)
        assert command(main=doctor.main) == 1
    printed = capsys.readouterr()
    assert "The same command sends them" in printed.err and "FIX   MLflow" in printed.out
    ended = time.time()
    train.main(flags)
    client = mlflow.MlflowClient(uri, uri)
    run = client.get_run(client.get_model_version("late", "1").run_id)
    history = client.get_metric_history(run.info.run_id, "loss/pixel")
    assert sorted(m.step for m in history if m.timestamp < 1000 * ended) == [2, 4, 6]
    assert run.info.status == "FINISHED"
    assert not json.loads((tmp_path / "r/mlflow.json").read_text())["unsent"]


def test_doctor_changes_nothing_and_names_what_is_missing(
    shared, uri, tmp_path, monkeypatch, capsys
):
    assert command("new/folder", main=doctor.main) == 0
    assert "FIX" not in capsys.readouterr().out and not list(tmp_path.iterdir())
    monkeypatch.delenv("STYLEFNM_ASSETS")
    assert command("s3://key:hush@bucket/x", main=doctor.main) == 1
    faults = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FIX")]
    assert [line.split()[1] for line in faults] == ["detector", "sface", "storage"]
    assert "STYLEFNM_ASSETS" in faults[0] and "hush" not in faults[2]
