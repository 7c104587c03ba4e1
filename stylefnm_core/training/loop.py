"""The one training loop. A backend supplies its engine and its batches."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import torch

from stylefnm_core import storage
from stylefnm_core.data.batches import Share
from stylefnm_core.errors import Halted
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.training.checkpoints import latest_state, save_checkpoint
from stylefnm_core.training.engine import Engine
from stylefnm_core.training.hardware import tune_process
from stylefnm_core.training.learner import Learner
from stylefnm_core.training.plan import Plan

SKIPS_THAT_END_A_RUN = 30  # steps in a row; fp16 needs a dozen at most to find its scale

Validate = Callable[[Drawer], tuple[dict[str, float], bytes]]  # gives scores and a PNG


class Diverged(Halted):
    pass


@dataclass
class Report:
    step: int
    scalars: dict[str, float] = field(default_factory=dict)
    samples: str | None = None


@dataclass(frozen=True)
class Hooks:
    validate: Validate  # on the first worker only
    report: Callable[[Report], None]  # likewise
    saved: Callable[[str], object] = str  # likewise, with each checkpoint's folder
    stopping: Callable[[], bool] = bool  # on each worker after each step, and they must agree


def validated(report: Report, plan: Plan, validate: Validate, decoder: Drawer) -> Report:
    scores, picture = validate(decoder)
    storage.write(samples := plan.run.samples(report.step), picture)
    scalars = report.scalars | {f"validation/{name}": score for name, score in scores.items()}
    return replace(report, scalars=scalars, samples=samples)


def train(
    plan: Plan,
    batches: Callable[[range], Iterable[Share]],
    hooks: Hooks,
    device: torch.device,
    *,
    rank: int = 0,
    engine: Callable[..., Engine] = Engine,
) -> None:
    """Train from the run's last checkpoint, or from the start, to the last step or a stop."""
    config = plan.config
    tune_process(config, device)
    state, people = latest_state(plan), plan.pairs.people if plan.pairs else 0
    learner = Learner(
        config, plan.experts, device, state=state, people=people, rank=rank, engine=engine
    )
    del state
    images, logged_time, saved = 0, 0.0, learner.clock

    def due(every: int) -> bool:
        return learner.clock % every == 0 or learner.clock == config.steps

    for share in batches(range(learner.clock, config.steps)):
        logged_time = logged_time or time.perf_counter()  # from the first batch on
        images += learner.step(share)
        stop = hooks.stopping()
        saves = stop or due(config.checkpoint_every)
        if not (saves or due(config.log_every) or due(config.validate_every)):
            continue
        report = Report(learner.clock, {f"loss/{k}": v for k, v in learner.recent_means().items()})
        report.scalars["images_per_second"] = images / (time.perf_counter() - logged_time)
        report.scalars["skipped_updates"] = learner.skipped.item()
        if (streak := int(learner.spoilt_in_a_row)) >= SKIPS_THAT_END_A_RUN:
            raise Diverged(
                f"Each of the {streak} steps up to {learner.clock} had an update that was not "
                "finite, and was skipped. Lower --adam.rate, or use --precision fp32."
            )
        if rank == 0:  # before the checkpoint, after which a kill would not repeat this step
            if due(config.validate_every):
                report = validated(report, plan, hooks.validate, learner.average)
            hooks.report(report)
        if saves and (state := learner.state()) and rank == 0:
            try:
                folder = save_checkpoint(plan, state)
            except FloatingPointError as error:
                raise Diverged(f"{error} Lower --adam.rate.") from error
            plan.run.prune(saved, learner.clock)
            saved = learner.clock
            hooks.saved(folder)
        if stop:
            return
        images, logged_time = 0, time.perf_counter()
