"""Starting and stopping the server, on this machine or on the cluster in RAY_ADDRESS."""

import contextlib
import logging
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cluster.connection import cluster_address, connected
from stylefnm_core.errors import UserError
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import MAX_BYTES

if TYPE_CHECKING:
    from stylefnm_core.inference.model import Model

MOST_THREADS = 8  # of one replica; more cores are better spent on more replicas
QUIET = {"enable_access_log": False, "log_level": "ERROR"}
# Serve's proxy and replicas inherit its controller's environment.
ENVIRONMENT = {
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # it warns of its own use of an old Ray call
    # Or an upload over 100 kB would pass through Ray's object store, which spills to the disk.
    "RAY_max_direct_call_object_size": str(2 * MAX_BYTES),
    "RAY_task_rpc_inlined_bytes_limit": str(2 * MAX_BYTES),
}


@dataclass(frozen=True)
class ServeOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    queue: int = 64  # uploads waiting or in work
    replicas: int = 1
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, most in (("port", 65535), ("queue", 10_000), ("replicas", 1000)):
            if not 1 <= (value := getattr(self, name)) <= most:
                raise UserError(f"--{name} cannot be {value}. Give a number from 1 to {most}.")


@contextlib.contextmanager
def server(model: "Model", options: ServeOptions) -> Iterator[str]:
    """Gives the server's address once it answers."""
    from stylefnm_core.inference.runtimes import runtime_on

    detector = Detector.load(model.folder)
    if cluster_address():
        runtime_on("cpu", model, threads=1)  # so that a fault is reported before Ray starts
    else:
        _check_address(options.host, options.port)
        runtime_on(options.device, model, threads=1)
    with connected():
        from ray import serve

        from cluster.replicas import application

        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        # Its host and port are the whole cluster's, so ours would be ignored.
        if serve.status().proxies or serve.status().applications:
            raise UserError(
                "The cluster in RAY_ADDRESS already runs Ray Serve. Stop that with "
                "`serve shutdown`, or unset RAY_ADDRESS to use this machine."
            )
        app = application(
            model,
            detector,
            device=options.device,
            replicas=options.replicas,
            threads=_threads(options),
            places=options.queue,
        )
        try:
            address = {"host": options.host, "port": options.port}
            controller = {"runtime_env": {"env_vars": ENVIRONMENT}}
            serve.start("HeadOnly", address, logging_config=QUIET, controller_options=controller)
            serve.run(app, name="stylefnm", logging_config=QUIET)
            host = f"[{options.host}]" if ":" in options.host else options.host
            yield f"http://{host}:{options.port}"
        finally:
            serve.shutdown()


def _check_address(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host."
        ) from error


def _threads(options: ServeOptions) -> int:
    """A replica's share of the cores. Ray would wait for ever for replicas that do not fit."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def room(threads: int) -> float:
        fit = [(node.get("CPU", 0) // threads, node.get("GPU", 0)) for node in nodes]
        return sum(cpus if options.device == "cpu" else min(cpus, gpus) for cpus, gpus in fit)

    for threads in range(MOST_THREADS, 0, -1):
        if room(threads) >= options.replicas:
            return threads
    raise UserError(
        f"--replicas is {options.replicas}, but Ray has room for {room(1):.0f} on the device "
        f"{options.device}. Ask for fewer, or add nodes."
    )
