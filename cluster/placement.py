"""Whether a run's workers can ever be placed, and what each one takes."""

import os
from collections.abc import Sequence

import torch

from cluster.connection import cluster_address
from stylefnm_core.config import Config
from stylefnm_core.errors import UserError
from stylefnm_core.training.hardware import use_gpu

Resources = dict[str, float]

GROWTH = "STYLEFNM_MAX_GPUS"
BYTES_A_DRIVER = 3 << 30  # with its Ray Train controller, and room to spare


def this_machine() -> Resources:
    return {"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}


def whole_cluster() -> Resources:
    """What the connected cluster has, or may grow to if it scales itself."""
    import ray

    now = ray.cluster_resources()
    return {name: max(now.get(name, 0), most_gpus()) for name in ("CPU", "GPU")}


def most_gpus() -> int:
    """Ray's autoscalers tell no job their limits, so the cluster's own files state this one."""
    text = os.environ.get(GROWTH) or "0"
    if not text.isdecimal():
        raise UserError(f"{GROWTH} is '{text}'. Give the most GPUs that the cluster may have.")
    return int(text) if cluster_address() else 0


def runs_at_once(runs: Sequence[tuple[Config, Resources]]) -> int:
    """As many of the largest as the cluster has room for, and this node has memory to drive."""
    import psutil

    cluster = whole_cluster()
    room = min(cluster[name] / config.workers for config, needs in runs for name in needs)
    return max(1, int(min(room, psutil.virtual_memory().total / BYTES_A_DRIVER)))


def worker_needs(config: Config, available: Resources) -> Resources:
    gpu = use_gpu(config, available=available["GPU"] > 0)
    needs: Resources = {"CPU": 1, "GPU": 1} if gpu else {"CPU": 1}
    for name in needs:
        if config.workers > available[name]:
            raise UserError(
                f"--workers {config.workers} needs a {name} each, and there are at most "
                f"{available[name]:g}. Lower --workers, or set RAY_ADDRESS to a larger cluster. "
                f"On one that scales itself, set {GROWTH}."
            )
    return needs
