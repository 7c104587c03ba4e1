"""A user's CSV: one photo to a row, with whatever is known about it."""

import posixpath
from collections.abc import Sequence

import numpy as np

from stylefnm_core import storage
from stylefnm_core.data.layouts.listing import Coordinates, Entry, Listing, PrepareOptions
from stylefnm_core.data.manifest import ROLES, SPLITS
from stylefnm_core.data.photo_files import Files, Folder, open_files
from stylefnm_core.data.tables import Row, read_table
from stylefnm_core.errors import UserError
from stylefnm_core.faces.templates import LOOSE, moved, similarity

BOX = ("box_x", "box_y", "box_width", "box_height")
POINTS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
LANDMARKS = tuple(f"{point}_{axis}" for point in POINTS for axis in "xy")
KNOWN = {"path", "subject", "role", "split", "yaw", "light", *BOX, *LANDMARKS}
ALIASES = {
    **dict.fromkeys(
        ("file", "filename", "file_name", "file_path", "filepath", "image_path"), "path"
    ),
    **dict.fromkeys(("person", "identity", "subject_id", "person_id"), "subject"),
    **{column.replace("_", "", column.count("_") - 1): column for column in LANDMARKS},  # CelebA's
    **{column.replace("box", word): column for column in BOX for word in ("bbox", "face")},
    "box_w": "box_width",
    "box_h": "box_height",
}
SPLIT_WORDS = {split: split for split in SPLITS} | {"val": "validation", "valid": "validation"}


def list_table(address: str, options: PrepareOptions) -> Listing:
    files, name = find_table(address)
    rows = read_table(files.read(name), f"{files}/{name}", ["path"], ALIASES)
    if not rows:
        raise UserError(f"{files}/{name} lists no photos. Add a row for each under its header.")
    entries = [row_entry(row, options) for row in rows]
    check_paths(files, entries, rows[0])
    return Listing(entries, files)


def check_paths(files: Files, entries: Sequence[Entry], first: Row) -> None:
    """Some photos may be missing; all of them means that the paths start somewhere else."""
    if not files.stamps(entry.source for entry in entries):
        raise first.error(
            f"{entries[0].source} does not exist, nor does any other photo in the table. "
            f"Write the paths in full, or relative to {files}."
        )


def find_table(address: str) -> tuple[Files, str]:
    """The table's folder and name, given the table itself or a folder or zip that holds it."""
    if not address.lower().endswith(".zip") and not storage.is_folder(address):
        if not storage.is_file(address):
            raise UserError(f"{address} does not exist. Give a CSV file that lists the photos.")
        folder, name = posixpath.split(storage.absolute(address))
        return Folder(folder), name
    files = open_files(address)
    tables = [name for name in files.names() if name.lower().endswith((".csv", ".tsv"))]
    if len(tables) != 1:
        raise UserError(
            f"{address} holds {len(tables)} CSV files. Give the path of the one to read."
        )
    folder, name = posixpath.split(tables[0])
    return files.below(folder), name


def row_entry(row: Row, options: PrepareOptions) -> Entry:
    if "path" not in row.cells:
        raise row.error("path is empty. Name a photo, or delete the row.")
    yaw, box, landmarks = row.number("yaw"), _numbers(row, BOX), _numbers(row, LANDMARKS)
    if yaw is not None and abs(yaw) > 180:
        raise row.error(f"yaw is {yaw:g}. Give degrees from -180 to 180.")
    if box and min(box[2:]) < 2:
        raise row.error("the box has no area. Give box_width and box_height in pixels.")
    if landmarks and np.ptp(np.reshape(landmarks, (5, 2)), axis=0).max() < 2:
        raise row.error(
            "the landmarks all lie in one place. Give them in pixels, or leave them empty."
        )
    return Entry(
        row.cells["path"].replace("\\", "/"),
        subject=" ".join(row.cells.get("subject", "").split()) or None,  # any space is a space
        role=row.choice("role", {role: role for role in ROLES}) or options.role or "wild",
        split=row.choice("split", SPLIT_WORDS),
        yaw=yaw,
        light=row.cells.get("light"),
        attributes={key: cell for key, cell in sorted(row.cells.items()) if key not in KNOWN},
        box=(box[0], box[1], box[2], box[3]) if box else None,
        landmarks=_image_left_first(landmarks) if landmarks else None,
    )


def _image_left_first(landmarks: list[float]) -> Coordinates:
    """Some tools mean the image's left and others the person's, which would mirror the face."""
    eye, other_eye, nose, lip, other_lip = zip(landmarks[::2], landmarks[1::2], strict=True)
    orders = (eye, other_eye, nose, lip, other_lip), (other_eye, eye, nose, other_lip, lip)
    return min(orders, key=_misfit)


def _misfit(points: Coordinates) -> float:
    return float(np.linalg.norm(moved(points, similarity(points, LOOSE.points)) - LOOSE.points))


def _numbers(row: Row, columns: Sequence[str]) -> list[float]:
    """All of a group of numbers, or none."""
    values = {column: row.number(column) for column in columns}
    given = [value for value in values.values() if value is not None]
    if 0 < len(given) < len(columns):
        missing = ", ".join(column for column, value in values.items() if value is None)
        raise row.error(f"it lacks {missing}. Give all of {columns[0]} to {columns[-1]}, or none.")
    return given
