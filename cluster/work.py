"""What the driver makes ready for a run's workers, and what it does when they are done."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from cluster.mapping import GPU_TASK, on_ray
from cluster.placement import Resources
from stylefnm_core import assets
from stylefnm_core.config import Config
from stylefnm_core.data.batches import Feed
from stylefnm_core.data.features import cache_features, cache_folder
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.held_out import Validator
from stylefnm_core.evaluation.samples import sample_grid
from stylefnm_core.faces.detection import Detector
from stylefnm_core.mapping import Mapper
from stylefnm_core.models.bundle import Bundle
from stylefnm_core.training.loop import Validate
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder


@dataclass(frozen=True)
class Work:
    """It holds every network, so that workers need no files but the data."""

    plan: Plan
    feed: Feed
    validate: Validate

    def for_run(self, config: Config, run: RunFolder) -> "Work":
        plan = self.plan.for_run(config, run)
        return Work(plan, replace(self.feed, config=plan.config), self.validate)


def validator(plan: Plan) -> Validate:
    if not plan.config.encodes:
        return sample_grid
    wild = [source.manifest for source in plan.sources["wild"]]
    return Validator(plan.config, wild, plan.experts, plan.judge, plan.lineage.people)


def build_feed(
    plan: Plan, mapper: Mapper, progress: Callable[..., None], device: str = "cpu"
) -> Feed:
    """Encodes the faces of each role whose sets are small enough to be met many times over."""
    config = plan.config
    cached = {
        role: sources
        for role, sources in plan.sources.items()
        if "features" in config.inputs[role]
        and all(source.manifest.size <= config.cached_rows for source in sources)
    }
    sources = [source for listed in cached.values() for source in listed]
    caches = {s.manifest.folder: cache_folder(s.manifest, plan.run.path) for s in sources}
    show = functools.partial(progress, "Encoding faces")
    cache_features(sources, plan.experts, caches, mapper, show, device)
    templates = {expert.key: expert.template for expert in plan.experts}
    return Feed(config, plan.sources, templates, dict.fromkeys(cached, caches), plan.pairs)


def feed_on_ray(plan: Plan, needs: Resources, progress: Callable[..., None]) -> Feed:
    if "GPU" in needs:
        return build_feed(plan, functools.partial(on_ray, **GPU_TASK), progress, "cuda")
    return build_feed(plan, on_ray, progress)


def save_model(plan: Plan, bundle: Bundle) -> None:
    """With its experts and detector, so that it loads anywhere. This marks the run as finished."""
    networks = [expert.weights for expert in plan.experts]
    # Rendered heads train with no download, and so perhaps with no detector.
    real = any(s.manifest.origin.get("layout") != "heads" for s in plan.sources["wild"])
    with contextlib.suppress(UserError):
        parent = plan.config.init and plan.run.parent(plan.config.init)
        networks.append(Detector.load(parent, download=real).weights)
    for weights in networks:
        assets.carry(plan.run.model, weights)
    bundle.save(plan.run.model)
