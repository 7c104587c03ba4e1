"""Which people are for training, for validation and for testing."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.errors import UserError

FEW = 3  # from this many people on, at least one is for validation


def lot(*key: object) -> bytes:
    """A random-looking rank that depends on nothing but the key."""
    return hashlib.sha256(repr(key).encode()).digest()


def assign_splits(entries: Sequence[Entry], share: float, seed: int) -> list[Entry]:
    """Give every entry a split, the same for all photos of a person.

    A `share` of the people who are not for testing go to validation, unless the data set already
    names validation people. A photo with no subject counts as a person.
    """
    splits: dict[str, str] = {}
    for entry in entries:
        person = _person(entry)
        if entry.split and splits.setdefault(person, entry.split) != entry.split:
            raise UserError(
                f"{person} is in both the {splits[person]} and the {entry.split} split, so scores "
                "would not be of unseen people. Keep each person in one split."
            )
    if share and "validation" not in splits.values():
        people = {person for person in map(_person, entries) if splits.get(person) != "test"}
        count = min(max(round(share * len(people)), len(people) >= FEW), len(people) - 1)
        chosen = sorted(people, key=lambda person: lot("validation", seed, person))[:count]
        splits |= dict.fromkeys(chosen, "validation")
    return [replace(entry, split=splits.get(_person(entry), "train")) for entry in entries]


def _person(entry: Entry) -> str:
    return entry.subject or entry.source
