"""The training job from end to end: check, get the inputs ready, train, store the bundle."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cluster.connection import cluster_address
from cluster.mapping import LazyRay
from cluster.placement import this_machine, whole_cluster, worker_needs
from cluster.reach import check_reach
from cluster.record import Record, identity_of, open_tracker, stored_state
from cluster.registry import local_bundle
from cluster.stopping import Stop
from cluster.work import Work, build_feed, feed_on_ray, save_model, validator
from stylefnm_core import storage
from stylefnm_core.config import Config
from stylefnm_core.config.presets import DEMO_HEADS
from stylefnm_core.data.batches import Loader
from stylefnm_core.evaluation.demo_result import demo_result
from stylefnm_core.mapping import in_process
from stylefnm_core.training.checkpoints import final_bundle
from stylefnm_core.training.demo_inputs import demo_names, with_demo_inputs
from stylefnm_core.training.lease import await_vacancy, lease
from stylefnm_core.training.loop import Hooks, Report, train
from stylefnm_core.training.plan import Plan, identify
from stylefnm_core.training.run_folder import RunFolder


@dataclass
class Outcome:
    run: RunFolder
    tracking: str | None = None  # where MLflow has the run
    registered: str | None = None  # the model's address
    scalars: dict[str, float] = field(default_factory=dict)  # the last of each
    demo: dict[str, Any] | None = None


def with_local_parent(config: Config, home: str) -> Config:
    return replace(config, init=config.init and local_bundle(config.init, home))


def training_job(config: Config, out: str, home: str, progress: Callable[..., None]) -> Outcome:
    """Start or continue the run in `out`. Calls `progress(stage, done, total, note="")`."""
    config.check()
    config, run = with_local_parent(config, home), RunFolder(storage.absolute(out))
    identity = identify(config, run)
    run.check(identity, config.steps)
    outcome, version = Outcome(run), f"{config.register}/{config.steps}"
    finished, sent = run.finished_steps() == config.steps, stored_state(run.path)
    outcome.registered = sent["registered"].get(version)
    behind = sent["unsent"] or (config.register and not outcome.registered)
    if finished and not (behind and importlib.util.find_spec("mlflow")):
        return outcome
    await_vacancy(run.path)
    newest, whole = run.last_step(), 0 if finished else run.last_whole()[0]
    plan = None if finished or demo_names(config) else Plan.of(config, run)
    with_ray = config.backend == "ray" and not finished
    with Stop() as stop, LazyRay() as ray, contextlib.ExitStack() as stack:
        if not (finished or (with_ray and cluster_address())):
            needs = worker_needs(config, this_machine())
            config.check_batch()
        tracker = open_tracker(home)
        if with_ray:
            ray.connect()
            needs = worker_needs(config, whole_cluster())
            config.check_batch()
            check_reach([run.path, *(plan.folders if plan else ())])
        stack.enter_context(lease(run.path, stop.at_once))
        run.check(identity, config.steps)  # another driver may have come and gone meanwhile
        record = Record(tracker, run.path, identity_of(run.claim(identity), run.path, config))
        stack.enter_context(record.running(config))

        def report(news: Report) -> None:
            outcome.scalars |= news.scalars
            progress("Training", news.step, config.steps, _note(outcome.scalars))
            record.report(news)

        def saved(*_: object) -> None:
            record.add("checkpoint", run.path)

        if not finished:
            run.tidy(whole if run.last_step() == newest else run.last_whole()[0])
            mapper = ray if with_ray else in_process
            if plan is None:
                plan = Plan.of(with_demo_inputs(config, f"{run.path}/demo", mapper, progress), run)
            device = torch.device("cuda" if "GPU" in needs else "cpu")
            if with_ray:
                feed = feed_on_ray(plan, needs, progress)
            else:
                feed = build_feed(plan, in_process, progress, device.type)
            work = Work(plan, feed, validator(plan))
            report(Report(whole))
            with stop.after_saving():
                if with_ray:
                    from cluster.ray_training import train_on_ray

                    train_on_ray(work, needs, report, stop.is_asked, saved=saved)
                else:
                    hooks = Hooks(work.validate, report, saved, stop.is_asked)
                    train(plan, functools.partial(map, Loader(feed, 0)), hooks, device)
            outcome.demo = _finish(plan, DEMO_HEADS in config.wild, record)
        if config.register:
            record.register(config.register, run.path, config.steps)
    outcome.registered = record.registered.get(version)
    if tracker and record.id:
        outcome.tracking = f"run {record.id} in {tracker.address}"
    return outcome


def _note(scalars: dict[str, float]) -> str:
    if not scalars:
        return "starting"
    cosine = scalars.get("validation/expert_cosine")
    speed = f"{scalars['images_per_second']:.0f} images/s"
    return speed if cosine is None else f"{speed}, expert cosine {cosine:.2f}"


def _finish(plan: Plan, is_demo: bool, record: Record) -> dict[str, Any] | None:
    run, bundle, scores = plan.run, final_bundle(plan), None
    if is_demo and plan.judge:
        scores, picture = demo_result(bundle, plan.sources["wild"][0].manifest, plan.judge)
        storage.write(run.before_after, picture)
        storage.write_json(run.demo_scores, scores)
        record.add("file", run.before_after, None)
        record.add("file", run.demo_scores, None)
    save_model(plan, bundle)
    return scores
