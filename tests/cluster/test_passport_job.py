import subprocess
import sys

import pytest

from tests.runs import ROOT


@pytest.mark.slow
def test_a_set_is_built_on_s3_and_found_finished(s3, heads):
    command = [sys.executable, "-m", "jobs.passport", "select", heads, "--out", "s3://faces/set"]
    command += ["--count", "8", "--balance", "none", "--judge", "none"]
    first, second = (subprocess.check_output(command, cwd=ROOT, text=True) for _ in range(2))
    assert first == second and first.startswith("8 of")
    keys = {entry["Key"] for entry in s3.list_objects_v2(Bucket="faces")["Contents"]}
    assert {"set/manifest.json", "set/shards/000000.parquet", "set/contact-sheet.png"} <= keys
