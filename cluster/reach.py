"""Whether every node can reach a run's files, found out before the run starts."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from cluster.placement import most_gpus
from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.outages import no_waiting

NETWORKED = ("nfs", "lustre", "ceph", "cifs", "smb", "gpfs", "beegfs", "wekafs", "fuse")
REMEDY = "Use s3://, or a file system that all nodes mount at the same path."


def _sees(address: str) -> bool:
    with no_waiting():
        try:
            return storage.is_file(address) or storage.is_folder(address)
        except UserError:
            return False


@contextlib.contextmanager
def _landmark(address: str) -> Iterator[str]:
    """Something that a node sees only if it shares this place. A folder's name is no proof."""
    if storage.is_remote(address):
        yield address if storage.is_folder(address) else "/".join(address.split("/")[:3])
    elif os.access(nearest := _nearest(address), os.W_OK):
        with tempfile.TemporaryDirectory(prefix=".probe-", dir=nearest) as probe:
            yield probe
    else:
        yield str(nearest)


def _nearest(address: str) -> Path:
    return next(path for path in (Path(address), *Path(address).parents) if path.is_dir()).resolve()


def _is_networked(address: str) -> bool:
    import psutil

    path = _nearest(address)
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype.startswith(NETWORKED)


def check_reach(addresses: Iterable[str]) -> None:
    """Needs a connection. Even one worker may be placed on any node."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    for address in dict.fromkeys(map(storage.absolute, addresses)):
        remote = storage.is_remote(address)
        if not remote and most_gpus() and not _is_networked(address):
            raise UserError(f"{address} is on this node's own disk, and nodes will join. {REMEDY}")
        with _landmark(address) if others else contextlib.nullcontext("") as landmark:
            answers = [
                ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]})(
                    _sees
                ).remote(landmark)
                for node in others
            ]
            for node, answer in zip(others, answers, strict=True):
                with contextlib.suppress(ray.exceptions.RayError):  # the node has just gone
                    if not ray.get(answer, timeout=60):
                        remedy = "Give every node the AWS settings." if remote else REMEDY
                        raise UserError(
                            f"The node {node['NodeManagerHostname']} cannot see {address}. {remedy}"
                        )
