"""With no cluster configured: a private Ray."""

import ipaddress
import subprocess
import sys
import time

import psutil
import pytest

from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.prepare import PrepareOptions, prepare
from tests.runs import ROOT, TRAIN, config_file

pytestmark = pytest.mark.slow


def listening(pid):
    addresses = set()
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        try:
            connections = process.net_connections("tcp")
            addresses |= {(c.laddr.ip, process.name()) for c in connections if c.status == "LISTEN"}
        except psutil.Error:
            continue
    return addresses


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_prepare_and_train_on_s3_listen_on_loopback_alone(s3, tiny_config, tmp_path):
    data, out = "s3://faces/heads", "s3://faces/run"
    flags = f"heads 12 --photos 2 --shard-rows 6 --out {data}"
    subprocess.run([sys.executable, ROOT / "jobs/prepare.py", *flags.split()], check=True)
    prepare("heads", "12", str(tmp_path / "local"), PrepareOptions(photos=2, shard_rows=6))
    shards = Manifest.open(str(tmp_path / "local")).shards
    assert len(shards) >= 8  # enough for Ray Data
    assert s3.get_object(Bucket="faces", Key=f"heads/{shards[-1].name}")["Body"].read() == (
        (tmp_path / "local" / shards[-1].name).read_bytes()
    )

    changes = {"backend": "ray", "workers": 2, "wild": data, "normal": data, "checkpoint_every": 2}
    command = [*TRAIN, *config_file(tiny_config(changes), tmp_path), "--out", out]
    addresses = set()
    with subprocess.Popen(command, cwd=tmp_path) as job:
        while job.poll() is None:
            addresses |= listening(job.pid)
            time.sleep(1)
    assert job.returncode == 0
    assert addresses and not [found for found in addresses if not is_loopback(found[0])]
    keys = {item["Key"] for item in s3.list_objects_v2(Bucket="faces", Prefix="run/")["Contents"]}
    assert {"run/model/bundle.json", "run/checkpoints/00000006/checkpoint.json"} <= keys
    assert "run/checkpoints/00000002/checkpoint.json" not in keys
