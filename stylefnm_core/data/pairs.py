"""Paired sampling: for a wild face, another of its person and two distinct frontals."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stylefnm_core.data.sampling import Draw
from stylefnm_core.data.sources import NEAR_FRONTAL, Source
from stylefnm_core.errors import UserError, warn

MANY = 300_000  # photos, of 14 kB each


@dataclass(frozen=True)
class _ByPerson:
    places: NDArray[np.int32]  # each face's source, shard and item, person after person
    starts: NDArray[np.int64]

    def __getitem__(self, person: int) -> list[list[int]]:
        return list(self.places[self.starts[person] : self.starts[person + 1]].tolist())


@dataclass(frozen=True)
class Pairs:
    owners: list[list[NDArray[np.int32]]]  # each wild face's person, by source, shard and item
    wild: _ByPerson
    frontals: _ByPerson  # each person's normal ones first
    normals: NDArray[np.int64]  # how many of those are

    @property
    def people(self) -> int:
        return len(self.normals)

    def person(self, draw: Draw) -> int:
        return int(self.owners[draw.source][draw.shard][draw.item])

    def partners(self, draw: Draw, random: np.random.Generator) -> list[Draw]:
        """The twin, the frontal that both should become, and a second one, mirrored alike."""
        person = self.person(draw)
        twins = [place for place in self.wild[person] if place != [*draw[:3]]] or [[*draw[:3]]]
        frontals = self.frontals[person]
        target = frontals.pop(random.integers(self.normals[person] or len(frontals)))
        twin, second = (places[random.integers(len(places))] for places in (twins, frontals))
        return [Draw._make([*it, draw.mirrored]) for it in (twin, target, second)]


def _faces(sources: list[Source]) -> pa.Table:
    """The labels of the sources' rows, in order, with each one's place among them."""
    tables = []
    for number, source in enumerate(sources):
        labels = pa.concat_tables(source.manifest.labels(["subject", "role", "shard", "row"]))
        firsts = np.searchsorted(labels["shard"].to_numpy(), range(len(source.rows)))
        table = labels.take(
            np.concatenate(
                [at + rows.astype(int) for at, rows in zip(firsts, source.rows, strict=True)]
            )
        )
        items = np.concatenate([np.arange(len(rows)) for rows in source.rows])
        table = table.append_column("item", pa.array(items))
        tables.append(table.append_column("set", pa.array(np.full(len(table), number))))
    return pa.concat_tables(tables)


def _by_person(faces: pa.Table, people: pa.Array) -> tuple[_ByPerson, NDArray[np.int32]]:
    """And the person of each face, or -1."""
    owners = pc.index_in(faces["subject"], people).fill_null(-1).to_numpy()
    is_wild = pc.not_equal(faces["role"], "normal").to_numpy()
    order = np.lexsort((is_wild, owners))
    places = np.column_stack([faces[name].to_numpy() for name in ("set", "shard", "item")])
    starts = np.searchsorted(owners[order], range(len(people) + 1))
    return _ByPerson(places[order].astype(np.int32), starts), owners


def _only(source: Source, number: int, faces: pa.Table, people: pa.Array) -> Source:
    kept = faces.filter((pc.field("set") == number) & pc.field("subject").isin(people))
    if not len(kept):
        raise UserError(
            f"Nobody in {source.manifest.folder} has both a wild photo and two frontals in this "
            "run's sets. Leave it out, or give its people the same subjects in all of them."
        )
    ends = np.searchsorted(kept["shard"].to_numpy(), range(1, len(source.rows)))
    return replace(source, rows=tuple(np.split(kept["row"].to_numpy().astype(np.uint32), ends)))


def paired(sources: dict[str, list[Source]]) -> tuple[dict[str, list[Source]], Pairs, set[str]]:
    """The sources without the people who cannot be paired, the pairs, and all who remain."""
    faces = {role: _faces(listed) for role, listed in sources.items()}
    for role in ("wild", "normal"):
        for number, source in enumerate(sources[role]):
            if not len(faces[role].filter(pc.field("set") == number)["subject"].drop_null()):
                raise UserError(
                    f"{source.manifest.folder} names no subjects, and this method pairs each photo "
                    "with its person's frontals. Prepare it from a folder for each person, or from "
                    "a CSV with a subject column."
                )
    everybody = set(faces["wild"]["subject"].drop_null().unique().to_pylist())
    counts = faces["normal"]["subject"].drop_null().value_counts().to_pylist()
    names = sorted(everybody & {each["values"] for each in counts if each["counts"] >= 2})
    if not names:
        raise UserError(
            f"None of the {len(everybody):,} training people has two frontals, which this method's "
            "discriminator needs. Give --normal a set with two photos of a person that are normal, "
            f"or labelled as within {NEAR_FRONTAL}° of yaw."
        )
    nameless = faces["wild"]["subject"].null_count
    if lacking := len(everybody) - len(names):
        warn(f"{lacking:,} of {len(everybody):,} people lack two frontals, and are left out.")
    if nameless:
        warn(f"{nameless:,} wild photos have no subject, and are left out.")

    if (count := len(faces["wild"]) + len(faces["normal"])) > MANY:
        warn(f"Pairs come from any shard, so they need about {count // 70_000} GB of memory.")

    people, kept = pa.array(names), dict(sources)
    for role in ("wild", "normal"):
        kept[role] = [_only(it, n, faces[role], people) for n, it in enumerate(sources[role])]
        faces[role] = _faces(kept[role])
    (wild, owners), (frontals, theirs) = (_by_person(faces[r], people) for r in ("wild", "normal"))
    is_normal = pc.equal(faces["normal"]["role"], "normal").to_numpy()
    each = iter(np.split(owners, np.cumsum([len(rows) for s in kept["wild"] for rows in s.rows])))
    by_shard = [[next(each) for _ in source.rows] for source in kept["wild"]]
    pairs = Pairs(by_shard, wild, frontals, np.bincount(theirs[is_normal], minlength=len(names)))
    trained = {name for table in faces.values() for name in table["subject"].unique().to_pylist()}
    return kept, pairs, trained - {None}
