"""A prepared set: Parquet shards of one schema, and an index that lists them."""

import functools
import hashlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from stylefnm_core import storage
from stylefnm_core.faces.templates import Image, Points, Template, align
from stylefnm_core.formats import Damaged, Format

FORMAT = Format("manifest", 1, "Give a folder that `stylefnm prepare` wrote.")
OK = "ok"
ROLES = ("wild", "normal")
SPLITS = ("train", "validation", "test")
LABELS = ["source", "subject", "role", "split", "yaw", "status"]  # kept in one more, small file
READERS = 16
HELD_OUT_GROUP = 8  # rows; validation takes a few such faces from each of many shards

SCHEMA = pa.schema(
    [
        ("source", pa.string()),  # the photo's path within its data set
        ("subject", pa.string()),  # the person, such as "london/002"; null if unknown
        ("role", pa.string()),
        ("split", pa.string()),
        ("yaw", pa.float32()),  # labelled pose in degrees, positive facing image-right
        ("light", pa.string()),
        ("attributes", pa.map_(pa.string(), pa.string())),  # gender, expression, ...
        ("status", pa.string()),  # OK, or why the photo failed
        ("crop", pa.binary()),  # JPEG on the LOOSE template; null if the photo was unreadable
        ("landmarks", pa.list_(pa.float32())),  # five x, y pairs in the crop
        ("dense_landmarks", pa.list_(pa.float32())),  # x, y pairs in the crop, where supplied
        ("transform", pa.list_(pa.float64())),  # 2 x 3, from the upright photo to the crop
    ],
    metadata={"version": str(FORMAT.version)},
)


@dataclass(frozen=True)
class Shard:
    name: str  # relative to the manifest's folder
    sha256: str


@dataclass(frozen=True)
class Manifest:
    folder: str
    shards: tuple[Shard, ...]
    origin: dict[str, Any] = field(compare=False)  # how the set was made

    @classmethod
    def open(cls, folder: str) -> "Manifest":
        index = FORMAT.read(folder)
        shards = tuple(Shard(**shard) for shard in index["shards"])
        return cls(storage.absolute(folder), shards, index["origin"])

    def finish(self) -> None:
        """Write the index, once every shard is in place."""
        storage.write(self.labels_file, _gathered_labels(self))
        FORMAT.write(self.folder, {"origin": self.origin, "shards": [*map(asdict, self.shards)]})

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()

    @property
    def labels_file(self) -> str:
        return storage.join(self.folder, f"labels-{self.fingerprint[:16]}.parquet")

    @property
    def size(self) -> int:
        return sum(map(len, self.labels(["row"])))

    def labels(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Every row's LABELS, with the `shard` and `row` where it is stored, a piece at a time."""
        try:
            file = pq.ParquetFile(pa.BufferReader(_labels(self)))
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise Damaged(
                f"{self.labels_file} is damaged. Delete it: the shards suffice."
            ) from error

    def check_shards(self) -> None:
        present = {f"shards/{name}" for name in storage.files(storage.join(self.folder, "shards"))}
        for shard in self.shards:
            if shard.name not in present:
                raise FORMAT.damaged(self.folder, f"{shard.name} is missing")

    def _parquet(self, shard: Shard, use: Callable[[pq.ParquetFile], pa.Table]) -> pa.Table:
        address = storage.join(self.folder, shard.name)
        try:
            # Without pre-buffering, each column of each row group is a request of its own.
            return storage.reading(address, lambda file: use(pq.ParquetFile(file, pre_buffer=True)))
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise FORMAT.damaged(self.folder, f"{shard.name} is missing or unreadable") from error

    def read(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        return self._parquet(shard, lambda file: file.read(columns, use_threads=False))

    def faces(self, shard: Shard, rows: ArrayLike) -> list[dict[str, Any]]:
        """These rows' crops and landmarks. Only the row groups that hold them are fetched."""
        wanted = np.asarray(rows, np.int64)

        def take(file: pq.ParquetFile) -> pa.Table:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            owners = np.repeat(range(len(sizes)), sizes)
            groups = np.unique(owners[wanted])
            table = file.read_row_groups(groups.tolist(), ["crop", "landmarks"], use_threads=False)
            return table.take(np.searchsorted(np.flatnonzero(np.isin(owners, groups)), wanted))

        return list(self._parquet(shard, take).to_pylist())

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        for shard in self.shards:
            yield from self.read(shard, columns).to_pylist(maps_as_pydicts="strict")


@functools.lru_cache(4)
def _labels(manifest: Manifest) -> bytes:
    if storage.is_file(manifest.labels_file):
        return storage.read(manifest.labels_file)
    return _gathered_labels(manifest)


def _gathered_labels(manifest: Manifest) -> bytes:
    def read(number: int) -> pa.Table:
        table = manifest.read(manifest.shards[number], LABELS).combine_chunks()
        table = table.append_column("shard", pa.array(np.full(len(table), number, np.int32)))
        return table.append_column("row", pa.array(np.arange(len(table), dtype=np.int32)))

    buffer = io.BytesIO()
    with ThreadPoolExecutor(READERS) as pool:
        table = pa.concat_tables(pool.map(read, range(len(manifest.shards))))
    pq.write_table(table, buffer, row_group_size=1 << 15, compression="zstd")
    return buffer.getvalue()


def shard_name(number: int) -> str:
    return f"shards/{number:06d}.parquet"


def describe_shard(name: str, data: bytes) -> Shard:
    return Shard(name, hashlib.sha256(data).hexdigest())


def write_shard(folder: str, number: int, rows: Sequence[dict[str, Any]]) -> Shard:
    """Store rows keyed by SCHEMA's names; a missing key is null.

    Each run of one split and role is a row group, so that a reader fetches only its own faces.
    """
    buffer = io.BytesIO()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(buffer, SCHEMA, **plain) as writer:
        for (split, _), run in itertools.groupby(rows, lambda x: (x.get("split"), x.get("role"))):
            size = HELD_OUT_GROUP if split in ("validation", "test") else None
            writer.write_table(pa.Table.from_pylist([*run], SCHEMA), row_group_size=size)
    storage.write(storage.join(folder, shard_name(number)), buffer.getvalue())
    return describe_shard(shard_name(number), buffer.getvalue())


def encode_crop(crop: Image) -> bytes:
    return cv2.imencode(".jpg", crop[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def decode_crop(data: bytes) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))


def row_face(row: dict[str, Any]) -> tuple[Image, Points]:
    """Its crop and landmarks. Those are rounded as stored, so that preparing changes no score."""
    landmarks = np.array(row["landmarks"], np.float32).reshape(5, 2)
    return decode_crop(row["crop"]), landmarks.astype(np.float64)


def row_crop(row: dict[str, Any], template: Template) -> Image:
    """Any network's own crop of a stored face."""
    return align(*row_face(row), template)
