"""A user's own pairs, or gallery and probes, from a CSV."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stylefnm_core.data.layouts import table
from stylefnm_core.data.layouts.listing import Entry, Listing, PrepareOptions
from stylefnm_core.data.photo_files import Files
from stylefnm_core.data.tables import Row, label, read_table
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.face_sets import Downloaded, FaceSet
from stylefnm_core.evaluation.metrics import Ints
from stylefnm_core.evaluation.protocols.protocol import (
    Pairs,
    Protocol,
    identification,
    number_people,
    verification,
)
from stylefnm_core.evaluation.settings import Settings

OPTIONS = PrepareOptions()
MOST_FOLDS = 100  # each is scored against all the others
SIDES = {"a": ("a", "1", "left", "reference"), "b": ("b", "2", "right", "probe")}
SIDED_WORDS = {
    "path": ("path", "file", "filename", "image", "img", "photo"),
    "subject": ("subject", "person", "identity", "id"),
}
PAIR_ALIASES = {
    **{
        spelling: f"{column}_{side}"
        for column, words in SIDED_WORDS.items()
        for word in words
        for side, marks in SIDES.items()
        for mark in marks
        for spelling in (f"{word}_{mark}", f"{word}{mark}", f"{mark}_{word}")
    },
    "reference": "path_a",
    "probe": "path_b",
    **dict.fromkeys(("label", "issame", "is_same", "match", "genuine", "mated"), "same"),
}
SAME_WORDS = {
    **dict.fromkeys(("yes", "y", "1", "1.0", "true", "same", "genuine", "match"), "yes"),
    **dict.fromkeys(("no", "n", "0", "0.0", "-1", "false", "different", "diff", "impostor"), "no"),
}
GALLERY_ALIASES = table.ALIASES | dict.fromkeys(("set", "use", "split"), "role")
ROLE_WORDS = {"gallery": "gallery", "reference": "gallery", "probe": "probe", "query": "probe"}


def own_pairs(address: str, settings: Settings) -> tuple[FaceSet, Protocol]:
    files, name, rows = _read(address, ["path_a", "path_b"], PAIR_ALIASES)
    has_folds = any("fold" in row.cells for row in rows)
    for row in rows:
        if empty := [c for c in ("path_a", "path_b", *["fold"] * has_folds) if c not in row.cells]:
            raise row.error(f"{empty[0]} is empty. Fill it in, or delete the row.")
    labels = [label(row.cells.get("fold", "")) for row in rows]
    folds = settings.chosen_folds([*dict.fromkeys(labels)] if has_folds else [])
    if len(folds) > MOST_FOLDS:
        raise UserError(
            f"{name} has {len(folds):,} folds, and the limit is {MOST_FOLDS}. Number them from 1 "
            "to 10, or delete the fold column."
        )
    fold_numbers = {fold: number for number, fold in enumerate(folds or [""])}

    faces: dict[str, tuple[int, Entry]] = {}  # a photo that has other labels is another face
    listed = []
    for row, fold in zip(rows, labels, strict=True):
        if fold in fold_numbers:
            sides = [_side(row, side) for side in SIDES]
            first, second = (faces.setdefault(repr(face), (len(faces), face))[0] for face in sides)
            listed.append((first, second, _is_same(row, *sides), fold_numbers[fold]))
    entries, pairs = [face for _, face in faces.values()], Pairs.of(listed)
    if pairs.same.all() or not pairs.same.any():
        kind = "two different people" if pairs.same.all() else "the same person"
        raise UserError(f"{name} has no pair of {kind}. Add some: every figure needs both kinds.")
    table.check_paths(files, entries, rows[0])
    protocol = verification(entries, pairs, folds, _linked_people(entries, pairs))
    return Downloaded(name, Listing(entries, files), OPTIONS), protocol


def own_gallery(address: str, settings: Settings) -> tuple[FaceSet, Protocol]:
    files, name, rows = _read(address, ["path", "subject", "role"], GALLERY_ALIASES)
    faces: dict[str, list[Entry]] = {"gallery": [], "probe": []}
    for row in rows:
        role = row.choice("role", ROLE_WORDS)
        if role is None:
            raise row.error("role is empty. Write gallery or probe.")
        cells = {column: cell for column, cell in row.cells.items() if column != "role"}
        face = table.row_entry(replace(row, cells=cells), OPTIONS)
        if role == "gallery" and not face.subject:
            raise row.error("subject is empty. Name the person: only a probe may be of nobody.")
        faces[role].append(face)
    gallery, probes = faces.values()
    enrolled = {face.subject for face in gallery}
    if len(enrolled) < 2:
        raise UserError(f"{name} has fewer than two people in its gallery. Add more.")
    if not any(face.subject in enrolled for face in probes):
        raise UserError(
            f"No probe in {name} is of somebody in the gallery. Add some, with the same subject."
        )
    table.check_paths(files, gallery + probes, rows[0])
    listing = Listing(gallery + probes, files)
    return Downloaded(name, listing, OPTIONS), identification(gallery, probes)


def copied_probes(protocol: Protocol, keys: Sequence[bytes]) -> list[int]:
    """Those that are the very photo they are compared with, by the `keys` of faces' content."""
    pairs, searches = protocol.pairs, protocol.searches
    if searches:
        enrolled = {keys[face] for face in searches.galleries[0]}
        return [face for face in searches.probe.tolist() if keys[face] in enrolled]
    sides = zip(pairs.reference.tolist(), pairs.probe.tolist(), strict=True)
    return sorted({probe for reference, probe in sides if keys[reference] == keys[probe]})


def _read(
    address: str, required: list[str], aliases: dict[str, str]
) -> tuple[Files, str, list[Row]]:
    files, name = table.find_table(address)
    rows = read_table(files.read(name), f"{files}/{name}", required, aliases)
    if not rows:
        raise UserError(f"{files}/{name} lists no photos. Add rows under its header.")
    _check_spellings(rows)
    return files, f"{files}/{name}", rows


def _check_spellings(rows: list[Row]) -> None:
    """'ann' beside 'Ann', or '7.0' beside '7', would silently be scored as a stranger."""
    spellings: dict[str, str] = {}
    for row in rows:
        for name in filter(None, map(row.cells.get, ("subject", "subject_a", "subject_b"))):
            if (earlier := spellings.setdefault(label(name), name)) != name:
                raise row.error(
                    f"the subjects '{name}' and '{earlier}' differ only in spelling. Spell one "
                    "person one way, and give two people different names."
                )


def _side(row: Row, side: str) -> Entry:
    """A column ending in _a or _b is of that photo. Any other is of the probe, b."""
    cells: dict[str, str] = {}
    for column, cell in row.cells.items():
        if marked := re.fullmatch(r"(.+)_([ab])", column):
            cells |= {marked[1]: cell} if marked[2] == side else {}
        elif side == "b" and column not in ("same", "fold", "split", "role"):
            cells.setdefault(column, cell)
    return table.row_entry(replace(row, cells=cells), OPTIONS)


def _is_same(row: Row, reference: Entry, probe: Entry) -> bool:
    stated = row.choice("same", SAME_WORDS)
    if not (reference.subject and probe.subject):
        if stated is None:
            raise row.error("same is empty. Write yes or no, or give subject_a and subject_b.")
        return stated == "yes"
    same = reference.subject == probe.subject
    if stated and (stated == "yes") != same:
        raise row.error(
            f"same is {stated}, but the subjects are {reference.subject} and {probe.subject}. "
            "Correct one of them."
        )
    return same


def _linked_people(faces: list[Entry], pairs: Pairs) -> Ints:
    """Where subjects are not named, photos that a chain of genuine pairs links are one person."""
    people = number_people(faces)
    leaders = list(range(people.max() + 1))

    def leader(person: int) -> int:
        while leaders[person] != person:
            leaders[person] = leaders[leaders[person]]
            person = leaders[person]
        return person

    for pair in zip(
        people[pairs.reference[pairs.same]], people[pairs.probe[pairs.same]], strict=True
    ):
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    return np.unique([*map(leader, people)], return_inverse=True)[1]
