"""The `train` command in one process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient

from jobs import train
from jobs.shell import run
from stylefnm_core.config import Config
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.held_out import Validator
from stylefnm_core.inference.redraw import embed_rows, redraw
from stylefnm_core.models.bundle import Bundle, person_hash
from stylefnm_core.models.weights import under
from tests.runs import assert_identical, config_file, last_state


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def finished(tiny_config, recognizers, tmp_path_factory):
    """A folder with a run made in two stages, and the flags that made it."""
    home = tmp_path_factory.mktemp("finished")
    config = tiny_config({"judge": recognizers["judge"], "log_every": 1})
    flags = [*config_file(config, home), "--out", str(home / "run")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        train.main([*flags, "--steps", "3"])
        train.main(flags)
    return home, flags


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def message(flags):
        with pytest.raises(SystemExit) as stop:
            run(lambda: train.main(flags))
        assert stop.value.code == 2 and not (tmp_path / "runs").exists()
        return capsys.readouterr().err

    return message


def test_mlflow_has_one_run_with_everything(finished):
    client = MlflowClient(f"sqlite:///{finished[0]}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("stylefnm").experiment_id])
    assert (run.info.status, run.data.params["decoder.latent"]) == ("FINISHED", "16")
    names = "loss/identity loss/penalty images_per_second validation/expert_cosine"
    assert {*names.split(), "validation/rank1_normalized"} <= run.data.metrics.keys()
    steps = [metric.step for metric in client.get_metric_history(run.info.run_id, "loss/pixel")]
    assert sorted(steps) == [1, 2, 3, 4, 5, 6]
    artifacts = Path(client.download_artifacts(run.info.run_id, ""))
    for name in ("config.yaml", "samples/00000006.png", "checkpoint/checkpoint.json"):
        assert (artifacts / name).is_file()
    assert {Bundle.open(str(model)).config.steps for model in artifacts.glob("models/*")} == {3, 6}


def test_the_bundle_has_the_averaged_weights_and_its_training_people(finished, heads):
    bundle, rows = Bundle.open(f"{finished[0]}/run/model"), list(Manifest.open(heads).rows())
    average = under("weights/average/", last_state(finished[0] / "run"))
    torch.testing.assert_close(dict(bundle.decoder.state_dict()), average, rtol=0, atol=0)
    trained = {person_hash(row["subject"]) for row in rows if row["split"] == "train"}
    assert set(bundle.lineage.people) == trained
    features = embed_rows(bundle.experts, rows[:2])
    np.testing.assert_array_equal(
        redraw(bundle.decoder, features), redraw(bundle.decoder, features)
    )


def test_a_bundle_opens_without_the_cluster_stack(finished):
    code = (
        "import sys; sys.modules.update(ray=None, deepspeed=None, mlflow=None);"
        "from stylefnm_core.models.bundle import Bundle; Bundle.open(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", code, finished[0] / "run/model"], check=True)


def test_a_newer_or_damaged_bundle_is_named(finished, tmp_path):
    copy = shutil.copytree(finished[0] / "run/model", tmp_path / "model")
    (copy / "weights.safetensors").write_bytes(b"short")
    with pytest.raises(UserError, match="damaged"):
        Bundle.open(str(copy))
    (copy / "bundle.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(UserError, match="newer release"):
        Bundle.open(str(copy))


def test_init_alone_takes_the_models_settings(finished, heads, tmp_path, monkeypatch):
    monkeypatch.chdir(finished[0])
    flags = f"--wild {heads} --normal {heads} --steps 1 --backend torch --out {tmp_path}/new"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "another")
    train.main(["--init", f"{finished[0]}/run/model", *flags.split()])
    assert Bundle.open(f"{tmp_path}/new/model").config.decoder.latent == 16


def test_a_fine_tune_resumes_after_its_parent_is_gone(finished, heads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished[0] / "run/checkpoints/00000006", "parent")
    flags = f"--init parent --wild {heads} --normal {heads} --backend torch --steps".split()
    train.main([*flags, "2", "--out", "whole"])
    train.main([*flags, "1", "--out", "staged"])
    shutil.rmtree("parent")
    train.main([*flags, "2", "--out", "staged"])
    assert_identical("whole", "staged")


def test_people_whom_a_parent_trained_on_are_not_scored(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare("heads", "20", "again", PrepareOptions(photos=1, test_people=3, validation=0.5))
    seen = Bundle.open(f"{finished[0]}/run/model").lineage.people
    held = {row["subject"] for row in Manifest.open("again").rows() if row["split"] == "validation"}
    unseen = {name for name in held if person_hash(name) not in seen}
    faces = Validator(
        Config(),
        [Manifest.open("again")],
        Bundle.open(f"{finished[0]}/run/model").experts,
        None,
        seen,
    ).faces
    assert {face.subject for face in faces.probes} == unseen < held


@pytest.mark.parametrize("steps", ["1", "9"])
def test_a_model_whose_checkpoints_are_gone_is_not_replaced(finished, refused, tmp_path, steps):
    shutil.copytree(finished[0] / "run", "copy", ignore=shutil.ignore_patterns("checkpoints"))
    before = contents("copy")
    assert "--init" in refused([*finished[1], "--out", "copy", "--steps", steps])
    assert contents("copy") == before


def test_a_tracking_store_that_cannot_be_used_is_named(finished, refused, tmp_path, monkeypatch):
    flags = [*finished[1], "--out", "new"]
    shutil.copy(finished[0] / "mlflow.db", tmp_path)
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    client.delete_experiment(client.get_experiment_by_name("stylefnm").experiment_id)
    assert "has been deleted" in refused(flags)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite+nodriver://me:secret@/x.db")
    message = refused(flags)
    assert "MLFLOW_TRACKING_URI" in message and "secret" not in message
    assert not (tmp_path / "new").exists()


def test_a_finished_run_is_left_as_it_is(finished, capsys):
    before = contents(finished[0])
    train.main(finished[1])
    assert contents(finished[0]) == before and "already" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seed 1", "seed is 0 there, 1 here"),
        ("--steps 2", "past --steps 2"),
        ("--out {home}", "not a training run"),
    ],
)
def test_an_out_that_holds_something_else_is_refused(finished, refused, flags, cause):
    before = contents(finished[0])
    assert cause in refused([*finished[1], *flags.format(home=finished[0]).split()])
    assert contents(finished[0]) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("smal", "Did you mean 'small'"),
        ("--stepz 3", "Did you mean 'steps'"),
        ("--identity 3", "Did you mean 'loss.identity'"),
        ("--wild nowhere", "nowhere does not exist"),
        ("--wild .", "holds no finished manifest"),
        ("--wild x:0", "not above 0"),
        ("--wild gs://bucket/x", "s3://"),
        ("--wild s3://key:hush@bucket/x", "no key, password"),
        ("--target x", "takes no 'target'"),
        ("--method pim", "'critics.design' dynamic"),
        ("--decoder.base 7", "does not use 'decoder.base'"),
        ("--register a/b", "letters, digits"),
        ("--init nowhere", "nowhere does not exist"),
        ("--experts config.yaml", "config.yaml"),
        ("--experts vggface2", "github.com/ox-vgg"),
        ("--judge {expert}", "in no loss"),
        ("--backend ray --workers 4096", "Lower --workers"),
        ("--batch.accumulate 3", "--batch.wild 9 --batch.normal 6"),
        ("--config nowhere.yaml", "does not exist"),
    ],
)
def test_a_mistake_is_refused_before_training(
    tiny_config, recognizers, tmp_path, refused, flags, cause
):
    given = flags.format(**recognizers).split()
    assert cause in refused([*config_file(tiny_config(), tmp_path), *given])


def test_a_set_without_rows_to_train_on_is_refused(tiny_config, tmp_path, refused):
    config = config_file(tiny_config(), tmp_path)
    prepare("heads", "3", "no-wild", PrepareOptions(photos=0, test_people=0))
    assert "has no wild rows." in refused([*config, "--wild", "no-wild"])
    photos = tmp_path / "photos"
    photos.mkdir()
    (photos / "a.jpg").write_bytes(next(Manifest.open("no-wild").rows())["crop"])
    prepare("folder", "photos", "no-normal", PrepareOptions(aligned="loose"))
    assert "--role normal" in refused([*config, "--normal", "no-normal"])
