"""A sweep across two nodes, from `ray job submit` to a photo redrawn by its winner's alias."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from mlflow import MlflowClient

from cluster.sweep_job import SWEEP
from stylefnm_core import Normalizer, storage
from stylefnm_core.config import flatten
from stylefnm_core.config.space import read_space
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.sweeps.trials import trials_of
from stylefnm_core.training.plan import identify
from tests.runs import ROOT, submit
from tests.servers import SECRET, wait_for

pytestmark = pytest.mark.slow


def test_a_sweep_stops_resumes_and_its_winner_works_anywhere(
    cluster, tiny_config, recognizers, heads, tmp_path
):
    own = {role: str(shutil.copy(file, cluster.private)) for role, file in recognizers.items()}
    shared = {"wild": cluster.heads, "normal": cluster.heads, "backend": "ray", "steps": 40}
    shared |= {"experts": own["expert"], "judge": own["judge"], "register": "swept"}
    shared |= {"validate_every": 40, "log_every": 1}
    named = {"reckless": {"adam.rate": 1e30, "validate_every": 99}}
    named |= {"usual": {"seed": 0}, "long": {"seed": 1, "steps": 150}}
    space, out = "s3://store/space.yaml", "s3://store/sweep"
    storage.write_json(
        space, flatten(tiny_config(shared)) | {"named": named, "stop_early_after": 120}
    )
    client = MlflowClient(cluster.tracking.url, cluster.tracking.url)

    def statuses():
        names = [name for name in storage.files(out) if name.endswith("trial.json")]
        return [storage.read_json(f"{out}/{name}")["status"] for name in names]

    def runs():
        experiment = client.get_experiment_by_name("stylefnm").experiment_id
        found = client.search_runs([experiment], f"tags.out LIKE '{out}%'")
        return {run.info.run_name: run for run in found}

    command = [sys.executable, ROOT / "jobs/sweep.py", space, "--out", out]
    job = subprocess.Popen(command, env=cluster.environment, cwd=tmp_path)
    try:
        wait_for(lambda: job.poll() is not None or {"diverged", "finished"} <= {*statuses()}, 600)
        wait_for(
            lambda: job.poll() is not None or ("long" in runs() and runs()["long"].data.metrics)
        )
        job.send_signal(signal.SIGTERM)
        assert job.wait(200) == 143
    finally:
        job.kill()
    assert sorted(statuses()) == ["diverged", "finished", "unfinished"]

    printed = submit(cluster.environment, "jobs/sweep.py", space, "--out", out)
    results = storage.read_json(f"{out}/results.json")["trials"]
    assert [trial["status"] for trial in results] == ["finished", "finished", "diverged"]
    assert results[0]["score"] >= results[1]["score"] and "models:/swept/1" in printed
    parent, children = runs()["sweep"], [runs()[name] for name in named]
    assert len(runs()) == 4 and parent.info.status == "FINISHED"
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert [run.info.status for run in children] == ["FAILED", "FINISHED", "FINISHED"]
    for run, last in zip(children[1:], (40, 150), strict=True):  # no step was trained twice
        steps = [m.step for m in client.get_metric_history(run.info.run_id, "loss/pixel")]
        assert sorted(steps) == [*range(1, last + 1)]

    winner = Normalizer.load(f"{out}/trials/{results[0]['trial']}")
    for file in own.values():
        os.remove(file)
    (tmp_path / "face.jpg").write_bytes(next(Manifest.open(heads).rows())["crop"])
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("STYLEFNM", "AWS_ENDPOINT"))}
    bare |= {"MLFLOW_TRACKING_URI": cluster.tracking.url, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for line in (
        "models.py promote swept/1 --alias best",
        "normalize.py face.jpg --aligned loose --model models:/swept@best --out drawn",
    ):
        script, *flags = line.split()
        command = [sys.executable, ROOT / "jobs" / script, *flags]
        subprocess.run(command, env=bare, cwd=tmp_path, check=True)
    output = json.loads((tmp_path / "drawn/results.jsonl").read_text())["output"]
    expected = winner(tmp_path / "face.jpg", aligned="loose")
    np.testing.assert_array_equal(PIL.Image.open(tmp_path / "drawn" / output), expected)

    written = [storage.read(f"{out}/{name}") for name in storage.files(out)]
    written += [file.read_bytes() for file in cluster.tracking.folder.rglob("*") if file.is_file()]
    for data in (*written, printed.encode()):
        assert SECRET.encode() not in data and b"pa55word" not in data


def test_a_trial_that_lags_is_stopped_early(cluster, tiny_config, recognizers):
    """Against an earlier command's trial, whose score cannot be reached."""
    shared = {"wild": cluster.heads, "normal": cluster.heads, "backend": "ray", "register": None}
    config = tiny_config(shared | {"judge": recognizers["judge"], "validate_every": 2})
    shared = flatten(config) | {"steps": 100_000, "stop_early_after": 2, "grid": {"seed": [0, 1]}}
    storage.write_json(space := "s3://store/early.yaml", shared)
    out = "s3://store/early"
    rival, _ = trials_of(read_space(space), replace(config, steps=100_000), out)
    rival.run.claim(identify(rival.config, rival.run))
    rival.status, rival.scores = "stopped early", {2: 100.5}
    rival.save()
    SWEEP.write(out, {"id": "early", "scoring": {}})
    command = [sys.executable, ROOT / "jobs/sweep.py", space, "--out", out]
    job = subprocess.run(
        command, env=cluster.environment, capture_output=True, text=True, timeout=400
    )
    assert job.returncode == 1 and "No trial finished" in job.stderr, job.stderr
    results = storage.read_json(f"{out}/results.json")["trials"]
    assert [(trial["status"], trial["step"]) for trial in results] == [("stopped early", 2)] * 2
    wait_for(lambda: not cluster.workers())
