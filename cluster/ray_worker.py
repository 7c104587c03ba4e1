"""The core's loop, in one Ray Train worker."""

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist

from cluster.mailbox import Mailbox
from cluster.shelves import WORKERS_A_SHELF, new_shelf
from cluster.streaming import STEPS_A_BLOCK, stream
from cluster.work import Work
from stylefnm_core import errors
from stylefnm_core.data.batches import Feed
from stylefnm_core.training.hardware import tune_process
from stylefnm_core.training.loop import Hooks, train

BEGUN, SAVED = "begun", "saved"


@dataclass(frozen=True)
class Assignment:
    work: Work
    mailbox: Mailbox  # the driver alone talks to the terminal and to MLflow
    runs: int  # how many train on these nodes at once


def _stopping(mailbox: Mailbox, group: Any) -> Callable[[], bool]:
    """The first worker's answer, for all."""
    is_asked = mailbox.stop_watcher()
    if dist.get_world_size() == 1:
        return is_asked

    def agreed() -> bool:
        answer = torch.tensor(int(dist.get_rank() == 0 and is_asked()))
        dist.broadcast(answer, 0, group)
        return bool(answer)

    return agreed


def _shelves(feed: Feed, group: Any) -> list[Any]:
    """They stand beside the workers, and end with them. One worker needs none."""
    if dist.get_world_size() == 1:
        return []
    keeps_one = dist.get_rank() % WORKERS_A_SHELF == 0
    own = new_shelf(feed, 4 * STEPS_A_BLOCK) if keeps_one else None
    shelves: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shelves, own, group)
    return shelves[::WORKERS_A_SHELF]


def work_on(settings: dict[str, ray.ObjectRef]) -> None:
    assignment: Assignment = ray.get(settings["assignment"])
    work, mailbox = assignment.work, assignment.mailbox
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank = context.get_world_rank()
    os.environ["DS_ACCELERATOR"] = device.type  # read when DeepSpeed is imported
    from cluster.deepspeed_engine import DeepSpeedEngine

    if device.type == "cpu":  # Ray would leave each worker one thread
        here = ray.get_runtime_context().get_node_id()
        cpus = next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
        torch.set_num_threads(
            max(1, int(cpus) // context.get_local_world_size() // assignment.runs)
        )
    errors.listeners.append(lambda text: mailbox.post(Warning(text)))
    try:
        with warnings.catch_warnings(record=True) as raised:
            tune_process(work.plan.config, device)
        for warning in raised:  # such as a failed kernel build
            errors.warn(str(warning.message))
        hosts = dist.new_group(backend="gloo")  # so that talking never waits for a GPU
        shelves = _shelves(work.feed, hosts)
        stopping = _stopping(mailbox, hosts)
        hooks = Hooks(work.validate, mailbox.post, lambda _: mailbox.post(SAVED), stopping)
        if rank == 0:
            mailbox.post(BEGUN)
        train(
            work.plan,
            functools.partial(stream, work.feed, rank, shelves=shelves),
            hooks,
            device,
            rank=rank,
            engine=functools.partial(DeepSpeedEngine, work.plan.config),
        )
    except errors.UserError as error:  # raised here, it would be retried to the same end
        mailbox.post(error)
