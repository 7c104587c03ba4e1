"""Which rows of which prepared sets a run may train on."""

import itertools
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stylefnm_core.data.manifest import OK, READERS, Manifest
from stylefnm_core.errors import UserError
from stylefnm_core.people import person_hash

NEAR_FRONTAL = 10  # degrees of yaw, as PIM's paper has it


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    weight: float
    rows: tuple[NDArray[np.unsignedinteger], ...]  # for each shard, the rows to train on


def open_weighted(spec: str) -> tuple[Manifest, float]:
    """Open `DIR` or `DIR:WEIGHT`."""
    weighted = re.fullmatch(r"(.+):([-+]?\d*\.?\d+(?:e-?\d+)?)", spec)
    folder, weight = (weighted[1], float(weighted[2])) if weighted else (spec, 1.0)
    if weight <= 0:
        raise UserError(f"The weight in '{spec}' is not above 0. Raise it, or leave the set out.")
    return Manifest.open(folder), weight


def fetch(manifest: Manifest, labels: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The labelled rows with their crops and landmarks, in stored order."""

    def read(group: list[dict[str, Any]]) -> list[dict[str, Any]]:
        faces = manifest.faces(manifest.shards[group[0]["shard"]], [x["row"] for x in group])
        return [label | face for label, face in zip(group, faces, strict=True)]

    ordered = sorted(labels, key=itemgetter("shard", "row"))
    groups = [[*group] for _, group in itertools.groupby(ordered, itemgetter("shard"))]
    with ThreadPoolExecutor(READERS) as pool:
        return [row for rows in pool.map(read, groups) for row in rows]


def made_from(manifest: Manifest) -> list[str]:
    """Hashes of the real people behind a set of synthetic faces."""
    return list(manifest.origin.get("people", ()))


def training_sources(
    specs: dict[str, Sequence[str]], max_yaw: float | None = None, *, paired: bool = False
) -> tuple[dict[str, list[Source]], set[str]]:
    """The sources of each role, and the people in them.

    Somebody who is held out in any of the sets is trained on in none. A `target` takes any row.
    Where faces are `paired`, so does `normal` if it is labelled as near frontal.
    """
    opened = {role: [open_weighted(spec) for spec in listed] for role, listed in specs.items()}
    manifests = {manifest.folder: manifest for listed in opened.values() for manifest, _ in listed}
    held_out: set[str] = set()
    for manifest in manifests.values():
        manifest.check_shards()
        for labels in manifest.labels(["subject", "split"]):
            held_out.update(_people(labels.filter(pc.field("split") != "train")))
    hashes = {person_hash(name): name for name in held_out}
    for manifest in manifests.values():
        if leaked := sorted(hashes[each] for each in made_from(manifest) if each in hashes):
            raise UserError(
                f"The faces in {manifest.folder} were made from {leaked[0]}, who is held out in "
                "another of this run's sets. Make them again from a set with the same splits."
            )
    sources: dict[str, list[Source]] = {role: [] for role in specs}
    people: set[str] = set()
    for role, listed in opened.items():
        for manifest, weight in listed:
            fits = pc.field("role") == role
            if role == "target":
                fits = pc.field("role").is_valid()
            elif paired and role == "normal":
                fits |= pc.abs(pc.field("yaw")) <= NEAR_FRONTAL
            rows = _training_rows(manifest, role, fits, held_out, max_yaw, people)
            sources[role].append(Source(manifest, weight, rows))
    return sources, people


def _people(labels: pa.Table) -> list[str]:
    return list(labels["subject"].unique().drop_null().to_pylist())


def _training_rows(
    manifest: Manifest,
    role: str,
    fits: pc.Expression,
    held_out: set[str],
    max_yaw: float | None,
    people: set[str],
) -> tuple[NDArray[np.unsignedinteger], ...]:
    """Adds their subjects to `people`."""
    usable = (pc.field("status") == OK) & (pc.field("split") == "train")
    usable &= ~pc.field("subject").isin(pa.array(held_out, pa.string()))
    of_role = any_pose = 0
    sizes, rows = np.zeros(len(manifest.shards), np.int64), []
    for labels in manifest.labels(["subject", "role", "split", "yaw", "status", "shard", "row"]):
        of_role += len(labels := labels.filter(fits))
        any_pose += len(labels := labels.filter(usable))
        if max_yaw is not None:
            labels = labels.filter(pc.less_equal(pc.abs(labels["yaw"].fill_null(0)), max_yaw))
        sizes += np.bincount(labels["shard"].to_numpy(), minlength=len(sizes))
        numbers = labels["row"].to_numpy()
        rows.append(numbers.astype(np.min_scalar_type(numbers.max(initial=0))))
        people.update(_people(labels))
    if not any_pose:
        raise UserError(_nothing_to_train_on(manifest.folder, role, of_role))
    if not sizes.any():
        raise UserError(
            f"{manifest.folder} has no {role} face within {max_yaw:g}° of frontal. Raise --max-yaw."
        )
    return tuple(np.split(np.concatenate(rows), sizes.cumsum()[:-1]))


def _nothing_to_train_on(folder: str, role: str, count: int) -> str:
    if count:
        return (
            f"{folder} has no {role} rows to train on: all {count} failed, or are of validation "
            "or test people. Prepare it with more people."
        )
    return (
        f"{folder} has no {role} rows. Give --{role} another set, or prepare such photos with "
        f"`stylefnm prepare folder PHOTOS --role {role}`."
    )
