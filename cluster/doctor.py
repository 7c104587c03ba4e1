"""Checks of each part that a job needs. Each says what it found, or raises what to do."""

import importlib.metadata
import os
import platform
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from cluster.connection import cluster_address, connected
from cluster.placement import whole_cluster
from cluster.reach import check_reach
from cluster.registration import code_version
from cluster.tracking import Tracker, mlflow_client
from stylefnm_core import assets, storage
from stylefnm_core.errors import UserError
from stylefnm_core.outages import no_waiting


def _packages() -> str:
    try:
        names = ("torch", "ray", "deepspeed", "mlflow")
        versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    except importlib.metadata.PackageNotFoundError as error:
        raise UserError(f"{error.name} is not installed. Run `pip install .` again.") from None
    return f"StyleFNM {code_version()}, Python {platform.python_version()}, {versions}"


def _gpu() -> str:
    import torch

    if count := torch.cuda.device_count():
        return f"{count} x {torch.cuda.get_device_name()}"
    if Path("/dev/nvidia0").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        raise UserError(
            f"NVIDIA's driver is here, but torch (CUDA {torch.version.cuda}) sees no GPU. Install "
            "a driver for that CUDA, or a build of torch for this driver."
        )
    return "none here, so work on this machine runs on its CPU"


def _kernels() -> str:
    import torch

    from stylefnm_core.ops import kernel_status, require_kernels

    if not torch.cuda.is_available():
        return "a CPU needs none"
    require_kernels(True)
    return kernel_status("cuda")


def _network(name: str) -> str:
    return str(assets.locate(name))


def _tracking(home: str) -> str:
    tracker = Tracker(home)
    file = tracker.uri.removeprefix("sqlite:///").partition("?")[0]
    if tracker.uri.startswith("sqlite:///") and not Path(file).exists():
        return f"the first run will create {file}; MLFLOW_TRACKING_URI names a server instead"
    with tracker.refusing():
        client = mlflow_client(tracker.uri)
        client.search_experiments(max_results=1)
        client.search_registered_models(max_results=1)
    return f"{tracker.address} answers, and has a registry"


def _storage(address: str) -> str:
    address = storage.absolute(address)
    if not storage.is_remote(address):  # so as to leave no new folder behind
        address = str(next(p for p in (Path(address), *Path(address).parents) if p.is_dir()))
    probe = storage.join(address, f".probe-{uuid.uuid4().hex}")
    try:
        with no_waiting():
            storage.folders(address)
            storage.write(probe, b"")
            storage.read(probe)
            storage.remove_file(probe)
    except OSError as error:
        remedy = (
            "the AWS settings and the bucket's policy" if "://" in address else "its permissions"
        )
        raise UserError(f"{address} cannot be used: {error}. Check {remedy}.") from None
    return f"{address} can be listed, written, read and deleted from"


def _ray(addresses: Sequence[str]) -> str:
    if not cluster_address():
        return "RAY_ADDRESS is not set, so each job starts a private Ray on this machine"
    with connected():
        import ray

        if os.environ.get("RAY_AUTH_MODE", "token").lower() != "token":
            raise UserError(
                "Anyone who reaches this cluster can run code on it. Start it with "
                "RAY_AUTH_MODE=token, after `ray get-auth-token --generate`."
            )
        check_reach(addresses)
        nodes, room = sum(node["Alive"] for node in ray.nodes()), whole_cluster()
    return f"{nodes} nodes; room for {room['CPU']:g} CPU or {room['GPU']:g} GPU workers"


def checks(addresses: Sequence[str], home: str) -> Iterator[tuple[str, Callable[[], str]]]:
    yield from (("packages", _packages), ("GPU", _gpu), ("kernels", _kernels))
    yield from (("detector", partial(_network, "yunet")), ("sface", partial(_network, "sface")))
    yield "MLflow", partial(_tracking, home)
    for address in addresses or [home]:
        yield "storage", partial(_storage, address)
    yield "Ray", partial(_ray, addresses)
