"""What an evaluation is asked to do. It imports nothing slow, so a mistake is answered at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stylefnm_core.errors import UserError, unknown

# Each protocol's title, and the option that picks a part of it.
PROTOCOLS = {
    "multipie-1": ("Multi-PIE, setting 1", "people"),
    "multipie-2": ("Multi-PIE, setting 2", "people"),
    "ijba": ("IJB-A", "folds"),
    "cfp-fp": ("CFP, frontal-profile", "folds"),
    "cfp-ff": ("CFP, frontal-frontal", "folds"),
    "lfw": ("LFW", "folds"),
    "london": ("London", "people"),
    "prepared": ("Prepared set", "people"),
    "pairs": ("Your pairs", "folds"),
    "gallery": ("Your gallery and probes", None),
}
PEOPLE = ("test", "validation", "train", "all")
SIDES = ("probe", "both")


@dataclass(frozen=True)
class Settings:
    protocol: str
    data: str
    judges: tuple[str, ...]
    model: str | None = None
    normalize: str = "probe"  # which side of a comparison goes through the model
    folds: str | None = None  # such as "8-10" or "1,3"
    people: str | None = None  # the test people if None
    weight: float | None = None  # of the normalized features in a fusion; chosen if None
    yaw: float | None = None  # beyond which the fourth column fuses; chosen if None
    passports: str | None = None  # a prepared set of real passport photos to compare outputs with
    cache: str | None = None
    faces: bool = True  # in the report

    def __post_init__(self) -> None:
        for kind, value, known in (
            ("protocol", self.protocol, PROTOCOLS),
            ("side to normalize", self.normalize, SIDES),
            ("choice of people", self.people or "test", PEOPLE),
        ):
            if value not in known:
                raise unknown(kind, value, known)
        for option in ("folds", "people"):
            takers = [name for name, (_, picker) in PROTOCOLS.items() if picker == option]
            if getattr(self, option) and self.protocol not in takers:
                raise UserError(
                    f"--{option} is for {', '.join(takers)}, not {self.protocol}. Leave it out."
                )
        for option in ("weight", "yaw", "passports"):
            if getattr(self, option) is not None and not self.model:
                raise UserError(f"--{option} has no effect without a model. Add --model.")
        if self.normalize == "both" and not self.model:
            raise UserError("--normalize has no effect without a model. Add --model.")
        if not 0 <= (self.weight or 0) <= 1:
            raise UserError(f"--weight cannot be {self.weight}. Give 0 (raw) to 1 (normalized).")
        if not 0 <= (self.yaw or 0) < 90:
            raise UserError(f"--yaw cannot be {self.yaw}. Give degrees from 0 to below 90.")
        if not self.judges:
            raise UserError("No judge is named. Add one, such as --judge sface.")

    def chosen_folds(self, known: Sequence[str]) -> list[str]:
        if not self.folds:
            return [*known]
        if not known:
            raise UserError(f"{self.data} has no fold column. Add one, or leave out --folds.")
        chosen = set()
        for part in re.findall(r"[^,\s]+", self.folds.lower()) or [self.folds]:
            names = [part]
            if part not in known and (span := re.fullmatch(r"(\d{1,4})(?:[-–](\d{1,4}))?", part)):
                names = [*map(str, range(int(span[1]), int(span[2] or span[1]) + 1))]
            if not names or not set(names) <= set(known):
                raise UserError(
                    f"--folds names '{part}', but the folds are {', '.join(known[:20])}. "
                    "Write them as in 8-10 or 1,3."
                )
            chosen.update(names)
        return [fold for fold in known if fold in chosen]
