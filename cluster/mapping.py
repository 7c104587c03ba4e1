"""The core's `Mapper`, on Ray Data."""

import contextlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from cluster.connection import connected, quiet_ray_data
from stylefnm_core.errors import UserError
from stylefnm_core.mapping import in_process

FEWEST_ITEMS = 8  # fewer are done before Ray would have started
# Without max_calls, Ray starts a new process for each task that has a GPU.
GPU_TASK: dict[str, Any] = {"num_cpus": 1, "num_gpus": 1, "max_calls": 0}


def on_ray[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], **needs: Any
) -> Iterator[Result]:
    """Needs a connection. `needs` are those of each task, in the words of `Dataset.map`."""
    import ray

    def apply(row: dict[str, Any]) -> dict[str, bytes]:
        try:
            return {"outcome": pickle.dumps(work(pickle.loads(row["item"])))}
        except UserError as error:  # carried as a value, or Ray would wrap it in a traceback
            return {"outcome": pickle.dumps(error)}

    if not items:
        return
    quiet_ray_data()
    rows = [{"item": pickle.dumps(item)} for item in items]
    outcomes = ray.data.from_items(rows, override_num_blocks=len(rows)).map(apply, **needs)
    for row in outcomes.iter_rows():
        outcome = pickle.loads(row["outcome"])
        if isinstance(outcome, UserError):
            raise outcome
        yield outcome


class LazyRay(contextlib.ExitStack):
    """A mapper that connects to Ray once there is enough work to pay for it, or when told to."""

    is_connected = False

    def connect(self) -> None:
        if not self.is_connected:
            self.enter_context(connected())
            self.is_connected = True

    def __call__[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterable[Result]:
        if len(items) >= FEWEST_ITEMS:
            self.connect()
        return on_ray(work, items, **self.needs()) if self.is_connected else in_process(work, items)

    def needs(self) -> dict[str, Any]:
        return {}


class LazyRayOnGpus(LazyRay):
    """Gives each task a GPU, if the cluster has any."""

    def needs(self) -> dict[str, Any]:
        from cluster.placement import whole_cluster

        return GPU_TASK if whole_cluster()["GPU"] else {}
