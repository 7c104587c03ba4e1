"""A data set's labelled faces and their crops, the same whether it is downloaded or prepared."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from stylefnm_core import storage
from stylefnm_core.data import manifest, sources
from stylefnm_core.data.features import FOLDER, cache_folder
from stylefnm_core.data.layouts import list_photos
from stylefnm_core.data.layouts.listing import Entry, Listing, PrepareOptions
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.photo_files import Files
from stylefnm_core.data.prepare import LABELS, LISTS, PLAN, Cropper
from stylefnm_core.data.splits import assign_splits
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.cache import KEY_BYTES, Cache, Values, key, private_folder
from stylefnm_core.faces.reading import BadPhoto

Row = dict[str, Any]  # a face's status, crop and landmarks, as in a manifest
Reader = Callable[[Sequence[Entry]], list[Row]]  # it may be sent to other machines


class FaceSet(ABC):
    faces: Sequence[Entry]  # in the order of their paths

    def __init__(self, address: str, setting: int) -> None:
        self.address, self.setting = address, setting

    def __str__(self) -> str:
        return self.address

    def lacks(self, missing: Sequence[str]) -> UserError:
        more = f" and {len(missing) - 3:,} more" if len(missing) > 3 else ""
        return UserError(
            f"{self} is incomplete: it lacks {', '.join(missing[:3])}{more}. {self.remedy}"
        )

    @property
    @abstractmethod
    def remedy(self) -> str: ...

    @property
    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def read_list(self, name: str) -> bytes:
        """One of the benchmark's lists of pairs or templates."""

    @abstractmethod
    def cache_folder(self) -> str: ...

    @abstractmethod
    def keys(self, faces: Sequence[Entry], cache: Cache) -> list[bytes]:
        """For each face, a hash of all that decides its crop."""


class Downloaded(FaceSet):
    remedy = "Add what is missing to it, or download it again."

    def __init__(self, address: str, listing: Listing, options: PrepareOptions) -> None:
        super().__init__(address, options.setting)
        self.listing, self.options = listing, options
        self.faces = sorted(listing.entries, key=_by_path)

    @cached_property
    def cropper(self) -> Cropper:
        return Cropper.of(self.listing, self.options, self.faces)

    @property
    def reader(self) -> Reader:
        return partial(_crop, self.cropper)

    def read_list(self, name: str) -> bytes:
        if name not in self.listing.lists:
            raise self.lacks([name])
        return self.listing.lists[name]

    def cache_folder(self) -> str:
        return private_folder()

    def keys(self, faces: Sequence[Entry], cache: Cache) -> list[bytes]:
        """A file is hashed once, and again only when its size or time has changed."""
        files, names = self.listing.files, [face.source for face in faces]
        assert files
        stamps = files.stamps(names)
        versions = [key(str(files), name, stamps.get(name)) for name in names]
        work = partial(_hash_files, files)
        hashes = cache.fill(
            "Reading photos", {"hashes": KEY_BYTES}, versions, names, work, retry_failed=True
        )["hashes"]
        contents = [
            version if np.isnan(digest[0]) else digest.tobytes()
            for version, digest in zip(versions, hashes, strict=True)
        ]
        refines = self.cropper.options.refine_boxes
        return [
            key(content, face.landmarks, face.box, face.box and refines)
            for content, face in zip(contents, faces, strict=True)
        ]


def _crop(cropper: Cropper, faces: Sequence[Entry]) -> list[Row]:
    return [*map(cropper, faces)]


def _hash_files(files: Files, tables: Sequence[str], names: Sequence[str]) -> Values:
    hashes = np.full((len(names), KEY_BYTES), np.nan, np.float32)
    for row, name in zip(hashes, names, strict=True):
        try:
            row[:] = [*hashlib.sha256(files.photo(name)).digest()[:KEY_BYTES]]
        except BadPhoto:
            continue
    return {"hashes": hashes}


@dataclass(frozen=True, slots=True)
class Stored(Entry):
    shard: int = 0
    row: int = 0
    status: str = manifest.OK


class Prepared(FaceSet):
    remedy = "Prepare the whole data set again, or give it as it was downloaded."
    faces: Sequence[Stored]

    def __init__(self, prepared: Manifest) -> None:
        super().__init__(prepared.folder, prepared.origin.get("setting", 1))
        self.manifest = prepared
        stored = [
            Stored(
                **labels | {"attributes": dict(labels["attributes"] or ())}, shard=number, row=row
            )
            for number, shard in enumerate(prepared.shards)
            for row, labels in enumerate(prepared.read(shard, [*LABELS, "status"]).to_pylist())
        ]
        self.faces = sorted(stored, key=_by_path)

    @property
    def reader(self) -> Reader:
        return partial(fetch, self.manifest)

    def read_list(self, name: str) -> bytes:
        address = storage.join(self.address, LISTS, name)
        if not storage.is_file(address):
            raise self.lacks([f"{LISTS}/{name}"])
        return storage.read(address)

    def cache_folder(self) -> str:
        beside = cache_folder(self.manifest, fallback="")
        return beside if beside == storage.join(self.address, FOLDER) else private_folder()

    def keys(self, faces: Sequence[Entry], cache: Cache) -> list[bytes]:
        shards = self.manifest.shards
        return [key(shards[face.shard].sha256, face.row) for face in cast(Sequence[Stored], faces)]


def fetch(prepared: Manifest, faces: Sequence[Entry]) -> list[Row]:
    stored = cast(Sequence[Stored], faces)
    labels = [{"shard": face.shard, "row": face.row, "status": face.status} for face in stored]
    rows = {(row["shard"], row["row"]): row for row in sources.fetch(prepared, labels)}
    return [rows[face.shard, face.row] for face in stored]


def storage_order(faces: Sequence[Entry]) -> list[int]:
    """The order in which to read them, so that a task's faces lie in few shards."""
    return sorted(range(len(faces)), key=lambda number: getattr(faces[number], "shard", 0))


def _by_path(face: Entry) -> tuple[str, str]:
    return face.source, face.subject or ""


def open_faces(address: str, layout: str | None, setting: int = 1) -> FaceSet:
    """With no `layout`, it must be a prepared set, of any."""
    if layout and not (storage.is_folder(address) and PLAN.is_at(address)):
        options = replace(PrepareOptions(), setting=setting)
        listing = list_photos(layout, address, options)
        entries = assign_splits(listing.entries, options.validation, options.seed)
        return Downloaded(address, replace(listing, entries=entries), options)
    prepared = Manifest.open(address)
    found = prepared.origin.get("layout"), prepared.origin.get("setting")
    if layout and found != (layout, setting):
        wanted = f"{layout} --setting {setting}" if layout == "multipie" else layout
        was = "{} in setting {}".format(*found) if found[0] == "multipie" else found[0]
        raise UserError(
            f"{address} was prepared as {was}. Give a set from `stylefnm prepare {wanted}`, or "
            "the data set as it was downloaded."
        )
    return Prepared(prepared)
