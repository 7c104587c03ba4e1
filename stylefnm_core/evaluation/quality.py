"""What the model does to the picture: how passport-like it is, and what becomes of skin tone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stylefnm_core.evaluation.extraction import Seen
from stylefnm_core.evaluation.figures import Bootstrap, estimate, number
from stylefnm_core.evaluation.groups import SKIN_TONE, Frontals, Grouping
from stylefnm_core.evaluation.metrics import Floats, Ints, kernel_distance
from stylefnm_core.evaluation.protocols.protocol import Protocol
from stylefnm_core.experts import Expert

KERNEL_FACES = 2000  # of each side; the cost grows with its square
QUALITIES = {
    "detected": "Face detected (%)",
    "yaw": "Size of the yaw (°)",
    "asymmetry": "Asymmetry (%)",
    "sharpness": "Sharpness (%)",
    "background": "Background level (0-255)",
    "background_deviation": "Background deviation",
}


@dataclass(frozen=True)
class Sample:
    """Some pictures, and whose they are."""

    seen: Seen
    faces: Ints
    people: Ints

    def quality(self) -> dict[str, Any]:
        values = {name: own[self.faces] for name, own in self.seen.measures.items()}
        found = self.seen.found[self.faces]
        values["detected"] = np.where(np.isnan(values["status"]), np.nan, 100.0 * found)
        values["yaw"] = np.abs(values["yaw"][found])
        return {"count": len(self.faces)} | {name: _mean(values[name]) for name in QUALITIES}

    def distance(self, other: "Sample", judge: Expert) -> float | None:
        """In thousandths."""
        return number(1000 * kernel_distance(*self._features(judge), *other._features(judge)))

    def _features(self, judge: Expert) -> tuple[Floats, Ints]:
        chosen = np.random.default_rng(0).permutation(len(self.faces))[:KERNEL_FACES]
        return self.seen.features[judge.key][self.faces[chosen]], self.people[chosen]


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return number(known.mean(dtype=np.float64)) if len(known) else None


def skin_tone_shift(
    protocol: Protocol,
    outputs: Seen,
    frontals: Frontals,
    groupings: dict[str, Grouping],
    bootstrap: Bootstrap,
) -> dict[str, Any]:
    """The typology angle of probes' outputs, less that of the person's real frontal."""
    real, drawn = frontals.skin_tone[protocol.people], outputs.measures[SKIN_TONE]

    def shift(templates: Ints) -> dict[str, Any]:
        faces = protocol.templates.members(np.intersect1d(templates, protocol.probes))
        faces = faces[~np.isnan((drawn - real)[faces])]
        people = len(np.unique(protocol.people[faces]))
        draws = bootstrap.mean((drawn - real)[faces], protocol.people[faces])
        return estimate(draws, people) | {
            "real": _mean(real[faces]),
            "output": _mean(drawn[faces]),
            "count": len(faces),
            "people": people,
        }

    return {
        "overall": shift(protocol.probes),
        "groups": {
            name: {group: shift(templates) for group, templates in grouping.groups.items()}
            for name, grouping in groupings.items()
        },
    }
