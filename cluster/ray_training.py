"""The core's loop on Ray Train workers."""

import functools
import logging
import os
import signal
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ray
import ray.train.torch
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.util.queue import Empty, Queue

from cluster.connection import on_this_node
from cluster.placement import Resources
from cluster.rendezvous import Rendezvous
from cluster.streaming import stream
from stylefnm_core import storage
from stylefnm_core.data.batches import Feed
from stylefnm_core.errors import UserError
from stylefnm_core.training.hardware import tune_process
from stylefnm_core.training.loop import Diverged, Hooks, Report, Validate, train
from stylefnm_core.training.plan import Plan


@dataclass(frozen=True)
class Work:
    plan: Plan
    feed: Feed
    validate: Validate
    reports: Queue  # the driver alone talks to the terminal and to MLflow


def _worker(settings: dict[str, ray.ObjectRef]) -> None:
    work: Work = ray.get(settings["work"])
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank = context.get_world_rank()
    os.environ["DS_ACCELERATOR"] = device.type  # read when DeepSpeed is imported
    from cluster.deepspeed_engine import DeepSpeedEngine

    if device.type == "cpu":  # Ray would leave each worker one thread
        here = ray.get_runtime_context().get_node_id()
        cpus = next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
        torch.set_num_threads(max(1, int(cpus) // context.get_local_world_size()))
    with warnings.catch_warnings(record=True) as raised:
        tune_process(work.plan.config, device)
    for warning in raised:  # such as a failed kernel build
        work.reports.put(warning.message)
    try:
        train(
            work.plan,
            functools.partial(stream, work.feed, rank),
            Hooks(work.validate, work.reports.put),
            device,
            rank=rank,
            engine=functools.partial(DeepSpeedEngine, work.plan.config),
        )
    except Diverged as error:  # raised here, it would be retried to the same end
        work.reports.put(error)


def train_on_ray(
    plan: Plan, feed: Feed, validate: Validate, report: Callable[[Report], None], needs: Resources
) -> None:
    """A restarted worker resumes from the run's own checkpoints, so Ray Train keeps none."""
    config = plan.config
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    reports = Queue(actor_options={"num_cpus": 0, "label_selector": on_this_node()})
    scratch = storage.join(plan.run.path, "ray")  # Ray Train wants a folder that all nodes see
    trainer = ray.train.torch.TorchTrainer(
        _worker,
        train_loop_config={"work": ray.put(Work(plan, feed, validate, reports))},
        torch_config=Rendezvous(),
        scaling_config=ScalingConfig(
            num_workers=config.workers, use_gpu="GPU" in needs, resources_per_worker=needs
        ),
        run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees the class of Train v1
            name=uuid.uuid4().hex,  # a known name would resume Ray's record of it
            storage_path=scratch,
            failure_config=FailureConfig(max_failures=config.retries),
            # The loop runs in a thread, and glibc's arenas for threads ignore `tune_process`.
            worker_runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
        ),
    )
    running = True

    def relay() -> None:
        while running or not reports.empty():
            try:
                message = reports.get(timeout=0.5)
            except Empty:
                continue
            if isinstance(message, Diverged):
                raise message
            if isinstance(message, Warning):
                warnings.warn(message, stacklevel=1)  # shown once, however many workers send it
            else:
                report(message)

    on_interrupt = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as pool:
        relaying = pool.submit(relay)
        try:
            trainer.fit()
        except WorkerGroupError as error:
            failures = error.worker_failures.values()
            raise next((f for f in failures if isinstance(f, UserError)), error) from None
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with success
            raise KeyboardInterrupt from None
        finally:
            running = False
            signal.signal(signal.SIGINT, on_interrupt)
    storage.remove_folder(scratch)
    relaying.result()
