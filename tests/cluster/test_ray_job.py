"""The training job on a real Ray head."""

import pickle
import subprocess
import sys

import PIL.Image
import pytest

from cluster.work import build_feed
from stylefnm_core import storage
from stylefnm_core.mapping import in_process
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder
from tests.runs import ROOT, TRAIN, assert_alike, config_file, run_loop, submit

pytestmark = pytest.mark.slow
TWO = {"backend": "ray", "workers": 2, "zero": 2}


def test_a_job_with_no_preset_is_the_demo_and_helps_its_judge_on_profiles(ray_head):
    printed = submit(ray_head, "jobs/train.py", "--steps", "900")  # most of `make demo`'s 1,400
    run = RunFolder(f"{ray_head['HOME']}/stylefnm/runs/demo")
    result = storage.read_json(run.demo_scores)
    assert result["people"] >= 100
    assert result["rank1"]["normalized"]["90"] > result["rank1"]["raw"]["90"]
    assert run.before_after in printed and PIL.Image.open(run.before_after).width > 1000


def test_a_submitted_job_matches_plain_torch_and_outlives_its_working_dir(
    ray_head, tiny_config, tmp_path
):
    printed = submit(
        ray_head, "jobs/train.py", *config_file(tiny_config(TWO), tmp_path), "--out", "submitted"
    )
    out = f"{ray_head['HOME']}/stylefnm/submitted"
    assert f"{out}/model" in printed
    run_loop(tiny_config(), tmp_path / "plain")
    assert_alike(tmp_path / "plain", out)


def test_more_workers_than_the_cluster_can_place_are_refused(ray_head, tiny_config, tmp_path):
    config = config_file(tiny_config(TWO | {"workers": 4}), tmp_path)
    job = subprocess.run(
        [*TRAIN, *config, "--out", "run"],
        env=ray_head,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert job.returncode == 2 and "at most 2" in job.stderr and "Traceback" not in job.stderr
    assert not (tmp_path / "run").exists()


def test_a_stream_that_is_far_ahead_rests(ray_head, tiny_config, tmp_path):
    """Counts the scheduler's rounds, which come by the thousand each second when it spins."""
    code = """
import pickle, sys, time, ray
from cluster import streaming
from ray.data._internal.execution.streaming_executor import StreamingExecutor as Executor
rounds, step = [], Executor._scheduling_loop_step
Executor._scheduling_loop_step = lambda *given: rounds.append(0) or step(*given)
ray.init()
streaming.BYTES_AHEAD = 1 << 20
batches = streaming.stream(pickle.load(sys.stdin.buffer), 0, range(3000))
next(batches), time.sleep(3), rounds.clear(), time.sleep(2)
print(len(rounds))
"""
    plan = Plan.of(tiny_config(), RunFolder(str(tmp_path)))
    feed = pickle.dumps(build_feed(plan, in_process, lambda *_: None))
    printed = subprocess.check_output(
        [sys.executable, "-c", code], input=feed, env=ray_head, cwd=ROOT
    )
    assert 0 < int(printed.split()[-1]) < 50
