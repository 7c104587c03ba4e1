import os
import shlex
import subprocess

import pytest

from stylefnm_core.training.run_folder import RunFolder
from tests.runs import TRAIN, assert_identical, config_file, run_loop
from tests.servers import with_own_disk


@pytest.mark.slow
def test_a_full_disk_stops_the_run_with_its_last_checkpoint_whole(tiny_config, tmp_path):
    """The disk has room for one checkpoint and a half."""
    config = tiny_config({"checkpoint_every": 2})
    run_loop(config, tmp_path / "whole")
    size = sum(file.stat().st_size for file in tmp_path.glob("whole/checkpoints/*6/*"))
    (disk := tmp_path / "disk").mkdir()
    train = shlex.join([*TRAIN, *config_file(config, tmp_path), "--out", "disk/run"])
    job = subprocess.run(
        [*with_own_disk(disk, size * 3 // 2), "sh", "-c", f"{train}; echo $?; cp -r disk/run kept"],
        cwd=tmp_path,
        env=os.environ | {"STYLEFNM_PATIENCE": "1"},
        capture_output=True,
        text=True,
    )
    assert job.stdout == "1\n" and "Traceback" not in job.stderr, job.stderr
    assert "Trying again for 1 s" in job.stderr and "error: The disk has no room" in job.stderr
    assert RunFolder(str(tmp_path / "kept")).last_whole()[0] == 2
    assert not list(tmp_path.rglob("*.unfinished"))
    run_loop(config, tmp_path / "kept")
    assert_identical(tmp_path / "whole", tmp_path / "kept")
