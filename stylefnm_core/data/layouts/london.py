"""Face Research Lab London Set (DeBruine and Jones 2017): ten studio views of each person."""

import re

import numpy as np

from stylefnm_core.data.layouts.listing import (
    PHOTO,
    Coordinates,
    Entry,
    Listing,
    PrepareOptions,
    find_root,
    incomplete,
)
from stylefnm_core.data.photo_files import Files
from stylefnm_core.data.tables import read_table
from stylefnm_core.errors import UserError

NAME = "the London set"
TEST_PEOPLE = frozenset(
    (2, 8, 16, 22, 31, 33, 45, 62, 63, 64, 112, 113, 114, 117, 120, 124, 127, 134, 137, 138)
)
YAWS = {
    "front": 0,
    "left_3quarter": -45,
    "left_profile": -90,
    "right_3quarter": 45,
    "right_profile": 90,
}
VIEWS = [f"{expression}_{view}" for expression in ("neutral", "smiling") for view in YAWS]
INFO = "london_faces_info.csv"
COLUMNS = {"face_age": "age", "face_gender": "gender", "face_eth": "ethnicity"}
DENSE_POINTS = 189

# Each view comes as its own zip, which may unpack into a second folder of the same name.
PATTERN = rf"(?P<view>{'|'.join(VIEWS)})/(?:(?P=view)/)?(?P<person>\d{{3}})_\d\d{PHOTO}"


def list_london(address: str, options: PrepareOptions) -> Listing:
    files = find_root(address, PATTERN, NAME, "neutral_front/001_03.jpg")
    names = set(files.names())
    photos = [match for name in sorted(names) if (match := re.fullmatch(PATTERN, name, re.I))]
    present = {photo["view"].lower() for photo in photos} | (names & {INFO})
    if missing := [part for part in (*VIEWS, INFO) if part not in present]:
        raise incomplete(files, NAME, missing)
    people = {
        row.number("face_id"): {
            name: row.cells[key] for key, name in COLUMNS.items() if key in row.cells
        }
        for row in read_table(files.read(INFO), f"{files}/{INFO}", ["face_id"])
    }

    entries = []
    for photo in photos:
        expression, view = photo["view"].lower().split("_", 1)
        person = int(photo["person"])
        tem = photo.string.rpartition(".")[0] + ".tem"
        dense = _read_tem(files, tem) if tem in names else None
        entries.append(
            Entry(
                photo.string,
                subject=f"london/{person:03d}",
                role="normal" if (expression, view) == ("neutral", "front") else "wild",
                split="test" if person in TEST_PEOPLE else None,
                yaw=YAWS[view],
                attributes={"expression": expression, **people.get(person, {})},
                landmarks=_five(dense) if dense else None,
                dense_landmarks=dense,
            )
        )
    return Listing(entries, files)


def _read_tem(files: Files, name: str) -> Coordinates:
    """WebMorph's format: the number of points, then an x and a y for each, then curves."""
    try:
        numbers = np.array(files.read(name).split()[1 : 1 + 2 * DENSE_POINTS], float)
        return tuple((x, y) for x, y in numbers.reshape(DENSE_POINTS, 2).tolist())
    except ValueError as error:
        raise UserError(
            f"{files}/{name} does not hold {DENSE_POINTS} points. Download it again."
        ) from error


def _five(dense: Coordinates) -> Coordinates:
    (left_x, left_y), (right_x, right_y) = dense[54], dense[60]  # either side of the nose tip
    nose = ((left_x + right_x) / 2, (left_y + right_y) / 2)
    return dense[0], dense[1], nose, dense[87], dense[93]
