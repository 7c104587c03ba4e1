import os
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from stylefnm_core import storage
from tests.servers import (
    Gate,
    SecondNode,
    free_port,
    mlflow_server,
    ray_start,
    seaweedfs,
    serving,
)


@pytest.fixture(scope="module")
def ray_head():
    with ray_start(cpus=2) as environment:
        yield environment


@pytest.fixture(scope="session")
def seaweed():
    with seaweedfs() as gate:
        yield gate


@pytest.fixture(scope="module")
def store(seaweed):
    """SeaweedFS, as this process's S3."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in seaweed.settings.items():
            patch.setenv(name, value)
        yield seaweed


@pytest.fixture(scope="session")
def tracking_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with mlflow_server(folder) as gate:
        gate.folder = folder
        yield gate


@dataclass
class Cluster:
    environment: dict  # of the head and its clients
    node: SecondNode
    private: Path  # a folder that only the head sees
    store: Gate
    tracking: Gate
    heads: str  # a prepared set in the store

    def workers(self):
        below = psutil.Process().children(recursive=True)
        titles = ((p, p.as_dict(["cmdline"])["cmdline"]) for p in below if p.is_running())
        return [process for process, title in titles if "RayTrainWorker" in "".join(title or ())]


@pytest.fixture(scope="module")
def cluster(store, tracking_server, heads, tmp_path_factory):
    """Two nodes of one CPU each, a real store and a real tracking server."""
    private = tmp_path_factory.mktemp("private")
    storage.copy_folder(heads, "s3://store/heads")
    settings = {
        "MLFLOW_TRACKING_URI": tracking_server.url.replace("//", "//me:pa55word@"),
        "RAY_health_check_period_ms": "1000",  # so that a dead node is missed sooner
    }
    with ray_start(cpus=1, **settings) as environment:
        node = SecondNode(environment, private)
        yield Cluster(environment, node, private, store, tracking_server, "s3://store/heads")
        node.kill()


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
