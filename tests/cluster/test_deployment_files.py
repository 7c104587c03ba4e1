"""The files that describe clusters, checked without starting one."""

import importlib.metadata
import json
import re
import subprocess
from pathlib import Path

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.validate import validate_parameters
from docker.utils.build import PatternMatcher
from dockerfile_parse import DockerfileParser

from cluster.placement import GROWTH

ROOT = Path(__file__).resolve().parents[2]


def text(name):
    return (ROOT / name).read_text()


LAUNCHER = yaml.safe_load(text("ray_cluster.yaml"))
HEAD, WORKER = (LAUNCHER["available_node_types"][name] for name in ("head", "gpu"))
*ACCOUNTS, RAYJOB = yaml.safe_load_all(text("cluster/rayjob.yaml"))
CLUSTER = RAYJOB["spec"]["rayClusterSpec"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]


@pytest.fixture
def dockerfile():
    with (ROOT / "cluster/Dockerfile").open("rb") as file:
        yield DockerfileParser(fileobj=file)


def enters_the_image(name):
    lines = text(".dockerignore").splitlines()
    return not PatternMatcher([line for line in lines if not line.startswith("#")]).matches(name)


def test_the_launcher_file_fits_rays_schema():
    schema = importlib.metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(LAUNCHER, json.loads(schema.read_text()))


@pytest.mark.parametrize("node", [HEAD, WORKER], ids=["head", "worker"])
def test_a_node_is_a_valid_request_to_ec2(node):
    """Ray's schema lets anything into `node_config`."""
    ec2 = botocore.session.get_session().get_service_model("ec2")
    shape = ec2.operation_model("RunInstances").input_shape
    validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)
    assert node["node_config"]["InstanceType"] in shape.members["InstanceType"].enum


def test_the_account_has_what_the_launcher_names():
    template = text("cluster/aws_account.yaml")
    made = yaml.load(template, yaml.BaseLoader)["Resources"]
    for node, profile in ((HEAD, "HeadProfile"), (WORKER, "WorkerProfile")):
        name = made[profile]["Properties"]["InstanceProfileName"]
        assert node["node_config"]["IamInstanceProfile"] == {"Name": name}
    group = LAUNCHER["provider"]["security_group"]
    assert group == {"GroupName": made["Nodes"]["Properties"]["GroupName"]}
    assert set(re.findall(r"ray-cluster-name: (\w+)", template)) == {LAUNCHER["cluster_name"]}


@pytest.mark.parametrize("group", GROUPS, ids=["head", "worker"])
def test_a_pod_fits_the_schema_of_kubernetes(group):
    """No package carries KubeRay's own schema, which covers the rest of the RayJob."""
    pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
    name = pod["spec"]["serviceAccountName"]
    (account,) = (account for account in ACCOUNTS if account["metadata"]["name"] == name)
    for resource in (pod, account):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def test_jobs_need_a_token(dockerfile):
    assert LAUNCHER["auth_mode"] == "token"
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert dockerfile.envs["RAY_AUTH_MODE"] == "token"


def test_no_dashboard_faces_the_world():
    hosts = re.findall(r"host[= ](\S+)", " ".join(LAUNCHER["head_start_ray_commands"]))
    assert hosts == ["127.0.0.1", "127.0.0.1"]  # MLflow's and Ray's
    assert CLUSTER["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_the_launcher_keeps_work_off_the_head_and_scales_spot_gpus():
    assert HEAD["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in HEAD["node_config"]
    assert WORKER["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert WORKER["resources"]["CPU"] > WORKER["resources"]["GPU"] > 0
    assert WORKER["min_workers"] < WORKER["max_workers"] <= LAUNCHER["max_workers"]


def test_the_rayjob_keeps_work_off_the_head_and_scales_spot_gpus():
    head, worker = GROUPS
    selectors = [list(group["template"]["spec"]["nodeSelector"].values()) for group in GROUPS]
    assert selectors == [["ON_DEMAND"], ["SPOT"]]
    assert head["rayStartParams"]["num-cpus"] == "0"
    assert worker["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert CLUSTER["enableInTreeAutoscaling"]
    assert worker["minReplicas"] < worker["maxReplicas"]


def test_every_node_runs_one_image():
    images = {group["template"]["spec"]["containers"][0]["image"] for group in GROUPS}
    assert images == {LAUNCHER["docker"]["image"]}


def test_versions_are_the_projects(dockerfile):
    ray = re.search(r"^ray\[.*\]==(\S+)", text("requirements.txt"), re.MULTILINE)[1]
    assert CLUSTER["rayVersion"] == ray
    python = text(".python-version").strip()
    assert dockerfile.baseimage.startswith(f"python:{python}-")
    assert f"/python{python}/" in dockerfile.envs["CUDA_HOME"]


def test_nvcc_is_that_of_torchs_cuda(dockerfile):
    pin = r"cuda-toolkit\[.*?\]==([\d.]+)"
    torchs = re.findall(pin, " ".join(importlib.metadata.requires("torch")))
    if not torchs:
        pytest.skip("this build of torch has no CUDA")
    assert re.findall(pin, dockerfile.content) == torchs


def test_jobs_are_told_how_far_the_cluster_may_grow():
    gpus = WORKER["max_workers"] * WORKER["resources"]["GPU"]
    assert f"--env {GROWTH}={gpus}" in LAUNCHER["docker"]["head_run_options"]
    told = {"name": GROWTH, "value": str(GROUPS[1]["maxReplicas"])}
    assert told in GROUPS[0]["template"]["spec"]["containers"][0]["env"]


def test_a_stopped_job_has_time_for_a_checkpoint(dockerfile):
    assert int(dockerfile.envs["RAY_JOB_STOP_WAIT_TIME_S"]) >= 120


def test_all_that_is_copied_enters_the_image(dockerfile):
    copies = [step["value"] for step in dockerfile.structure if step["instruction"] == "COPY"]
    sources = [source for copy in copies for source in copy.split()[:-1]]
    assert [source for source in sources if not (ROOT / source).exists()] == []
    tracked = subprocess.check_output(["git", "ls-files", *sources], cwd=ROOT, text=True)
    left_out = {name for name in tracked.splitlines() if not enters_the_image(name)}
    assert left_out <= {"cluster/Dockerfile", "cluster/rayjob.yaml", "cluster/aws_account.yaml"}


def test_the_rayjob_runs_files_of_the_image():
    for name in RAYJOB["spec"]["entrypoint"].split()[1:3]:
        assert (ROOT / name).is_file()
        assert enters_the_image(name)


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        ".git/config",
        "cluster/key.pem",
        "data/cfp/manifest.json",
        "jobs/runs/first/samples/100.png",
        "mlflow.db",
        "stylefnm_core/faces/photo.jpg",
        "tune_spaces/mlflow.db",
    ],
)
def test_faces_runs_and_credentials_stay_out_of_the_image(name):
    assert not enters_the_image(name)


@pytest.mark.parametrize("name", ["ray_cluster.yaml", "cluster/rayjob.yaml", "cluster/Dockerfile"])
def test_a_file_says_that_it_is_not_launched_and_holds_no_secret(name):
    assert "NOT LAUNCHED" in text(name).splitlines()[0]
    assert not re.search("ACCESS_KEY|aws_credentials|RAY_AUTH_TOKEN", text(name))
