"""What a sweep's trials read: opened once for all that share it, and checked before any starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from cluster.work import validator
from stylefnm_core.config import Config
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.held_out import Validator
from stylefnm_core.sweeps.trials import Trial
from stylefnm_core.training.plan import Plan


@dataclass(frozen=True)
class Inputs:
    plan: Plan
    validate: Validator
    trials: list[Trial]

    @property
    def method(self) -> str:
        faces, judge = self.validate.faces, self.plan.judge
        return (
            f"The judge {judge and judge.name} matched {len(faces.probes)} normalized photos "
            f"against the real frontals of {len(faces.gallery)} validation people."
        )


def _key(config: Config) -> tuple[Any, ...]:
    """The fields that `Plan.of` and the cache of features depend on."""
    data = (
        config.wild,
        config.normal,
        config.target,
        *config.inputs,
        config.max_yaw,
        config.cached_rows,
    )
    first = (config.init or config.critics.pretrained) and (config.decoder, config.critics)
    return config.method, *data, config.experts, config.decoder.resolution, config.init, first


def open_inputs(trials: Sequence[Trial], real: Callable[[Config], Config]) -> list[Inputs]:
    """`real` gives a config with addresses in place of the names that stand for them."""
    found: dict[tuple[Any, ...], Inputs] = {}
    for trial in trials:
        if (key := _key(trial.config)) not in found:
            plan = Plan.of(real(trial.config), trial.run)
            found[key] = Inputs(plan, cast(Validator, validator(plan)), [])
        found[key].trials.append(trial)
    first, *others = found.values()
    if not first.validate.unseen or len(first.validate.faces.gallery) < 2:
        raise UserError(
            "The wild sets have fewer than two unseen validation people with two photos each, so "
            "no trial could be scored. Prepare them with subjects, and a larger --validation."
        )
    for other in others:
        if _faces(other) != _faces(first):
            raise UserError(
                f"The trials '{first.trials[0].title}' and '{other.trials[0].title}' would be "
                "scored on different people. Give all trials wild sets with the same validation."
            )
    return [first, *others]


def _faces(inputs: Inputs) -> set[tuple[str, str | None]]:
    faces = inputs.validate.faces
    return {(face.source, face.subject) for face in (*faces.gallery, *faces.probes)}
