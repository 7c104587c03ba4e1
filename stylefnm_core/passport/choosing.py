"""The one filter and the one balancer."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stylefnm_core.errors import UserError
from stylefnm_core.faces.measures import SKIN_BANDS
from stylefnm_core.passport.options import flag
from stylefnm_core.passport.scoring import column

# The limits in the order in which they apply, and what the report calls those who miss each.
FAULTS = {
    "max_yaw": "not frontal",
    "max_smile": "smiling",
    "min_evenness": "unevenly lit",
    "min_sharpness": "blurred",
    "min_background": "dark background",
    "max_clutter": "cluttered background",
}
EVERYBODY = "all"


@dataclass(frozen=True)
class Rules:
    limits: dict[str, float]
    genders: tuple[str, ...]  # to balance; none if gender is not balanced
    bands: tuple[str, ...]  # likewise

    @classmethod
    def of(cls, limits: dict[str, float], balance: str | None, genders: Iterable[str]) -> "Rules":
        known = tuple(sorted(genders))
        if balance in ("both", "gender") and not known:
            raise UserError(
                f"--balance {balance} needs each face's gender, and there are no such labels. "
                "Give --labels a prepared set that has them, or use --balance skin."
            )
        return cls(
            limits,
            known if balance in (None, "both", "gender") else (),
            tuple(SKIN_BANDS) if balance in (None, "both", "skin") else (),
        )

    @property
    def groups(self) -> list[str]:
        pairs = itertools.product(self.genders or [None], self.bands or [None])
        return list(itertools.starmap(self.group, pairs))

    def group(self, gender: str | None, band: str | None) -> str:
        names = [str(gender)] * bool(self.genders) + [str(band)] * bool(self.bands)
        return "/".join(names) or EVERYBODY

    def groups_of(self, scores: pa.Table) -> list[str]:
        return list(map(self.group, scores["gender"].to_pylist(), scores["skin_band"].to_pylist()))

    def filter(self, scores: pa.Table) -> tuple[pa.Table, dict[str, int]]:
        """The candidates that pass, and how many of the rest each check was the first to drop."""
        checks = {
            "validation or test person": ~column(scores, "held_out"),
            "no face": column(scores, "found"),
        }
        for name, fault in FAULTS.items():
            if name in self.limits:
                limit, values = self.limits[name], column(scores, name[4:])
                passes = values <= limit if name.startswith("max") else values >= limit
                checks[f"{fault} ({flag(name)} {limit:g})"] = passes
        checks["black and white"] = scores["coloured"].fill_null(False).to_numpy()
        if self.genders:
            checks["another or no gender"] = pc.is_in(
                scores["gender"], pa.array(self.genders)
            ).to_numpy()
        left, dropped = np.ones(len(scores), bool), {}
        for fault, passes in checks.items():
            dropped[fault] = int((left & ~passes).sum())
            left &= passes
        return scores.filter(left), dropped

    def tally(self, scores: pa.Table) -> dict[str, int]:
        counts = Counter(self.groups_of(scores))
        return {group: counts[group] for group in self.groups}

    def balance(self, passed: pa.Table, count: int) -> pa.Table:
        """Equal groups of the most symmetric faces, with nobody twice while another is unused."""
        have = self.tally(passed)
        each, extra = divmod(count, len(have))
        fullest = sorted(have, key=lambda group: -have[group])
        quotas = {group: each + (place < extra) for place, group in enumerate(fullest)}
        if short := [group for group in have if have[group] < quotas[group]]:
            raise Shortage({group: (have[group], quotas[group]) for group in short}, have)

        groups, people = self.groups_of(passed), passed["person"].to_pylist()
        seen: Counter[tuple[str, str]] = Counter()
        queues = defaultdict(list)
        for place, index in enumerate(np.argsort(column(passed, "asymmetry"), stable=True)):
            queues[groups[index]].append((seen[groups[index], people[index]], place, index))
            seen[groups[index], people[index]] += people[index] is not None
        kept = [index for g, quota in quotas.items() for *_, index in sorted(queues[g])[:quota]]
        return passed.take(sorted(kept))


class Shortage(UserError):
    def __init__(self, short: dict[str, tuple[int, int]], have: dict[str, int]) -> None:
        least = min(have.values())
        self.most = least * len(have) + sum(n > least for n in have.values()) if least else 0
        lacks = ", ".join(
            f"{g} has {n:,} of the {quota:,} needed" for g, (n, quota) in short.items()
        )
        offer = f"--count {self.most} can be had" if least else "No balanced set can be had"
        super().__init__(f"Too few faces pass the filter: {lacks}. {offer}.")
