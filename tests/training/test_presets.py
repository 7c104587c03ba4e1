"""Each preset at its own sizes, with the kind of expert and data that it is for."""

import json
import math
import subprocess

import PIL.Image
import pytest
import torch

from stylefnm_core.config import override, preset
from stylefnm_core.data.prepare import PrepareOptions, prepare
from tests.experts.test_vggface2 import layouts  # noqa: F401
from tests.runs import TRAIN, run_loop

pytestmark = pytest.mark.slow


def test_paper_takes_a_step_with_both_penalties(layouts, tmp_path):  # noqa: F811
    weights, heads = tmp_path / "resnet50_ft_dims_2048.pth", str(tmp_path / "heads")
    torch.save(layouts[1], weights)
    prepare("heads", "3", heads, PrepareOptions(photos=1, test_people=0))
    changes = {"wild": heads, "normal": heads, "experts": str(weights), "steps": 1}
    config = override(preset("paper"), changes | {"batch.wild": 1, "batch.normal": 1})
    (report,) = run_loop(config, tmp_path / "run")
    assert report.scalars["skipped_updates"] == 0
    for term in ("identity", "pixel", "symmetry", "penalty", "path_penalty"):
        assert 0 < report.scalars[f"loss/{term}"] < math.inf, term


def test_small_learns_real_faces(shared, tmp_path):
    london = str(tmp_path / "london")
    prepare("london", str(shared / "faces/london"), london)
    changes = {"wild": london, "normal": london, "steps": 90, "loss.warmup": 50, "log_every": 10}
    reports = run_loop(override(preset("small"), changes), tmp_path / "run")
    first, joint, last = (reports[index].scalars for index in (0, 5, -1))
    assert last["loss/pixel"] < 0.7 * first["loss/pixel"]
    assert last["loss/identity"] < 0.95 * joint["loss/identity"]


def test_the_demo_helps_a_judge_on_profiles(tmp_path):
    job = subprocess.run(TRAIN, cwd=tmp_path, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    result = json.loads((tmp_path / "runs/demo/rank1-by-yaw.json").read_text())
    assert result["people"] >= 100
    assert result["rank1"]["normalized"]["90"] > result["rank1"]["raw"]["90"]
    picture = tmp_path / "runs/demo/before-after.png"
    assert str(picture) in job.stdout and PIL.Image.open(picture).width > 1000
