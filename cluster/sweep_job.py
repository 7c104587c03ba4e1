"""The sweep from end to end: check every trial, run those that are due, rank, register."""

import contextlib
import functools
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cluster.connection import cluster_address
from cluster.mapping import LazyRay
from cluster.placement import runs_at_once, this_machine, whole_cluster, worker_needs
from cluster.reach import check_reach
from cluster.record import Record, identity_of, open_tracker
from cluster.stopping import Stop
from cluster.sweep_inputs import Inputs, open_inputs
from cluster.tracking import Identity
from cluster.training_job import with_local_parent
from cluster.work import Work, feed_on_ray, save_model
from stylefnm_core import storage
from stylefnm_core.config import Config
from stylefnm_core.config.space import Space
from stylefnm_core.errors import UserError, warn
from stylefnm_core.formats import Format
from stylefnm_core.sweeps.report import write_results
from stylefnm_core.sweeps.trials import Status, Trial, ranked, trials_of
from stylefnm_core.training.checkpoints import final_bundle
from stylefnm_core.training.demo_inputs import demo_names, with_demo_inputs
from stylefnm_core.training.lease import await_vacancy, holds_other_files, lease
from stylefnm_core.training.loop import Report, validated
from stylefnm_core.training.plan import identify, network_identity

SWEEP = Format("sweep", 1, "")
IN_MLFLOW = {"finished": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}


@dataclass(frozen=True)
class Outcome:
    trials: list[Trial]  # ranked
    files: list[str]
    method: str
    tracking: str | None
    registered: str | None


def sweep_job(
    space: Space,
    base: Config,
    out: str,
    home: str,
    parallel: int | None,
    progress: Callable[..., None],
) -> Outcome:
    """Start or continue the sweep in `out`."""
    out = storage.absolute(out)
    trials = trials_of(space, base, out)
    _check_settings(space, trials)
    scoring = {"objective": space.objective, "judge": network_identity(str(base.judge))}
    scoring["validation_people"] = str(base.validation_people)
    _check_folder(out, scoring)
    await_vacancy(out)
    identities = {t.name: identify(with_local_parent(t.config, home), t.run) for t in trials}
    for trial in trials:
        trial.run.check(identities[trial.name], trial.config.steps)
        if not cluster_address():
            worker_needs(trial.config, this_machine())

    with Stop() as stop, LazyRay() as ray, contextlib.ExitStack() as stack:

        def real(config: Config) -> Config:
            return with_demo_inputs(with_local_parent(config, home), f"{out}/demo", ray, progress)

        is_demo = any(demo_names(trial.config) for trial in trials)
        inputs = [] if is_demo else open_inputs(trials, real)
        tracker = open_tracker(home)
        ray.connect()
        needs = {trial.name: worker_needs(trial.config, whole_cluster()) for trial in trials}
        check_reach([out, *(folder for each in inputs for folder in each.plan.folders)])
        stack.enter_context(lease(out, stop.at_once))
        _check_folder(out, scoring)
        if not SWEEP.is_at(out):
            SWEEP.write(out, {"id": uuid.uuid4().hex, "scoring": scoring})
        whole = Identity(SWEEP.read(out)["id"], out.rpartition("/")[2], scoring, {"out": out})
        record, records = Record(tracker, out, whole), dict[str, Record]()
        stack.enter_context(record.running(nested=records.values()))
        for trial in trials:
            trial.load()
            own = identity_of(trial.run.claim(identities[trial.name]), trial.run.path, trial.config)
            own = replace(own, name=trial.title, parent=whole)
            records[trial.name] = Record(tracker, trial.run.path, own)
        inputs = inputs or open_inputs(trials, real)
        # Tune needs a working directory to the end. A second node on this machine replaces the
        # copy that Ray makes for --working-dir.
        os.makedirs(home, exist_ok=True)
        os.chdir(home)
        keeper = _Keeper(inputs, f"validation/{space.objective}", records, progress)

        if due := [trial for trial in trials if trial.is_due]:
            import ray as connected

            from cluster.tuning import Entry, Halving, run_trials

            works: dict[str, Any] = {}
            for each in inputs:
                feed = feed_on_ray(each.plan, needs[each.trials[0].name], progress)
                work = connected.put(Work(each.plan, feed, each.validate))
                works |= {trial.name: work for trial in each.trials}
            for trial in due:
                trial.run.tidy(trial.run.last_whole()[0])
            entries = [Entry(trial, works[trial.name], needs[trial.name]) for trial in due]
            most = parallel or runs_at_once([(t.config, needs[t.name]) for t in due])
            scheduler = Halving(first, trials, due) if (first := space.stop_early_after) else None
            keeper.show()
            with stop.after_saving():
                most = min(most, len(due))
                run_trials(entries, keeper.objective, most, scheduler, keeper, stop.is_asked)

        best, *_ = trials = ranked(trials)
        files = write_results(out, trials, space.objective, inputs[0].method)
        for file in files:
            record.add("file", file, None)
        if best.status == "finished":
            record.add("scalars", 0, time.time(), {keeper.objective: best.score})
            record.add("tag", "winner", best.title)
            if base.register:
                records[best.name].register(base.register, best.run.path, best.config.steps)
    registered = records[best.name].registered.get(f"{base.register}/{best.config.steps}")
    tracking = f"run {record.id} in {tracker.address}" if tracker and record.id else None
    return Outcome(trials, files, inputs[0].method, tracking, registered)


def _check_settings(space: Space, trials: Sequence[Trial]) -> None:
    config, last = trials[0].config, max(trial.config.steps for trial in trials)
    if not config.judge:
        raise UserError(
            "A sweep ranks its trials by a judge's score. Give --judge, a recognizer in no loss."
        )
    if config.backend != "ray":
        raise UserError("Each trial is a Ray Train run. Leave --backend out.")
    if max(space.stop_early_after or 0, config.validate_every) >= last and space.stop_early_after:
        raise UserError(
            f"No trial could be stopped early: 'stop_early_after' and 'validate_every' must both "
            f"be below 'steps', which is {last}."
        )


def _check_folder(out: str, scoring: dict[str, str]) -> None:
    if not SWEEP.is_at(out):
        if holds_other_files(out):
            raise UserError(f"{out} holds files that are not a sweep. Choose another --out.")
        return
    for name, value in SWEEP.read(out)["scoring"].items():
        if value != scoring[name]:
            raise UserError(
                f"{out} holds a sweep that was scored otherwise: {name} is {value} there, "
                f"{scoring[name]} here. Choose another --out, or repeat its settings."
            )


class _Keeper:
    """Keeps each trial's note, its MLflow run and the progress bar up to date."""

    def __init__(
        self,
        inputs: Sequence[Inputs],
        objective: str,
        records: dict[str, Record],
        progress: Callable[..., None],
    ) -> None:
        self.objective, self.records = objective, records
        self.inputs = {trial.name: each for each in inputs for trial in each.trials}
        self.trials = [trial for each in inputs for trial in each.trials]
        self.steps = {trial.name: trial.step for trial in self.trials}
        self.progress = functools.partial(progress, "Sweeping")

    def show(self) -> None:
        total = sum(trial.config.steps for trial in self.trials)
        due = [trial for trial in self.trials if trial.is_due]
        left = sum(trial.config.steps - self.steps[trial.name] for trial in due)
        ended = len(self.trials) - len(due)
        self.progress(total - left, total, f"{ended} of {len(self.trials)} trials have ended")

    def report(self, trial: Trial, news: Report) -> None:
        if not news.scalars:
            self.records[trial.name].begin(trial.config)
        self.records[trial.name].report(news)
        self.steps[trial.name] = news.step
        if self.objective in news.scalars:
            trial.scores[news.step] = news.scalars[self.objective]
            trial.save()
        self.show()

    def end(self, trial: Trial, status: Status, cause: str = "") -> None:
        if status == "finished":
            self._finish(trial)
        elif cause:
            warn(f"The trial '{trial.title}' {status}: {cause}")
        trial.status, trial.cause = status, cause
        trial.save()
        self.records[trial.name].add("tag", "outcome", status)
        self.records[trial.name].add("status", IN_MLFLOW.get(status, "KILLED"))
        self.show()

    def _finish(self, trial: Trial) -> None:
        inputs, last = self.inputs[trial.name], trial.config.steps
        plan = inputs.plan.for_run(trial.config, trial.run)
        bundle = final_bundle(plan)
        if last not in trial.scores:  # the sweep was killed while that score was on its way
            self.report(trial, validated(Report(last), plan, inputs.validate, bundle.decoder))
        save_model(plan, bundle)
