"""Whether a run's workers can ever be placed, and what each one takes."""

import os

import torch

from stylefnm_core.config import Config
from stylefnm_core.errors import UserError
from stylefnm_core.training.hardware import use_gpu

Resources = dict[str, float]


def this_machine() -> Resources:
    return {"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}


def whole_cluster() -> Resources:
    """What the connected cluster has, or may grow to if it scales itself."""
    import ray
    from ray._private.state import state  # as Ray Train does; there is no public call

    now, limits = ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}
    return {name: max(now.get(name, 0), limits.get(name, 0)) for name in ("CPU", "GPU")}


def worker_needs(config: Config, available: Resources) -> Resources:
    gpu = use_gpu(config, available=available["GPU"] > 0)
    needs: Resources = {"CPU": 1, "GPU": 1} if gpu else {"CPU": 1}
    for name in needs:
        if config.workers > available[name]:
            raise UserError(
                f"--workers {config.workers} needs a {name} each, and there are at most "
                f"{available[name]:g}. Lower --workers, or set RAY_ADDRESS to a larger cluster."
            )
    return needs
