"""Training runs, for tests."""

import json
import subprocess
import sys
from pathlib import Path

import torch

from cluster.work import build_feed
from stylefnm_core.config import flatten
from stylefnm_core.data.batches import Loader
from stylefnm_core.formats import CHECKPOINT
from stylefnm_core.mapping import in_process
from stylefnm_core.models.weights import load_weights
from stylefnm_core.training.engine import Engine
from stylefnm_core.training.loop import Hooks, train
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder

ROOT = Path(__file__).resolve().parents[1]
TRAIN = [sys.executable, str(ROOT / "jobs" / "train.py")]


def run_loop(config, out, *, rank=0, engine=Engine, spoil=None, device="cpu"):
    """The bare loop on real files. `spoil(step, share)` may alter a batch. Gives the reports."""
    plan = Plan.of(config, RunFolder(str(out)))
    load = Loader(build_feed(plan, in_process, lambda *_: None), rank)

    def batches(steps):
        for step in steps:
            share = load(step)
            if spoil:
                spoil(step, share)
            yield share

    reports = []
    hooks = Hooks(lambda decoder: ({}, b""), reports.append)
    train(plan, batches, hooks, torch.device(device), rank=rank, engine=engine)
    return reports


def last_state(out):
    run = RunFolder(str(out))
    return load_weights(CHECKPOINT, run.checkpoint(run.last_step()))[0]


def assert_identical(first, second):
    torch.testing.assert_close(last_state(first), last_state(second), rtol=0, atol=0)


def assert_alike(first, second, *, weights=1e-5, moments=1e-3):
    """Equal but for the order of float32 sums. Moments are compared at their own scale."""
    ours, theirs = last_state(first), last_state(second)
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        tolerance = 1e-7 + moments * tensor.abs().max().item() if "exp_avg" in name else weights
        assert (theirs[name] - tensor).abs().max() <= tolerance, name


def config_file(config, folder):
    file = folder / "config.yaml"
    file.write_text(json.dumps(flatten(config)))
    return ["--config", str(file)]


def submit(environment, *command):
    """Gives what `ray job submit -- python COMMAND` printed."""
    files = json.dumps({"working_dir": str(ROOT), "excludes": [".venv", ".git"]})
    submission = ["ray", "job", "submit", "--runtime-env-json", files, "--", "python", *command]
    job = subprocess.run(submission, env=environment, capture_output=True, text=True)
    assert job.returncode == 0 and "succeeded" in job.stdout, job.stdout + job.stderr
    return job.stdout
