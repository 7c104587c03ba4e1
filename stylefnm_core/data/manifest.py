"""A prepared set: Parquet shards of one schema, and an index that lists them."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stylefnm_core import storage
from stylefnm_core.faces.templates import Image, Template, align
from stylefnm_core.formats import Format

FORMAT = Format("manifest", 1, "Give a folder that `stylefnm prepare` wrote.")
OK = "ok"
ROLES = ("wild", "normal")
SPLITS = ("train", "validation", "test")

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
    origin: dict[str, Any]  # how the set was made

    @classmethod
    def open(cls, folder: str) -> "Manifest":
        index = FORMAT.read(folder)
        shards = tuple(Shard(**shard) for shard in index["shards"])
        return cls(storage.absolute(folder), shards, index["origin"])

    def finish(self) -> None:
        """Write the index, once every shard is in place."""
        FORMAT.write(self.folder, {"origin": self.origin, "shards": [*map(asdict, self.shards)]})

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()

    def read(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            with storage.open_file(storage.join(self.folder, shard.name)) as file:
                return pq.ParquetFile(file).read(columns, use_threads=False)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise FORMAT.damaged(self.folder, f"{shard.name} is missing or unreadable") from error

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        for shard in self.shards:
            yield from self.read(shard, columns).to_pylist(maps_as_pydicts="strict")


def shard_name(number: int) -> str:
    return f"shards/{number:06d}.parquet"


def describe_shard(name: str, data: bytes) -> Shard:
    return Shard(name, hashlib.sha256(data).hexdigest())


def write_shard(folder: str, number: int, rows: Sequence[dict[str, Any]]) -> Shard:
    """Store rows keyed by SCHEMA's names; a missing key is null."""
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), buffer, compression="none")
    storage.write(storage.join(folder, shard_name(number)), buffer.getvalue())
    return describe_shard(shard_name(number), buffer.getvalue())


def encode_crop(crop: Image) -> bytes:
    return cv2.imencode(".jpg", crop[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def decode_crop(data: bytes) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))


def row_crop(row: dict[str, Any], template: Template) -> Image:
    """Any network's own crop of a stored face."""
    return align(decode_crop(row["crop"]), np.reshape(row["landmarks"], (5, 2)), template)
