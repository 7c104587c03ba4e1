"""Ray Tune runs the trials. Each is a light process on this node that drives a Ray Train run."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from cluster.connection import on_this_node
from cluster.mailbox import Mailbox
from cluster.placement import Resources
from cluster.ray_training import train_on_ray
from stylefnm_core.errors import UserError
from stylefnm_core.sweeps.trials import Status, Trial
from stylefnm_core.training.loop import Diverged, Report

SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the record
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints tables even at verbose=0
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # most reports have no score
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would end trials without a checkpoint
}


@dataclass(frozen=True)
class Entry:
    trial: Trial
    work: ray.ObjectRef  # of any trial with the same inputs
    needs: Resources


class Listener(Protocol):
    def report(self, trial: Trial, news: Report) -> None: ...

    def end(self, trial: Trial, status: Status, cause: str = "") -> None: ...


def _run_trial(
    chosen: dict[str, int], entries: Sequence[Entry], objective: str, runs: int, sweep: Mailbox
) -> None:
    entry, stopping = entries[chosen["number"]], sweep.stop_watcher()

    def report(news: Report) -> None:
        scored = {"score": news.scalars[objective]} if objective in news.scalars else {}
        tune.report({"news": json.dumps(asdict(news)), "step": news.step, **scored})

    try:
        work = ray.get(entry.work).for_run(entry.trial.config, entry.trial.run)
        train_on_ray(work, entry.needs, report, stopping, runs=runs)
        status, cause = "unfinished" if stopping() else "finished", ""
    except UserError as error:
        status, cause = "diverged" if isinstance(error, Diverged) else "failed", str(error)
    tune.report({"status": status, "cause": cause})


class _Relay(tune.Callback, tune.Stopper):
    """Tune calls it in the sweep's own process. A stop waits only for trials that are training."""

    def __init__(
        self, trials: Sequence[Trial], listener: Listener, stopping: Callable[[], bool]
    ) -> None:
        self.trials, self.listener, self.stopping = trials, listener, stopping
        self.mailbox, self.training = Mailbox(), set[int]()
        self.failure: UserError | None = None  # raised in here, Tune would make a traceback of it

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its callbacks for a restore that is never asked of it

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self.stopping():
            self.mailbox.ask_to_stop()
        return bool(self.failure) or (self.stopping() and not self.training)

    def _tell(self, tell: Callable[..., None], tuned: Any, *news: Any) -> None:
        try:
            if not self.failure:
                tell(self.trials[tuned.config["number"]], *news)
        except UserError as error:
            self.failure = error

    def _end(self, tuned: Any, status: Status, cause: str = "") -> None:
        self.training.discard(tuned.config["number"])
        self._tell(self.listener.end, tuned, status, cause)

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:  # type: ignore[override]
        if "news" in result:
            self.training.add(trial.config["number"])
            self._tell(self.listener.report, trial, Report(**json.loads(result["news"])))
        else:
            self._end(trial, result["status"], result["cause"])

    def on_trial_complete(self, trial: Any, **_: Any) -> None:  # type: ignore[override]
        if trial.config["number"] in self.training:
            self._end(trial, "stopped early")

    def on_trial_error(self, trial: Any, **_: Any) -> None:  # type: ignore[override]
        self._end(trial, "failed", str(trial.get_error()).strip().rpartition("\n")[2])


class Halving(ASHAScheduler):
    """Asynchronous successive halving that remembers the trials of earlier commands."""

    def __init__(self, first: int, trials: Sequence[Trial], due: Sequence[Trial]) -> None:
        last = max(trial.config.steps for trial in trials)
        super().__init__("step", "score", "max", last, first, 2, stop_last_trials=False)
        self.due = due
        for trial in trials:
            own: Any = SimpleNamespace(trial_id=trial.name)
            super().on_trial_add(None, own)  # type: ignore[arg-type]
            for step, score in sorted(trial.scores.items()):
                super().on_trial_result(None, own, {"step": step, "score": score})  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        ours = self.due[trial.config["number"]]
        own: Any = SimpleNamespace(trial_id=ours.name)
        decision = super().on_trial_result(tune_controller, own, result)
        return self.CONTINUE if result.get("step") == ours.config.steps else decision

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """The last result has been counted already."""


def run_trials(
    entries: Sequence[Entry],
    objective: str,
    parallel: int,
    scheduler: Halving | None,
    listener: Listener,
    stopping: Callable[[], bool],
) -> None:
    """A trial's driver takes no CPU, and its workers are placed all at once, so none deadlock."""
    os.environ.update(SETTINGS)
    relay = _Relay([entry.trial for entry in entries], listener, stopping)
    trainable = tune.with_resources(
        tune.with_parameters(
            _run_trial, entries=entries, objective=objective, runs=parallel, sweep=relay.mailbox
        ),
        # Tune insists on some resource.
        tune.PlacementGroupFactory([{"memory": 1}], bundle_label_selector=[on_this_node()]),
    )
    with tempfile.TemporaryDirectory(
        prefix="stylefnm-tune-", ignore_cleanup_errors=True
    ) as scratch:
        tune.Tuner(
            trainable,
            param_space={"number": tune.grid_search([*range(len(entries))])},
            tune_config=tune.TuneConfig(scheduler=scheduler, max_concurrent_trials=parallel),
            run_config=tune.RunConfig(
                storage_path=scratch, verbose=0, callbacks=[relay], stop=relay
            ),
        ).fit()
    if relay.failure:
        raise relay.failure
