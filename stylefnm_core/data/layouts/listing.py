"""What every layout is given, and what it gives back."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stylefnm_core.data.manifest import ROLES
from stylefnm_core.data.photo_files import Files, open_files
from stylefnm_core.errors import UserError, unknown
from stylefnm_core.faces.cropping import Box
from stylefnm_core.faces.templates import ARCFACE, LOOSE, PASSPORT

if TYPE_CHECKING:
    from stylefnm_core.data.heads import Shot

ALIGNED = {"arcface": ARCFACE, "passport": PASSPORT, "loose": LOOSE}
PHOTO = r"\.(?:jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|p[gp]m|heic|heif|hif|avif)"

Coordinates = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class PrepareOptions:
    seed: int = 0  # of the validation people, the order of the rows, and the heads
    validation: float = 0.1  # share of the people who are not test people
    shard_rows: int = 256
    role: str | None = None  # folder, csv: the role of photos that state none
    aligned: str | None = None  # folder, csv: the template that the photos are already on
    refine_boxes: bool = False  # csv: detect landmarks inside the supplied boxes
    setting: int = 1  # multipie
    photos: int = 8  # heads: wild photos of each person
    test_people: int | None = None  # heads: how many of them; a fifth if None

    def __post_init__(self) -> None:
        if self.role not in (None, *ROLES):
            raise unknown("role", str(self.role), ROLES)
        if self.aligned not in (None, *ALIGNED):
            raise unknown("template", str(self.aligned), ALIGNED)
        for name, allowed, remedy in (
            ("seed", self.seed >= 0, "0 or more"),
            ("validation", 0 <= self.validation < 1, "a share from 0 to below 1, such as 0.1"),
            ("shard_rows", self.shard_rows >= 1, "1 or more"),
            ("setting", self.setting in (1, 2), "1 or 2"),
            ("photos", self.photos >= 0, "0 or more"),
            ("test_people", (self.test_people or 0) >= 0, "0 or more"),
        ):
            if not allowed:
                raise UserError(f"{name} cannot be {getattr(self, name)}. Give {remedy}.")


@dataclass(frozen=True, slots=True)
class Entry:
    """One photo and its labels. Coordinates are in the full-size upright photo."""

    source: str
    subject: str | None = None
    role: str = "wild"
    split: str | None = None  # where the data set fixes it
    yaw: float | None = None
    light: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    box: Box | None = None
    landmarks: Coordinates | None = None
    dense_landmarks: Coordinates | None = None
    shot: "Shot | None" = None  # what to render, in place of a file


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    files: Files | None  # None where every entry is rendered
    lists: dict[str, bytes] = field(default_factory=dict)  # a benchmark's pairs and folds, by name
    rough_boxes: bool = False  # the boxes only say where to look for landmarks


def find_root(address: str, pattern: str, data_set: str, example: str) -> Files:
    """The one folder at or below `address` that has files matching `pattern`."""
    files = open_files(address)
    marker = re.compile(f"((?:.*?/)??){pattern}", re.IGNORECASE)
    roots = sorted({match[1] for name in files.names() if (match := marker.fullmatch(name))})
    if not roots:
        raise UserError(
            f"{address} does not hold {data_set}: it has no file like {example}. "
            "Give the data set's folder or zip as it was downloaded."
        )
    if len(roots) > 1:
        raise UserError(
            f"{address} holds {data_set} more than once, in ./{roots[0]} and ./{roots[1]}. "
            "Give one of them."
        )
    return files.below(roots[0])


def incomplete(files: Files, data_set: str, missing: list[str]) -> UserError:
    more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
    return UserError(
        f"{data_set} at {files} is incomplete: it lacks {', '.join(missing[:3])}{more}. "
        "Unpack or download it again."
    )
