"""Faults, with real processes: two nodes, two workers, SeaweedFS and a tracking server."""

import os
import random
import signal
import subprocess
import time
from dataclasses import replace

import pytest
from mlflow import MlflowClient

from stylefnm_core import storage
from stylefnm_core.training.run_folder import RunFolder
from tests.runs import TRAIN, assert_alike, assert_identical, config_file, run_loop
from tests.servers import SECRET, kill_tree, wait_for

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("STYLEFNM_TEST_KILLS", "2"))
STEPS = max(140, 25 * KILLS)


class Job:
    """One command, which can be started again."""

    def __init__(self, cluster, config, folder):
        self.cluster, self.config, self.folder = cluster, config, folder
        self.run = RunFolder(f"s3://store/runs/{folder.name}")
        self.command = [*TRAIN, *config_file(config, folder), "--out", self.run.path]
        self.process = None

    def start(self, *flags, **settings):
        with open(self.folder / "log", "a") as log:
            environment = self.cluster.environment | settings
            self.process = subprocess.Popen(
                [*self.command, *flags], env=environment, cwd=self.folder, stdout=log, stderr=log
            )
        return self

    @property
    def printed(self):
        return (self.folder / "log").read_text()

    def await_checkpoint(self):
        """One that the present workers have saved."""
        before = self.run.last_step()
        wait_for(lambda: self.run.last_step() > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.printed

    def await_end(self, status=0):
        assert self.process.wait(300) == status, self.printed
        assert not [word for word in ("Traceback", SECRET, "pa55word") if word in self.printed]

    def tracked(self):
        client = MlflowClient(self.cluster.tracking.url)
        experiment = client.get_experiment_by_name("stylefnm").experiment_id
        if not (runs := client.search_runs([experiment], f"tags.out = '{self.run.path}'")):
            return None, set()
        (run,) = runs
        steps = {m.step for m in client.get_metric_history(run.info.run_id, "loss/pixel")}
        return run.info.status, steps

    def assert_no_orphans(self):
        expected = [f"{step:08d}" for step in self.run.saved_steps()]
        assert sorted(storage.folders(f"{self.run.path}/checkpoints")) == expected
        assert len(expected) == 2
        assert not storage.files(self.run.scratch) and not storage.files(f"{self.run.path}/drivers")
        prefix = self.run.path.removeprefix("s3://store/")
        uploads = self.cluster.store.client.list_multipart_uploads(Bucket="store", Prefix=prefix)
        assert not uploads.get("Uploads")


@pytest.fixture(scope="module")
def new_job(cluster, tiny_config, tmp_path_factory):
    data = {"wild": cluster.heads, "normal": cluster.heads, "backend": "ray", "workers": 2}
    config = tiny_config(data | {"zero": 2, "steps": STEPS, "checkpoint_every": 10, "log_every": 5})
    jobs = []
    yield lambda: jobs.append(Job(cluster, config, tmp_path_factory.mktemp("job"))) or jobs[-1]
    for job in jobs:
        if job.process and job.process.poll() is None:
            kill_tree(job.process.pid)


@pytest.fixture(scope="module")
def unbroken(new_job):
    (job := new_job()).start().await_end()
    return job.run.path


def test_a_killed_worker_a_killed_node_and_outages_cost_no_bit(cluster, new_job, unbroken):
    job = new_job().start()
    job.await_checkpoint()
    with cluster.tracking.shut():
        cluster.workers()[0].kill()
        wait_for(lambda: "A worker was lost" in job.printed)
        job.await_checkpoint()
        cluster.node.kill()
        cluster.node.start()
        rival = subprocess.run(job.command, env=cluster.environment, capture_output=True, text=True)
        assert rival.returncode == 2 and f"process {job.process.pid} on" in rival.stderr
        wait_for(lambda: job.printed.count("A worker was lost") == 2)
        job.await_checkpoint()
    with cluster.store.shut():
        assert job.process.poll() is None
        time.sleep(30)
    job.await_end()
    assert "s3://store does not answer" in job.printed and "Entries will wait" in job.printed
    assert_identical(unbroken, job.run.path)
    assert job.tracked() == ("FINISHED", {*range(5, STEPS + 1, 5)})
    job.assert_no_orphans()


def test_signals_save_first_and_a_damaged_checkpoint_is_passed_over(cluster, new_job, unbroken):
    job = new_job()
    for number, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143)):
        before = job.run.last_step()
        job.start("--checkpoint-every", "1000")
        wait_for(lambda: max(job.tracked()[1], default=0) > before)  # noqa: B023
        job.process.send_signal(number)
        job.await_end(status)
        assert before < job.run.last_step() < STEPS and job.tracked()[0] == "KILLED"
    earlier, newest = job.run.saved_steps()
    storage.write(f"{job.run.checkpoint(newest)}/weights.safetensors", b"cut short")
    storage.write(f"{job.run.checkpoint(STEPS + 7)}/weights.safetensors", b"its writer was killed")
    key = f"{job.run.checkpoint(STEPS + 8)}/weights.safetensors".removeprefix("s3://store/")
    cluster.store.client.create_multipart_upload(Bucket="store", Key=key)
    job.start().await_end()
    assert f"{newest:08d} is damaged" in job.printed and f"from step {earlier}." in job.printed
    assert_identical(unbroken, job.run.path)
    assert job.tracked()[0] == "FINISHED"
    job.assert_no_orphans()


def test_kills_at_random_moments_cost_no_bit(cluster, new_job, unbroken):
    """STYLEFNM_TEST_KILLS sets how many."""
    job, dice = new_job().start(), random.Random(0)
    for number in range(KILLS):
        victim = ("driver", "worker", "node")[number % 3]
        if number % 4 == 1 and victim != "driver":  # while the workers start
            wait_for(lambda: len(cluster.workers()) == 2)
        else:
            job.await_checkpoint()
        time.sleep(dice.uniform(0, 1))
        old = cluster.workers()
        assert job.run.last_step() < STEPS
        if victim == "worker":
            dice.choice(old).kill()
        elif victim == "node":
            cluster.node.kill()
            cluster.node.start()
        else:
            job.process.kill()
            job.process.wait()
            job.start()
        wait_for(lambda: not {*old} & {*cluster.workers()})  # noqa: B023
    job.await_end()
    assert_identical(unbroken, job.run.path)
    assert job.tracked()[0] == "FINISHED"
    job.assert_no_orphans()


def test_a_long_outage_stops_the_run_and_other_workers_resume_it(cluster, new_job, tmp_path):
    job = new_job().start("--checkpoint-every", "2", STYLEFNM_PATIENCE="2")
    job.await_checkpoint()
    with cluster.store.shut():
        job.await_end(1)
    assert "error: s3://store does not answer" in job.printed
    step = job.run.last_whole()[0]
    assert step == job.run.last_step()

    storage.copy_folder(job.run.path, str(tmp_path))
    job.start("--workers", "1", "--zero", "1", "--steps", str(step + 3)).await_end()
    run_loop(replace(job.config, workers=1, backend="torch", steps=step + 3), tmp_path)
    assert_alike(tmp_path, job.run.path)


@pytest.mark.parametrize("grows", [False, True])
def test_an_out_on_one_nodes_disk_is_refused(cluster, new_job, grows, tmp_path):
    out = (tmp_path if grows else cluster.private) / "run"
    job = new_job().start("--out", str(out), STYLEFNM_MAX_GPUS=str(2 * grows))
    job.await_end(2)
    assert ("nodes will join" if grows else f"cannot see {out}") in job.printed
    assert not out.exists() and not list(cluster.private.glob(".probe*"))
