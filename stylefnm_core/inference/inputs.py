"""What `normalize` is given: photos, folders, zips, patterns, tables and prepared sets."""

import functools
import glob
import hashlib
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from stylefnm_core import storage
from stylefnm_core.data import manifest
from stylefnm_core.data.layouts import table
from stylefnm_core.data.layouts.folder import DOCUMENT
from stylefnm_core.data.layouts.listing import Coordinates, PrepareOptions
from stylefnm_core.data.manifest import Manifest, Shard
from stylefnm_core.data.photo_files import JUNK, Files, Folder, open_files, spelled
from stylefnm_core.data.tables import Row, read_table
from stylefnm_core.errors import UserError
from stylefnm_core.faces.cropping import Box, Crop
from stylefnm_core.faces.reading import BadPhoto

WILDCARD = re.compile(r"[*?[]")
LISTING = re.compile(rf"\.(zip|[ct]sv)$|(^|/){manifest.FORMAT.name}\.json$", re.IGNORECASE)
ANYWHERE = Folder("")  # for names that are whole addresses


@dataclass(frozen=True, slots=True)
class PhotoFile:
    files: Files
    name: str
    box: Box | None = None
    landmarks: Coordinates | None = None


@dataclass(frozen=True, slots=True)
class StoredFace:
    folder: str
    shard: Shard
    row: int

    def crop(self) -> Crop:
        row = _rows(self.folder, self.shard.name, self.shard.sha256)[self.row]
        if row["status"] != manifest.OK:
            raise BadPhoto(row["status"])
        landmarks, transform = (
            np.reshape(row["landmarks"], (5, 2)),
            np.reshape(row["transform"], (2, 3)),
        )
        return Crop(manifest.decode_crop(row["crop"]), landmarks, transform)


@dataclass(frozen=True, slots=True)
class Input:
    label: str  # as the user would write it
    address: str  # the same from any working directory
    stamp: str  # changes when the photo does
    content: PhotoFile | StoredFace


class Inputs(NamedTuple):
    items: list[Input]  # each once
    root: str  # the deepest folder that encloses what was asked for


def list_inputs(arguments: Sequence[str]) -> Inputs:
    inputs: dict[str, Input] = {}
    roots, photos = [], []
    for argument in arguments:
        label, address = spelled(argument), spelled(storage.absolute(argument))
        try:
            if _is_photo(argument):
                photos.append(address)
                root = posixpath.dirname(address)
                found = [Input(label, address, "", PhotoFile(ANYWHERE, address))]
            elif label != argument:
                root, found = address, _misnamed_folder(argument, address)
            else:
                root, found = _listed(argument, address)
        except OSError as error:
            raise UserError(f"{label} cannot be listed: {error}. Check its permissions.") from error
        if not found:
            raise UserError(
                f"{label} holds no photos. Give JPEG, PNG, WebP, TIFF, BMP, HEIC or AVIF files."
            )
        roots.append(root)
        for item in found:
            inputs.setdefault(item.address, item)
    for address, stamp in ANYWHERE.stamps(photos).items():  # on S3, one listing for each folder
        inputs[address] = replace(inputs[address], stamp=inputs[address].stamp or stamp)
    return Inputs(list(inputs.values()), _enclosing(roots))


def _is_photo(argument: str) -> bool:
    is_file = storage.is_file if spelled(argument) == argument else os.path.isfile
    return not LISTING.search(argument) and is_file(argument)


def _misnamed_folder(argument: str, address: str) -> list[Input]:
    """A shell's `*` can give a name that is not UTF-8, which only `Folder` can open."""
    if not os.path.isdir(argument):
        raise UserError(f"The name of {spelled(argument)} is not UTF-8. Rename it.")
    return _within(Folder(address), spelled(argument))


def _listed(argument: str, address: str) -> tuple[str, list[Input]]:
    """The folder that outputs' names are relative to, and the inputs."""
    if not argument:
        raise UserError("An input is empty. Give a photo, a folder or a pattern.")
    if storage.is_folder(address):
        if manifest.FORMAT.is_at(address):
            return address, _prepared(Manifest.open(address))
    elif not storage.is_file(address):
        if WILDCARD.search(argument):
            return _matching(argument)
        raise UserError(f"{argument} does not exist. Give a photo, a folder or a pattern.")
    elif address.endswith(".json"):
        return _listed(posixpath.dirname(argument) or ".", posixpath.dirname(address))
    elif not address.lower().endswith(".zip"):
        return _table(argument)
    return address, _within(open_files(address), argument)


def _within(files: Files, label: str) -> list[Input]:
    names = _photos(files.names())
    stamps = files.stamps(names)
    return [
        Input(
            storage.join(label, name),
            storage.join(files.address, name),
            stamps.get(name, ""),
            PhotoFile(files, name),
        )
        for name in names
    ]


def _photos(names: Iterable[str]) -> list[str]:
    return [name for name in names if not re.search(f"{DOCUMENT}$", name, re.IGNORECASE)]


def _matching(pattern: str) -> tuple[str, list[Input]]:
    parts = pattern.split("/")
    fixed = list(takewhile(lambda part: not WILDCARD.search(part), parts))
    prefix, wanted = "/".join([*fixed, ""]), parts[len(fixed) :]
    root = storage.absolute(prefix or ".")
    if storage.is_remote(root) or "**" in wanted:
        names = [name for name in Folder(root).names() if _matches(name.split("/"), wanted)]
    else:  # no need to list every folder below
        names = sorted(map(spelled, glob.glob("/".join(wanted), root_dir=root)))
    files, names = Folder(root), _photos(name for name in names if not JUNK.search(name))
    stamps = files.stamps(names)
    if not stamps:
        raise UserError(f"No photo matches {pattern}. Check the pattern and its letter case.")
    return root, [
        Input(prefix + name, storage.join(root, name), stamp, PhotoFile(files, name))
        for name, stamp in stamps.items()
    ]


def _matches(parts: list[str], wanted: list[str]) -> bool:
    """As `glob` matches on a disk: `*` stays within a folder, and `**` crosses any number."""
    if not parts or not wanted:
        return not parts and not wanted
    if wanted[0] == "**":
        return len(wanted) == 1 or _matches(parts, wanted[1:]) or _matches(parts[1:], wanted)
    return fnmatchcase(parts[0], wanted[0]) and _matches(parts[1:], wanted[1:])


def _table(argument: str) -> tuple[str, list[Input]]:
    files, name = table.find_table(argument)
    assert isinstance(files, Folder)
    rows = read_table(files.read(name), f"{files}/{name}", ["path"], table.ALIASES)
    if not rows:
        return "", []
    entries = [table.row_entry(_without_labels(row), PrepareOptions()) for row in rows]
    table.check_paths(files, entries, rows[0])
    stamps = files.stamps(entry.source for entry in entries)
    addresses = [files.address_of(entry.source) for entry in entries]
    inputs = []
    for entry, address in zip(entries, _numbered(addresses), strict=True):
        content = PhotoFile(files, entry.source, entry.box, entry.landmarks)
        place = hashlib.sha256(repr((entry.box, entry.landmarks)).encode()).hexdigest()[:8]
        inputs.append(Input(entry.source, address, f"{stamps.get(entry.source)} {place}", content))
    return _enclosing(map(posixpath.dirname, addresses)), inputs


def _without_labels(row: Row) -> Row:
    """They play no part here, so a table for `evaluate` or for another program is no mistake."""
    used = ("path", *table.BOX, *table.LANDMARKS)
    return replace(row, cells={column: row.cells[column] for column in used if column in row.cells})


def _prepared(prepared: Manifest) -> list[Input]:
    faces = [
        (source, StoredFace(prepared.folder, shard, row))
        for shard in prepared.shards
        for row, source in enumerate(prepared.read(shard, ["source"])["source"].to_pylist())
    ]
    addresses = _numbered(storage.join(prepared.folder, source) for source, _ in faces)
    return [
        Input(source, address, face.shard.sha256[:16], face)
        for (source, face), address in zip(faces, addresses, strict=True)
    ]


def _numbered(addresses: Iterable[str]) -> Iterator[str]:
    """A table may list one photo several times, with a box for each face."""
    seen: Counter[str] = Counter()
    for address in addresses:
        seen[address] += 1
        yield address if seen[address] == 1 else f"{address}#{seen[address]}"


def _enclosing(folders: Iterable[str]) -> str:
    levels = zip(*(folder.rstrip("/").split("/") for folder in set(folders)), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


@functools.lru_cache(maxsize=2)
def _rows(folder: str, name: str, sha256: str) -> list[dict[str, Any]]:
    shard = Shard(name, sha256)
    columns = ["status", "crop", "landmarks", "transform"]
    rows: list[dict[str, Any]] = Manifest(folder, (shard,), {}).read(shard, columns).to_pylist()
    return rows
