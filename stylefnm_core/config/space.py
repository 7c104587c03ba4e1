"""A sweep's file: config fields that all trials share, and the values that they try."""

import itertools
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from stylefnm_core.config.fields import Config
from stylefnm_core.config.overrides import FIELDS, flatten, override, spelling
from stylefnm_core.config.presets import preset
from stylefnm_core.config.yaml_file import Setting, read_settings
from stylefnm_core.errors import UserError, unknown

OWN = ("grid", "random", "samples", "named", "objective", "stop_early_after")
OBJECTIVES = ("auc_normalized", "auc_fused", "rank1_normalized", "rank1_fused")
MOST_TRIALS = 1000
# Trials are compared by one judge on the same faces, and only the winner is registered.
SHARED = ("judge", "validation_people", "backend", "register")

Changes = dict[str, Any]


@dataclass(frozen=True)
class Space:
    shared: Changes  # may hold `preset`
    trials: list[tuple[str | None, Changes]]  # each with its name, if it has one
    objective: str
    stop_early_after: int | None

    @property
    def varied(self) -> list[str]:
        return [*dict.fromkeys(name for _, changes in self.trials for name in changes)]


def read_space(address: str) -> Space:
    settings = read_settings(address, ["preset", *OWN])
    own = {name: settings.pop(name) for name in OWN if name in settings}
    grid, drawn = (
        own[part].fields(["preset"]) if part in own else {} for part in ("grid", "random")
    )
    named = {x.name: x.fields(["preset"]) for x in own["named"].members()} if "named" in own else {}
    if named and len(named) < len(own["named"].node.value):
        raise own["named"].mistake("two trials have one name. Rename one.")
    for name, setting in itertools.chain(
        *(part.items() for part in (grid, drawn, *named.values()))
    ):
        if name in SHARED:
            raise setting.mistake(f"'{name}' is the same for all trials. Set it at the top.")
        if name in grid and name in drawn:
            raise setting.mistake(f"'{name}' is under both grid and random. Keep one.")
    if bool(drawn) != ("samples" in own):
        raise UserError(f"{address}: 'random' and 'samples' go together. Give both or neither.")
    if not (grid or drawn or named):
        raise UserError(f"{address} varies nothing. Add a 'grid', 'random' or 'named' section.")

    samples = _count(own["samples"]) if drawn else 1
    axes = {name: _choices(setting) for name, setting in grid.items()}
    if (count := samples * math.prod(map(len, axes.values())) + len(named)) > MOST_TRIALS:
        raise UserError(f"{address} has {count:,} trials, past the limit of {MOST_TRIALS:,}.")
    laws = {name: _law(setting) for name, setting in drawn.items()}
    trials: list[tuple[str | None, Changes]] = [
        (title, {name: _checked(each, each.value()) for name, each in fields.items()})
        for title, fields in named.items()
    ]
    for sample in range(samples if grid or drawn else 0):
        # Seeded by name and number, so that more samples or fields keep the earlier draws.
        draws = {name: law(random.Random(f"{name}/{sample}")) for name, law in laws.items()}
        points = itertools.product(*axes.values())
        trials += [(None, dict(zip(axes, point, strict=True)) | draws) for point in points]

    objective = spelling(str(own["objective"].value())) if "objective" in own else OBJECTIVES[0]
    if objective not in OBJECTIVES:
        cause = unknown("objective", objective, OBJECTIVES)
        raise own["objective"].mistake(f"{cause} A loss cannot be one: the λs scale it.")
    early = _count(own["stop_early_after"]) if "stop_early_after" in own else None
    return Space({name: each.value() for name, each in settings.items()}, trials, objective, early)


def _count(setting: Setting) -> int:
    text = str(setting.value()).replace("_", "")
    if not (text.isdecimal() and int(text)):
        raise setting.mistake(f"'{setting.name}' must be a whole number above 0, not {text}.")
    return int(text)


def _checked(setting: Setting, value: Any) -> Any:
    """As the config holds it, so that 1 and 1.0 are one trial."""
    try:
        if setting.name == "preset":
            preset(str(value))
            return spelling(value).replace("_", "-")
        return flatten(override(Config(), {setting.name: value}))[setting.name]
    except UserError as error:
        raise setting.mistake(error) from None


def _choices(setting: Setting) -> list[Any]:
    if not (items := setting.items()):
        raise setting.mistake(f"'{setting.name}' has no values. List some, as in [1, 2].")
    return [_checked(setting, item.value()) for item in items]


def _law(setting: Setting) -> Callable[[random.Random], Any]:
    if not isinstance(setting.node, yaml.MappingNode):
        choices = _choices(setting)
        return lambda dice: dice.choice(choices)
    laws: Mapping[str, Setting] = {spelling(x.name): x for x in setting.members()}
    kind = next(iter(laws), "").replace("_", "")
    bounds = [_checked(setting, x.value()) for law in laws.values() for x in law.items()]
    numeric = len(laws) == 1 and len(bounds) == 2 and {*map(type, bounds)} <= {int, float}
    if not (numeric and (kind == "uniform" or (kind == "loguniform" and min(bounds) > 0))):
        raise setting.mistake(
            f"'{setting.name}' takes a list to choose from or, if it is a number, "
            "{uniform: [LOW, HIGH]} or {loguniform: [LOW, HIGH]}. The last needs LOW above 0."
        )

    def draw(dice: random.Random) -> float:
        logarithmic = kind == "loguniform"
        value = dice.uniform(*map(math.log if logarithmic else float, bounds))
        value = math.exp(value) if logarithmic else value
        value = round(value) if FIELDS[setting.name].type is int else float(f"{value:.3g}")
        return float(min(max(value, min(bounds)), max(bounds)))

    return lambda dice: _checked(setting, draw(dice))
