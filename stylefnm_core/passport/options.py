"""What a user may ask of `passport`. It imports nothing heavy, so help and mistakes are quick."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from stylefnm_core.errors import UserError, unknown

BALANCES = ("both", "skin", "gender", "none")
FRONTAL_AT_MOST = 30  # degrees; the measures and probes mean nothing on a face turned further

# Each method's filter, where the user does not say otherwise. A limit that is absent is off.
LIMITS: dict[str, dict[str, float]] = {
    "latent": {
        "max_yaw": 10,
        "max_smile": 0,
        "min_evenness": 0.9,
        "min_background": 180,
        "max_clutter": 10,
    },
    "morph": {
        "max_yaw": 10,
        "min_evenness": 0.9,
        "min_sharpness": 30,
        "min_background": 245,
        "max_clutter": 20,
    },
    "select": {"max_yaw": 10, "max_smile": 0, "min_evenness": 0.8, "min_sharpness": 35},
}


def option(
    default: Any, about: str, span: tuple[float, float] | None = None, only: str = ""
) -> Any:
    return field(default=default, metadata={"about": about, "span": span, "only": only})


@dataclass(frozen=True)
class PassportOptions:
    count: int = option(20_000, "faces in the set", (1, 10**7))
    seed: int = option(0, "of the latents or the morphs", (0, 2**32 - 1))
    balance: str | None = option(
        None, "both, skin, gender or none (both; skin where gender is unknown)"
    )
    labels: str | None = option(
        None, "a prepared set with expression or gender labels, to learn them from"
    )
    recognizer: str = option("sface", "whose features the gender probe reads, or none")
    judge: str = option("sface", "the recognizer behind the report's cosines, or none")
    samples: int = option(500_000, "latents to draw", (200, 10**7), only="latent")
    strength: float = option(
        1.5, "how far to edit the background, in deviations", (0, 10), only="latent"
    )
    truncation: float = option(1.0, "below 1, draw nearer the mean face", (0.1, 1), only="latent")
    max_yaw: float | None = option(None, "degrees from frontal", (0, FRONTAL_AT_MOST))
    max_smile: float | None = option(None, "0 divides neutral from smiling", (-math.inf, math.inf))
    min_evenness: float | None = option(None, "darker cheek over brighter cheek", (0, 1))
    min_sharpness: float | None = option(None, "studio photos score 60 to 75", (0, math.inf))
    min_background: float | None = option(None, "the top corners' grey level", (0, 255))
    max_clutter: float | None = option(None, "the top corners' deviation", (0, 255))

    def check(self, method: str) -> None:
        if method not in LIMITS:
            raise unknown("method", method, LIMITS)
        if self.balance not in (None, *BALANCES):
            raise unknown("balance", str(self.balance), BALANCES)
        for each in fields(self):
            value, span, only = getattr(self, each.name), *map(each.metadata.get, ("span", "only"))
            if span and value is not None and not span[0] <= value <= span[1]:
                raise UserError(
                    f"{flag(each.name)} cannot be {value}. Give {span[0]:,} to {span[1]:,}."
                )
            if only not in ("", method) and value != each.default:
                raise UserError(f"{flag(each.name)} is for {only}, not {method}. Leave it out.")
        if method == "latent" and self.count > self.samples:
            raise UserError(
                f"--count {self.count} is more than --samples {self.samples}. Raise --samples; "
                "the paper draws 25 for each face that it keeps."
            )

    def limits(self, method: str) -> dict[str, float]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return LIMITS[method] | {k: v for k, v in given.items() if k.startswith(("min_", "max_"))}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
