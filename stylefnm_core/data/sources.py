"""Which rows of which prepared sets a run may train on."""

import functools
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stylefnm_core.data.manifest import OK, Manifest
from stylefnm_core.errors import UserError
from stylefnm_core.people import person_hash

LABELS = ["source", "subject", "role", "split", "yaw", "status"]
READERS = 16


@dataclass(frozen=True)
class Source:
    manifest: Manifest
    weight: float
    rows: tuple[NDArray[np.int64], ...]  # for each shard, the rows to train on


def open_weighted(spec: str) -> tuple[Manifest, float]:
    """Open `DIR` or `DIR:WEIGHT`."""
    weighted = re.fullmatch(r"(.+):([-+]?\d*\.?\d+(?:e-?\d+)?)", spec)
    folder, weight = (weighted[1], float(weighted[2])) if weighted else (spec, 1.0)
    if weight <= 0:
        raise UserError(f"The weight in '{spec}' is not above 0. Raise it, or leave the set out.")
    return Manifest.open(folder), weight


def read_labels(manifest: Manifest) -> pa.Table:
    """Every row without its picture, with the `shard` and `row` where it is stored."""

    def read(number: int) -> pa.Table:
        table = manifest.read(manifest.shards[number], LABELS)
        table = table.append_column("shard", pa.array(np.full(len(table), number)))
        return table.append_column("row", pa.array(np.arange(len(table))))

    with ThreadPoolExecutor(READERS) as pool:
        return pa.concat_tables(pool.map(read, range(len(manifest.shards))))


def fetch(manifest: Manifest, labels: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The labelled rows with their crops and landmarks, in stored order."""
    shard = functools.lru_cache(1)(
        lambda n: manifest.read(manifest.shards[n], ["crop", "landmarks"])
    )
    return [
        label | shard(label["shard"]).slice(label["row"], 1).to_pylist()[0]
        for label in sorted(labels, key=lambda label: (label["shard"], label["row"]))
    ]


def made_from(manifest: Manifest) -> list[str]:
    """Hashes of the real people behind a set of synthetic faces."""
    return list(manifest.origin.get("people", ()))


def training_sources(
    specs: dict[str, Sequence[str]], max_yaw: float | None = None
) -> tuple[dict[str, list[Source]], set[str]]:
    """The sources of each role, and the people in them.

    Somebody who is held out in any of the sets is trained on in none.
    """
    opened = {role: [open_weighted(spec) for spec in listed] for role, listed in specs.items()}
    manifests = {manifest.folder: manifest for listed in opened.values() for manifest, _ in listed}
    labels = {folder: read_labels(manifest) for folder, manifest in manifests.items()}
    everybody = pa.concat_tables(labels.values())
    held_out = everybody.filter(pc.field("split") != "train")["subject"].unique().drop_null()
    hashes = {person_hash(name): name for name in held_out.to_pylist()}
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
            of_role = labels[manifest.folder].filter(pc.field("role") == role)
            chosen = of_role.filter(
                (pc.field("status") == OK)
                & (pc.field("split") == "train")
                & ~pc.field("subject").isin(held_out)
            ).sort_by([("shard", "ascending"), ("row", "ascending")])
            if not len(chosen):
                raise UserError(_nothing_to_train_on(manifest.folder, role, len(of_role)))
            if max_yaw is not None:
                chosen = chosen.filter(pc.less_equal(pc.abs(chosen["yaw"].fill_null(0)), max_yaw))
                if not len(chosen):
                    raise UserError(
                        f"{manifest.folder} has no {role} face within {max_yaw:g}° of frontal. "
                        "Raise --max-yaw."
                    )
            ends = np.searchsorted(chosen["shard"].to_numpy(), range(1, len(manifest.shards)))
            rows = tuple(np.split(chosen["row"].to_numpy(), ends))
            sources[role].append(Source(manifest, weight, rows))
            people.update(chosen["subject"].unique().drop_null().to_pylist())
    return sources, people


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
