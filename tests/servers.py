"""Real servers on loopback, for tests."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

from cluster.connection import loopback_environment

SECRET = "s3cr3t-of-the-store"
# Each of pytest-xdist's processes has a range of its own.
_ports = itertools.count(21000 + 400 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def free_port():
    """Below the ports that the system and Ray hand out, so that none takes it meanwhile."""
    for port in _ports:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def kill_tree(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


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
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(5)
        kill_tree(server.pid)
        server.wait()


class Gate:
    """A port in front of a server's. It counts what the server sends, and can be shut."""

    def __init__(self, target):
        self.target, self.port, self.received = target, free_port(), 0
        self.url = f"http://127.0.0.1:{self.port}"
        self.open()

    def open(self):
        self.sockets = [listener := socket.create_server(("127.0.0.1", self.port))]
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self):
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    @contextlib.contextmanager
    def shut(self):
        self.close()
        try:
            yield
        finally:
            self.open()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                self.sockets += pair
                for ends in ((*pair, False), (*pair[::-1], True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, counted):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.received += counted * len(data)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


@contextlib.contextmanager
def seaweedfs():
    """Gives the gate of a store that wants a password and has the bucket `store`."""
    import boto3

    if not shutil.which("weed"):
        assert not os.environ.get("CI"), "weed is not on PATH"
        pytest.skip("needs SeaweedFS's weed on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        keys = [{"accessKey": "tester", "secretKey": SECRET}]
        user = {"name": "tester", "credentials": keys, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        command = (
            f"weed -logtostderr=false -logdir={folder} -stderrthreshold=FATAL server -ip=127.0.0.1 "
            f"-dir={folder} -s3 -s3.config={folder}/s3.json -s3.port.iceberg=0 -volume.max=100 "
            "-master.telemetry=false -master.volumeSizeLimitMB=1000 -master.electionTimeout=1s "
            f"-filer.localSocket={folder}/filer -s3.localSocket={folder}/s3"
        ).split() + [f"-{name}={port}" for name, port in ports.items()]
        with serving(command, os.environ, ports["s3.port"]):
            gate = Gate(ports["s3.port"])
            gate.settings = {
                "AWS_ENDPOINT_URL": gate.url,
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_DEFAULT_REGION": "us-east-1",
            }
            session = boto3.Session("tester", SECRET, region_name="us-east-1")
            gate.client = session.client("s3", endpoint_url=gate.url)
            gate.client.create_bucket(Bucket="store")
            yield gate
            gate.close()


@contextlib.contextmanager
def mlflow_server(folder):
    """Gives its gate."""
    port = free_port()
    command = (
        f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri "
        f"sqlite:///{folder}/server.db --artifacts-destination {folder}/artifacts"
    )
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving([sys.executable, *command.split()], quiet, port):
        yield (gate := Gate(port))
        gate.close()


@contextlib.contextmanager
def ray_start(cpus, **settings):
    """Gives the environment for clients of a real `ray start --head`."""
    port, dashboard = free_port(), free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | loopback_environment(Path(home)) | {"PATH": path} | settings
        command = (
            f"ray start --head --block --num-cpus {cpus} --num-gpus 0 --temp-dir {home}/t --port "
            f"{port} --dashboard-port {dashboard} --dashboard-agent-listen-port {free_port()} "
            f"--min-worker-port 0 --max-worker-port 0 --ray-client-server-port {free_port()} "
            "--object-store-memory 1000000000"
        )
        with serving(command.split(), environment, dashboard):
            yield environment | {
                "RAY_ADDRESS": f"127.0.0.1:{port}",
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            }


def with_own_disk(folder, size="1m"):
    """What goes before a command for which `folder` is another, empty file system."""
    prefix = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} x "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*prefix, folder, "true"]).returncode:
        pytest.skip("needs unshare, and the right to make a mount namespace")
    return [*prefix, str(folder)]


# `ray start --address` refuses to join a cluster on loopback.
NODE = """
import os, signal
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(
    gcs_address=os.environ["RAY_ADDRESS"], node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0,
    object_store_memory=10**9, min_worker_port=0, max_worker_port=0, node_manager_port=0,
    dashboard_agent_listen_port=0, include_log_monitor=False,
), head=False)
print("joined", flush=True)
signal.pause()
"""


class SecondNode:
    """It has one CPU and no assets, and does not see the files in `private`."""

    def __init__(self, environment, private):
        self.environment = {k: v for k, v in environment.items() if k != "STYLEFNM_ASSETS"}
        self.command = [*with_own_disk(private), sys.executable, "-c", NODE]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.environment, stdout=subprocess.PIPE)
        assert b"joined\n" in self.process.stdout

    def kill(self):
        kill_tree(self.process.pid)
        self.process.wait()
