"""`passport select`: the photos of a prepared set that already look like passport photos."""

import itertools
from collections.abc import Mapping, Sequence

import pyarrow as pa

from stylefnm_core.data.manifest import Manifest, Shard
from stylefnm_core.data.sources import made_from
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.passport.probes import GENDERS, Probes, Row, label
from stylefnm_core.passport.scoring import score
from stylefnm_core.passport.workshop import Workshop


class Selection:
    def __init__(self, address: str, options: PassportOptions, probes: Probes) -> None:
        self.manifest, self.probes = Manifest.open(address), probes
        self.identity = {"photos": self.manifest.fingerprint}
        self.people = made_from(self.manifest)
        labelled = any(label(row, "gender") for row in self.manifest.rows(["attributes"]))
        genders = GENDERS if labelled or probes.recognizer else ()
        self.rules = Rules.of(options.limits("select"), options.balance, genders)

    def candidates(self, workshop: Workshop, count: int) -> pa.Table:
        return workshop.scored("photos", self._score, len(self.manifest.shards))

    def _score(self, chunk: int) -> pa.Table:
        table = self.manifest.read(self.manifest.shards[chunk])
        return score(table.to_pylist(maps_as_pydicts="strict"), self.probes)

    def rows(self, folder: str, records: Sequence[Row]) -> list[Row]:
        return stored_rows(self.manifest.folder, dict(enumerate(self.manifest.shards)), records)

    def explain(
        self, workshop: Workshop, made: Manifest, kept: pa.Table
    ) -> tuple[Row, bytes | None]:
        return {}, None


def stored_rows(folder: str, shards: Mapping[int, Shard], records: Sequence[Row]) -> list[Row]:
    """The records' rows, where each chunk is a shard."""
    rows = []
    for chunk, same in itertools.groupby(records, lambda record: record["chunk"]):
        table = Manifest(folder, (), {}).read(shards[chunk])
        rows += table.take([record["row"] for record in same]).to_pylist(maps_as_pydicts="strict")
    return rows
