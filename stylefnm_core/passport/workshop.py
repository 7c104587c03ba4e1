"""The --out folder while a set is being built. Whatever is finished in it is never done again."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stylefnm_core import storage
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.sources import READERS
from stylefnm_core.errors import UserError
from stylefnm_core.formats import Format
from stylefnm_core.mapping import Mapper
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.probes import Row
from stylefnm_core.passport.scoring import SCORES

if TYPE_CHECKING:
    from stylefnm_core.experts import Expert

ELSEWHERE = "Give a new or empty folder as --out."
CANDIDATES = Format("candidates", 1, ELSEWHERE)  # written first: it says whose the scores are
DRAFTS = "drafts"  # pictures that wait for the balancer; removed at the end
STRIPS = 12  # faces in a before-and-after picture


@dataclass(frozen=True)
class Workshop:
    folder: str
    mapper: Mapper
    progress: Callable[[str, int, int], None]
    judge: "Expert | None"  # for the report's cosines

    def claim(self, identity: dict[str, Any]) -> None:
        """Mark the folder as this build's. Anything else in it is refused."""
        if CANDIDATES.is_at(self.folder):
            self.refuse_changes(CANDIDATES.read(self.folder), identity)
        elif storage.is_file(self.folder) or storage.files(self.folder):
            raise UserError(f"{self.folder} already holds other files. {ELSEWHERE}")
        else:
            try:
                CANDIDATES.write(self.folder, identity)
            except OSError as error:
                raise UserError(f"Cannot write to {self.folder}: {error}. {ELSEWHERE}") from error

    def refuse_changes(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        for name, value in wanted.items():
            if stored.get(name) != value:
                plain = isinstance(value, int | float) or name == "method"
                how = f"{name} {stored.get(name)}, not {value}" if plain else f"other {name}"
                raise UserError(f"{self.folder} holds a set that was made with {how}. {ELSEWHERE}")

    def scored(self, stage: str, work: Callable[[int], pa.Table], chunks: int) -> pa.Table:
        """The scores that `work(chunk)` gives for each chunk, with their `chunk` and `row`."""
        stored = set(storage.files(storage.join(self.folder, stage)))
        todo = [chunk for chunk in range(chunks) if _name(chunk) not in stored]
        if todo:
            jobs = self.mapper(functools.partial(_store, self.folder, stage, work), todo)
            self.progress(f"Scoring {stage}", chunks - len(todo), chunks)
            for done, _ in enumerate(jobs, chunks - len(todo) + 1):
                self.progress(f"Scoring {stage}", done, chunks)
        columns = [*SCORES.names, "chunk", "row"]
        with ThreadPoolExecutor(READERS) as pool:
            read = functools.partial(read_chunk, self.folder, stage, columns)
            return pa.concat_tables(pool.map(read, range(chunks)))


class Source(Protocol):
    """One of the three methods. It is pickled to the workers."""

    rules: Rules

    @property
    def identity(self) -> Mapping[str, Any]:
        """All that decides its candidates."""

    @property
    def people(self) -> Sequence[str]:
        """Hashes of the real people behind synthetic faces."""

    def candidates(self, workshop: Workshop, count: int) -> pa.Table: ...

    def rows(self, folder: str, records: Sequence[Row]) -> list[Row]:
        """The manifest rows of candidates, which come in order of chunk."""
        ...

    def explain(
        self, workshop: Workshop, made: Manifest, kept: pa.Table
    ) -> tuple[Row, bytes | None]:
        """The method's own figures for the report, and its before-and-after picture."""
        ...


def read_chunk(folder: str, stage: str, columns: Sequence[str], chunk: int) -> pa.Table:
    with storage.open_file(storage.join(folder, stage, _name(chunk))) as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def _name(chunk: int) -> str:
    return f"{chunk:06d}.parquet"


def _store(folder: str, stage: str, work: Callable[[int], pa.Table], chunk: int) -> None:
    if not CANDIDATES.is_at(folder):
        raise UserError(
            f"A worker cannot see {folder}. On several machines, put the source and --out on S3 "
            "or on a disk that all of them share."
        )
    table, buffer = work(chunk), io.BytesIO()
    table = table.append_column("chunk", pa.array(np.full(len(table), chunk)))
    pq.write_table(table.append_column("row", pa.array(np.arange(len(table)))), buffer)
    storage.write(storage.join(folder, stage, _name(chunk)), buffer.getvalue())
