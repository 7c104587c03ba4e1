"""How Ray Train's workers find each other.

Torch's own meeting point listens on every interface and asks for no password. Workers that share a
machine need none: they meet in a file.
"""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)


def _join(backend: str, name: str, timeout: int) -> None:
    context = ray.train.get_context()
    _set_torch_distributed_env_vars()
    file = Path(tempfile.gettempdir(), name).as_uri()
    _setup_torch_process_group(
        backend, context.get_world_rank(), context.get_world_size(), file, timeout
    )


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len({*worker_group.execute(lambda: ray.get_runtime_context().get_node_id())}) > 1:
            super().on_start(worker_group, backend_config)
        else:
            name = f"stylefnm-{uuid.uuid4().hex}"
            worker_group.execute(_join, backend_config.backend, name, backend_config.timeout_s)


class Rendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend
