"""Which pictures to take of a person: pose, light, expression and glasses."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Literal

import numpy as np

from stylefnm_core.data.heads.people import Person

TEST_YAWS = (0, -30, 30, -60, 60, -90, 90)
# Towards the lamp: image-right, down, and out of the picture.
LIGHTS = {
    "even": (0.0, -0.3, 1.0),
    "front": (0.0, -0.1, 1.0),
    "left": (-0.9, -0.3, 0.6),
    "right": (0.9, -0.3, 0.6),
    "above": (0.0, -0.9, 0.6),
}


class Cast(IntEnum):
    """Populations that share nobody, whatever their seeds."""

    DATA = 0
    EXPERT = 1
    JUDGE = 2


@dataclass(frozen=True)
class Shot:
    """One picture of one person. Angles are in degrees; a positive yaw faces image-right."""

    person: int
    seed: int
    cast: Cast = Cast.DATA
    number: int = 0  # among this person's shots; it seeds the background, shirt and lamp
    role: Literal["wild", "normal"] = "normal"
    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    light: str = "even"
    smile: float = 0.0
    glasses: bool = False

    @property
    def name(self) -> str:
        return f"{self.person:06d}/{self.number:02d}_{self.role}_{round(self.yaw):+03d}.png"

    @property
    def traits(self) -> Person:
        return _person(self.cast, self.seed, self.person)

    @property
    def attributes(self) -> dict[str, str]:
        darkness = self.traits.darkness
        return {
            "expression": "smiling" if self.smile else "neutral",
            "glasses": "yes" if self.glasses else "no",
            "skin_tone": "light" if darkness < -1 / 3 else "dark" if darkness > 1 / 3 else "medium",
            "gender": "female" if self.traits.feminine > 0 else "male",
        }

    def scenery(self) -> np.random.Generator:
        return np.random.default_rng([self.cast, 2, self.number, self.person, self.seed])


def shots(
    person: int, *, wild: int, seed: int, max_yaw: float = 90, cast: Cast = Cast.DATA
) -> list[Shot]:
    """The person's normal shot, then `wild` random ones."""
    normal = Shot(person, seed, cast)
    return [normal, *(_wild(normal, 1 + i, -max_yaw, max_yaw) for i in range(wild))]


def test_shots(person: int, *, seed: int) -> list[Shot]:
    """The person's normal shot, then a wild one at each of `TEST_YAWS`."""
    normal = Shot(person, seed)
    return [normal, *(_wild(normal, 1 + i, yaw, yaw) for i, yaw in enumerate(TEST_YAWS))]


test_shots.__test__ = False  # type: ignore[attr-defined]  # or pytest runs it wherever imported


@lru_cache(maxsize=16)
def _person(cast: Cast, seed: int, person: int) -> Person:
    return Person.draw(np.random.default_rng([cast, 0, 0, person, seed]))


def _wild(normal: Shot, number: int, least_yaw: float, most_yaw: float) -> Shot:
    random = np.random.default_rng([normal.cast, 1, number, normal.person, normal.seed])
    return Shot(
        normal.person,
        normal.seed,
        normal.cast,
        number,
        role="wild",
        yaw=random.uniform(least_yaw, most_yaw),
        pitch=random.uniform(-8, 8),
        roll=random.uniform(-6, 6),
        light=list(LIGHTS)[random.integers(1, len(LIGHTS))],
        smile=random.uniform(0.5, 1) if random.random() < 0.4 else 0.0,
        glasses=random.random() < 0.2,
    )
