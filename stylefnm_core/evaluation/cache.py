"""What has been worked out about faces before, by a key of each face's content.

A table is a folder of Parquet parts that are only ever added, so runs can share it or be killed.
"""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.mapping import Mapper

VERSION = 1  # raise it when detection, cropping or a measure changes
KEY_BYTES = 16
PART_ROWS = 2048
READERS = 8

Values = dict[str, NDArray[np.float32]]  # a row for each face, by table
Work = Callable[[Sequence[str], Sequence[Any]], Values]  # of those tables, for those items


def key(*content: object) -> bytes:
    return hashlib.sha256(repr(content).encode()).digest()[:KEY_BYTES]


def private_folder() -> str:
    """Features identify people, so only their owner may look into it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = home / "stylefnm" / "features"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(str(folder), error) from error
    return str(folder)


@dataclass(frozen=True)
class Cache:
    folder: str
    mapper: Mapper  # its items are lists of faces
    progress: Callable[[str, int, int], None]

    def fill(
        self,
        stage: str,
        widths: Mapping[str, int],
        keys: Sequence[bytes],
        items: Sequence[Any],
        work: Work,
        *,
        retry_failed: bool = False,
    ) -> Values:
        """The tables' rows for `keys`. `work` is run on the items that are missing from any.

        With `retry_failed`, a row that holds NaN is not stored.
        """
        first: dict[bytes, int] = {}
        places = np.array([first.setdefault(each, place) for place, each in enumerate(keys)], int)
        values = {name: np.zeros((len(keys), width), np.float32) for name, width in widths.items()}
        absent = {name: self._read(name, first, values[name]) for name in widths}
        todo = sorted(set().union(*absent.values()))
        size = int(np.clip(len(todo) // 128, 16, 512))
        batches = [todo[start : start + size] for start in range(0, len(todo), size)]
        names = [name for name in widths if absent[name]]
        tasks = [[items[place] for place in batch] for batch in batches]
        unsaved: list[int] = []

        def save() -> None:
            for name in names:
                new = [place for place in unsaved if place in absent[name]]
                if retry_failed:
                    new = [place for place in new if not np.isnan(values[name][place]).any()]
                self._write(name, [keys[place] for place in new], values[name][new])
            unsaved.clear()

        try:
            for batch, result in zip(
                batches, self._map(stage, partial(work, names), tasks), strict=True
            ):
                for name in names:
                    values[name][batch] = result[name]
                unsaved += batch
                if len(unsaved) >= PART_ROWS:
                    save()
        finally:
            save()
        repeats = np.flatnonzero(places != np.arange(len(keys)))
        for rows in values.values():
            rows[repeats] = rows[places[repeats]]
        return values

    def _map(self, stage: str, work: Callable, tasks: list[list[Any]]) -> Iterator[Values]:
        if not tasks:
            return
        done, total = 0, sum(map(len, tasks))
        self.progress(stage, done, total)
        for task, result in zip(tasks, self.mapper(work, tasks), strict=True):
            done += len(task)
            self.progress(stage, done, total)
            yield result

    def _table(self, name: str) -> str:
        return storage.join(self.folder, f"evaluation-{VERSION}", name)

    def _read(self, name: str, places: Mapping[bytes, int], into: NDArray) -> set[int]:
        """Fills in what is stored, and gives the places of what is not."""

        def read(part: str) -> list[int]:
            try:
                with storage.open_file(storage.join(self._table(name), part)) as file:
                    stored = pq.ParquetFile(file, page_checksum_verification=True)
                    keys = stored.read(["key"], use_threads=False)["key"].to_pylist()
                    rows = [row for row, each in enumerate(keys) if each in places]
                    found = [places[keys[row]] for row in rows]
                    if found:
                        column = stored.read(["values"], use_threads=False)["values"]
                        flat = np.frombuffer(b"".join(column.take(rows).to_pylist()), np.float32)
                        into[found] = flat.reshape(len(found), -1)
                    return found
            except (OSError, ValueError, KeyError):  # a damaged part is worked out again
                return []

        with ThreadPoolExecutor(READERS) as pool:
            return set(places.values()).difference(
                *pool.map(read, storage.files(self._table(name)))
            )

    def _write(self, name: str, keys: list[bytes], rows: NDArray[np.float32]) -> None:
        if not keys:
            return
        part = pa.BufferOutputStream()
        table = pa.table({"key": keys, "values": [row.tobytes() for row in rows]})
        pq.write_table(
            table, part, compression="none", use_dictionary=False, write_page_checksum=True
        )
        address = storage.join(self._table(name), f"{uuid.uuid4().hex}.parquet")
        try:
            storage.write(address, part.getvalue().to_pybytes())
        except OSError as error:
            raise _unwritable(self.folder, error) from error


def _unwritable(folder: str, error: OSError) -> UserError:
    return UserError(f"The cache {folder} cannot be written to: {error}. Give another --cache.")
