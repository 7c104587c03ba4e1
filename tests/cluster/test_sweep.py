"""A sweep across two nodes, from `ray job submit` to a photo redrawn by its winner's alias."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from mlflow import MlflowClient

from stylefnm_core import Normalizer, storage
from stylefnm_core.config import flatten
from stylefnm_core.data.manifest import Manifest
from tests.runs import ROOT, submit
from tests.servers import SECRET, wait_for

pytestmark = pytest.mark.slow


def test_a_sweep_stops_resumes_and_its_winner_works_anywhere(
    cluster, tiny_config, recognizers, heads, tmp_path
):
    own = {role: str(shutil.copy(file, cluster.private)) for role, file in recognizers.items()}
    shared = {"wild": cluster.heads, "normal": cluster.heads, "backend": "ray", "steps": 40}
    shared |= {"experts": own["expert"], "judge": own["judge"], "register": "swept"}
    shared |= {"validate_every": 20, "log_every": 1}
    named = {"reckless": {"adam.rate": 1e30, "validate_every": 99}}
    named |= {"usual": {"seed": 0}, "other": {"seed": 1}}
    space, out = "s3://store/space.yaml", "s3://store/sweep"
    storage.write_json(space, flatten(tiny_config(shared)) | {"named": named})
    client = MlflowClient(cluster.tracking.url, cluster.tracking.url)

    def notes():
        names = [name for name in storage.files(out) if name.endswith("trial.json")]
        return [storage.read_json(f"{out}/{name}") for name in names]

    def runs():
        experiment = client.get_experiment_by_name("stylefnm").experiment_id
        found = client.search_runs([experiment], f"tags.out LIKE '{out}%'")
        return {run.info.run_name: run for run in found}

    command = [sys.executable, ROOT / "jobs/sweep.py", space, "--out", out]
    with subprocess.Popen(command, env=cluster.environment, cwd=tmp_path) as job:
        wait_for(lambda: job.poll() is not None or len(notes()) == 2)
        wait_for(lambda: "other" in runs() and runs()["other"].data.metrics)
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 143
    assert sorted(note["status"] for note in notes()) == ["diverged", "finished", "unfinished"]

    printed = submit(cluster.environment, "jobs/sweep.py", space, "--out", out)
    results = storage.read_json(f"{out}/results.json")["trials"]
    assert [trial["status"] for trial in results] == ["finished", "finished", "diverged"]
    assert results[0]["score"] >= results[1]["score"] and "models:/swept/1" in printed
    parent, children = runs()["sweep"], [runs()[name] for name in named]
    assert len(runs()) == 4 and parent.info.status == "FINISHED"
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert [run.info.status for run in children] == ["FAILED", "FINISHED", "FINISHED"]
    for run in children[1:]:  # no step was trained twice
        steps = [m.step for m in client.get_metric_history(run.info.run_id, "loss/pixel")]
        assert sorted(steps) == [*range(1, 41)]

    winner = Normalizer.load(f"{out}/trials/{results[0]['trial']}")
    for file in own.values():
        os.remove(file)
    (tmp_path / "face.jpg").write_bytes(next(Manifest.open(heads).rows())["crop"])
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("STYLEFNM", "AWS_ENDPOINT"))}
    bare |= {"MLFLOW_TRACKING_URI": cluster.tracking.url, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for script, *flags in (
        ["models.py", "promote", "swept/1", "--alias", "best"],
        ["normalize.py", "face.jpg", "--aligned", "loose", "--model", "models:/swept@best", "--out", "drawn"],
    ):
        command = [sys.executable, ROOT / "jobs" / script, *flags]
        subprocess.run(command, env=bare, cwd=tmp_path, check=True)
    output = json.loads((tmp_path / "drawn/results.jsonl").read_text())["output"]
    expected = winner(tmp_path / "face.jpg", aligned="loose")
    np.testing.assert_array_equal(PIL.Image.open(tmp_path / "drawn" / output), expected)

    written = [storage.read(f"{out}/{name}") for name in storage.files(out)]
    written += [file.read_bytes() for file in cluster.tracking.folder.rglob("*") if file.is_file()]
    for data in (*written, printed.encode()):
        assert SECRET.encode() not in data and b"pa55word" not in data
