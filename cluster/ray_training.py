"""A Ray Train run, from its driver's side."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import ray
import ray.train.torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.v2._internal.execution.callback import ControllerCallback

from cluster.mailbox import Mailbox
from cluster.placement import Resources
from cluster.ray_worker import BEGUN, SAVED, Assignment, work_on
from cluster.rendezvous import Rendezvous
from cluster.work import Work
from stylefnm_core import storage
from stylefnm_core.errors import Halted, UserError, warn
from stylefnm_core.training.loop import Report

SECONDS_TO_SAVE = 100  # after a stop; workers that are being replaced would never answer


class _Introduction(ControllerCallback):
    """`fit` cannot be cancelled from another thread, so the driver needs a controller to kill."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox

    def after_controller_start(self, train_run_context: Any) -> None:
        self.mailbox.post(ray.get_runtime_context().current_actor)


def _fit(assignment: Assignment, needs: Resources) -> None:
    """A restarted worker resumes from the run's own checkpoints, so Ray Train keeps none."""
    config, run = assignment.work.plan.config, assignment.work.plan.run
    while True:
        start = run.last_step()
        trainer = ray.train.torch.TorchTrainer(
            work_on,
            train_loop_config={"assignment": ray.put(assignment)},
            torch_config=Rendezvous(),
            scaling_config=ScalingConfig(
                num_workers=config.workers, use_gpu="GPU" in needs, resources_per_worker=needs
            ),
            run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees the class of Train v1
                name=uuid.uuid4().hex,  # a known name would resume Ray's record of it
                storage_path=run.scratch,
                failure_config=FailureConfig(max_failures=config.retries),
                callbacks=[_Introduction(assignment.mailbox)],  # type: ignore[list-item]
                # The loop runs in a thread, and glibc's arenas for threads ignore `tune_process`.
                worker_runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
            ),
        )
        try:
            trainer.fit()
            return
        except WorkerGroupError as error:
            # Ray counts all failures, but on spot machines a long run has any number.
            if not config.retries or run.last_step() == start:
                raise Halted(
                    f"The workers failed, and --retries {config.retries} is used up. The same "
                    f"command continues from step {run.last_step()}. Their last error:\n"
                    f"{next(iter(error.worker_failures.values()))}"
                ) from None


def _letters(assignment: Assignment, needs: Resources) -> Iterator[Any]:
    """What the workers post while they train, and None between. Closing this ends them."""
    fitted: Future[None] = Future()

    def fit() -> None:
        try:
            fitted.set_result(_fit(assignment, needs))  # type: ignore[func-returns-value]
        except Exception as error:
            fitted.set_exception(error)

    def collect() -> Iterator[Any]:
        for letter in assignment.mailbox.collect(0.3):
            if isinstance(letter, ray.actor.ActorHandle):
                controllers.append(letter)
            else:
                yield letter

    controllers: list[ray.actor.ActorHandle] = []
    threading.Thread(target=fit, daemon=True).start()
    try:
        ended = False
        while not ended:
            ended = fitted.done()
            yield from [*collect(), None]
    finally:
        while controllers or not fitted.done():
            while controllers:
                ray.kill(controllers.pop())
            list(collect())
    fitted.result()
    storage.remove_folder(assignment.work.plan.run.scratch)


def train_on_ray(
    work: Work,
    needs: Resources,
    report: Callable[[Report], None],
    stopping: Callable[[], bool],
    *,
    saved: Callable[[], object] = bool,
    runs: int = 1,
) -> None:
    """Train to the last step, or to a checkpoint once `stopping` says so.

    A report with no scalars says that the workers have begun. `runs` share the nodes' cores.
    """
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    mailbox, begun, deadline, warned = Mailbox(), False, None, set[str]()
    assignment = Assignment(work, mailbox, runs)
    with contextlib.closing(_letters(assignment, needs)) as letters:  # type: ignore[type-var]
        for letter in letters:
            if isinstance(letter, UserError):
                raise letter
            if isinstance(letter, Report):
                report(letter)
                warned.clear()
            elif isinstance(letter, Warning) and str(letter) not in warned:
                warned.add(str(letter))  # every worker may send it
                warn(str(letter))
            elif letter == SAVED:
                saved()
            elif letter == BEGUN:
                step = work.plan.run.last_step()
                if begun:
                    warn(f"A worker was lost. Going on from step {step}.")
                begun = True
                report(Report(step))
            if deadline is None and stopping():
                mailbox.ask_to_stop()
                deadline = time.monotonic() + SECONDS_TO_SAVE * begun
            if deadline is not None and time.monotonic() >= deadline:
                return
