"""The training job from end to end: check, get the inputs ready, train, store the bundle."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from cluster.connection import cluster_address
from cluster.mapping import GPU_TASK, LazyRay, on_ray
from cluster.placement import this_machine, whole_cluster, worker_needs
from cluster.tracking import Tracker
from stylefnm_core import storage
from stylefnm_core.config import Config
from stylefnm_core.config.presets import DEMO_HEADS
from stylefnm_core.data.batches import Feed, Loader
from stylefnm_core.data.features import cache_features, cache_folder
from stylefnm_core.evaluation.demo_result import demo_result
from stylefnm_core.evaluation.held_out import Validator
from stylefnm_core.evaluation.samples import sample_grid
from stylefnm_core.formats import CHECKPOINT
from stylefnm_core.mapping import Mapper, in_process
from stylefnm_core.models.weights import read_weights
from stylefnm_core.training.checkpoints import final_bundle
from stylefnm_core.training.demo_inputs import demo_names, with_demo_inputs
from stylefnm_core.training.loop import Hooks, Report, Validate, train
from stylefnm_core.training.plan import Plan, identify
from stylefnm_core.training.run_folder import RunFolder


@dataclass
class Outcome:
    run: RunFolder
    tracking: str | None = None  # where MLflow has the run
    scalars: dict[str, float] = field(default_factory=dict)  # the last of each
    demo: dict[str, Any] | None = None


def training_job(config: Config, out: str, home: str, progress: Callable[..., None]) -> Outcome:
    """Start or continue the run in `out`. Calls `progress(stage, done, total, note="")`."""
    config.check()
    run = RunFolder(storage.absolute(out))
    identity = identify(config, run)
    run.check(identity, config.steps)
    outcome = Outcome(run)
    if run.finished_steps() == config.steps:
        return outcome
    if step := run.last_step():
        read_weights(CHECKPOINT, run.checkpoint(step))  # damage is due now, not in the workers
    plan = None if demo_names(config) else Plan.of(config, run)
    with_ray = config.backend == "ray"
    with LazyRay() as ray, contextlib.ExitStack() as stack:
        if not (with_ray and cluster_address()):
            needs = worker_needs(config, this_machine())
            config.check_batch()
        tracker = Tracker(home) if with_ray or importlib.util.find_spec("mlflow") else None
        if with_ray:
            ray.connect()
            needs = worker_needs(config, whole_cluster())
            config.check_batch()
        mapper: Mapper = ray if with_ray else in_process
        key = run.claim(identity)
        if tracker:
            stack.enter_context(tracker.run(key, run.path, config))
            outcome.tracking = f"run {tracker.id} in {tracker.address}"
        if plan is None:
            plan = Plan.of(with_demo_inputs(config, f"{run.path}/demo", mapper, progress), run)
        device = torch.device("cuda" if "GPU" in needs else "cpu")
        if with_ray and "GPU" in needs:
            mapper = functools.partial(on_ray, **GPU_TASK)
        feed = build_feed(plan, mapper, progress, device.type)
        wild = [source.manifest for source in plan.sources["wild"]]
        validate: Validate = sample_grid
        if config.encodes:
            validate = Validator(wild, plan.experts, plan.judge, plan.lineage.people)

        def report(news: Report) -> None:
            outcome.scalars |= news.scalars
            progress("Training", news.step, config.steps, _note(outcome.scalars))
            if tracker:
                tracker.scalars(news.step, news.scalars)
                if news.samples:
                    tracker.upload(news.samples, "samples")
                if news.checkpoint:
                    tracker.upload(news.checkpoint, "checkpoint")

        progress("Training", run.last_step(), config.steps, "starting")
        if with_ray:
            from cluster.ray_training import train_on_ray

            train_on_ray(plan, feed, validate, report, needs)
        else:
            train(plan, functools.partial(map, Loader(feed, 0)), Hooks(validate, report), device)
        _finish(plan, DEMO_HEADS in config.wild, tracker, outcome)
    return outcome


def build_feed(
    plan: Plan, mapper: Mapper, progress: Callable[..., None], device: str = "cpu"
) -> Feed:
    sources = [source for listed in plan.sources.values() for source in listed]
    caches = {s.manifest.folder: cache_folder(s.manifest, plan.run.path) for s in sources}
    show = functools.partial(progress, "Encoding faces")
    cache_features(sources, plan.experts, caches, mapper, show, device)
    return Feed(plan.config, plan.sources, tuple(expert.key for expert in plan.experts), caches)


def _note(scalars: dict[str, float]) -> str:
    cosine = scalars.get("validation/expert_cosine")
    speed = f"{scalars['images_per_second']:.0f} images/s"
    return speed if cosine is None else f"{speed}, expert cosine {cosine:.2f}"


def _finish(plan: Plan, is_demo: bool, tracker: Tracker | None, outcome: Outcome) -> None:
    run, bundle = plan.run, final_bundle(plan)
    if is_demo and plan.judge:
        outcome.demo, picture = demo_result(bundle, plan.sources["wild"][0].manifest, plan.judge)
        storage.write(run.before_after, picture)
        storage.write_json(run.demo_scores, outcome.demo)
        if tracker:
            tracker.upload(run.before_after, None)
            tracker.upload(run.demo_scores, None)
    bundle.save(run.model)  # last, since it marks the run as finished
    if tracker:
        tracker.upload(run.model, "model")
