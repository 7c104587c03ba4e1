"""IARPA Janus Benchmark A (Klare et al. 2015): stills and video frames, pooled into templates."""

import re

from stylefnm_core.data.layouts.listing import (
    PHOTO,
    Entry,
    Listing,
    PrepareOptions,
    find_root,
    incomplete,
)
from stylefnm_core.data.tables import Row, label, read_table

NAME = "IJB-A"
SPLITS = range(1, 11)
LISTS = {
    "templates": "IJB-A_11_sets/split{0}/verify_metadata_{0}.csv",
    "pairs": "IJB-A_11_sets/split{0}/verify_comparisons_{0}.csv",
    "gallery": "IJB-A_1N_sets/split{0}/search_gallery_{0}.csv",
    "probes": "IJB-A_1N_sets/split{0}/search_probe_{0}.csv",
}
BOX = ("face_x", "face_y", "face_width", "face_height")
COLUMNS = ("template_id", "subject_id", "file", "media_id", *BOX)
# FACE_YAW is left out: it is empty for most turned faces.
ATTRIBUTES = ("gender", "skin_tone", "age", "facial_hair", "indoor")
PATTERN = rf"(?:img|frame)/[^/]+{PHOTO}"


def list_ijba(address: str, options: PrepareOptions) -> Listing:
    sets = find_root(address, r"IJB-A_1[1N]_sets/split\d+/.+", NAME, LISTS["pairs"].format(1))
    present = set(sets.names())
    by_split = ([name.format(split) for name in LISTS.values()] for split in SPLITS)
    needed = [name for names in by_split if present.intersection(names) for name in names]
    if missing := [name for name in needed if name not in present]:
        raise incomplete(sets, NAME, missing)
    lists = {name: sets.read(name) for name in needed}

    files = find_root(address, PATTERN, f"{NAME}'s photos", "img/8565.jpg")
    photos = {stem(name): name for name in files.names() if re.fullmatch(PATTERN, name, re.I)}
    faces = {
        face_key(row): row
        for name, data in lists.items()
        if "comparisons" not in name
        for row in read_faces(data, f"{sets}/{name}")
    }
    if missing := [row.cells["file"] for (name, _), row in faces.items() if name not in photos]:
        raise incomplete(files, NAME, missing)
    entries = [_entry(photos[name], subject, row) for (name, subject), row in faces.items()]
    return Listing(entries, files, lists, rough_boxes=True)


def read_faces(data: bytes, name: str) -> list[Row]:
    rows = read_table(data, name, COLUMNS)
    for row in rows:
        if empty := [column for column in COLUMNS if column not in row.cells]:
            raise row.error(f"{empty[0].upper()} is empty. Download {NAME}'s lists again.")
    return rows


def stem(photo: str) -> str:
    """Copies of the set differ in their files' endings and letter case."""
    return photo.rpartition(".")[0].lower()


def face_key(row: Row) -> tuple[str, str]:
    """The photo's stem and the subject, since a photo may show several people."""
    return stem(row.cells["file"]), f"ijba/{row.cells['subject_id']}"


def _entry(photo: str, subject: str, row: Row) -> Entry:
    x, y, width, height = (row.number(column) or 0.0 for column in BOX)
    if min(width, height) <= 0:
        raise row.error(f"the face has no area. Download {NAME}'s lists again.")
    codes = {name: label(row.cells[name]) for name in ATTRIBUTES if name in row.cells}
    return Entry(photo, subject, split="test", attributes=codes, box=(x, y, width, height))
