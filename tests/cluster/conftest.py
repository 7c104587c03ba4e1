import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from cluster.connection import loopback_environment


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, environment, port):
    """A server in a process group of its own, from when it listens on `port`."""
    server = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        for _ in range(600):
            assert server.poll() is None, f"{command} ended"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


@pytest.fixture(scope="module")
def ray_head():
    """The environment for clients of a real `ray start --head` on loopback, with two CPUs."""
    port, dashboard = free_port(), free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | loopback_environment(Path(home)) | {"PATH": path}
        command = (
            f"ray start --head --block --num-cpus 2 --num-gpus 0 --temp-dir {home}/t --port {port} "
            f"--dashboard-port {dashboard} --dashboard-agent-listen-port {free_port()}"
        )
        with serving(command.split(), environment, dashboard):
            yield environment | {
                "RAY_ADDRESS": f"127.0.0.1:{port}",
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            }


@pytest.fixture
def s3():
    """AWS settings for an S3 server on loopback that has the bucket `faces`."""
    import boto3

    port = free_port()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, os.environ, port), pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="faces")
        yield client
