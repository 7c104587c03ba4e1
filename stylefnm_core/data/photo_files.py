"""A data set's files, by name: in a folder or a zip, on a disk or on S3."""

import contextlib
import functools
import math
import os
import posixpath
import re
import stat
import unicodedata
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from pyarrow import fs

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.faces.reading import MAX_BYTES, BadPhoto

# What operating systems, NAS boxes and editors leave among a user's files.
JUNK = re.compile(r"(^|/)(\.|~\$|(__MACOSX|@eaDir)/|(Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")  # as `spelled` writes one
COMPRESSIONS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
SAYS_UTF_8 = 1 << 11  # among a zip member's flags


@dataclass(frozen=True)
class Files(ABC):
    """Only an address, so that it is cheap to send to a worker."""

    address: str
    root: str = ""  # the folder within it that names are relative to

    def __str__(self) -> str:
        return storage.join(self.address, self.root).rstrip("/")

    def below(self, folder: str) -> Self:
        return replace(self, root=posixpath.join(self.root, folder).strip("/"))

    def names(self) -> list[str]:
        """Every file but junk, sorted."""
        return sorted(name for name in self._names() if not JUNK.search(name))

    def photo(self, name: str) -> bytes:
        """A photo's bytes, or BadPhoto. An oversized one is not fetched."""
        try:
            return self.read(name, limit=MAX_BYTES)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise BadPhoto("truncated") from error
        except (OSError, ValueError) as error:
            if not isinstance(error, FileNotFoundError | PermissionError) and self.stamps([name]):
                raise  # the disk or the network failed, not the photo: a rerun tries it again
            raise BadPhoto("missing") from error

    @abstractmethod
    def _names(self) -> Iterable[str]: ...

    @abstractmethod
    def read(self, name: str, limit: float = math.inf) -> bytes: ...

    @abstractmethod
    def stamps(self, names: Iterable[str]) -> dict[str, str]:
        """For each of these files that exists, a text that changes when the file does."""


class Folder(Files):
    """Names may also be addresses of their own, as in a user's table."""

    def address_of(self, name: str) -> str:
        whole = storage.is_remote(name) or name.startswith(("/", "~/"))
        return spelled(storage.absolute(name if whole else storage.join(str(self), name)))

    def _names(self) -> Iterable[str]:
        if storage.is_remote(self.address):
            return storage.files(str(self))
        found = _walk(os.fsencode(_locate(str(self))[1]))
        return (name for name in map(spelled, found) if not name.endswith(storage.UNFINISHED))

    def read(self, name: str, limit: float = math.inf) -> bytes:
        system, path = _locate(self.address_of(name))
        with system.open_input_file(path) as file:
            if file.size() > limit:
                raise BadPhoto("too_large")
            return bytes(file.read())

    def stamps(self, names: Iterable[str]) -> dict[str, str]:
        listing = functools.cache(_listing)

        def stamp(address: str) -> str | None:
            folder, file = posixpath.split(address)
            return listing(folder).get(file) if storage.is_remote(address) else _stat(address)

        return {name: own for name in names if (own := stamp(self.address_of(name)))}


@dataclass(frozen=True)
class Archive(Files):
    stamp: str = ""  # of the zip itself, so that a rewritten one is opened afresh

    def _members(self) -> dict[str, zipfile.ZipInfo]:
        return _open_zip(self.address, self.stamp)[1]

    def _member(self, name: str) -> zipfile.ZipInfo | None:
        return self._members().get(_plain(posixpath.join(self.root, name)))

    def _names(self) -> Iterable[str]:
        prefix = posixpath.join(self.root, "")
        return (name.removeprefix(prefix) for name in self._members() if name.startswith(prefix))

    def read(self, name: str, limit: float = math.inf) -> bytes:
        member = self._member(name)
        if member is None:
            raise FileNotFoundError(name)
        if member.file_size > limit:
            raise BadPhoto("too_large")
        return _open_zip(self.address, self.stamp)[0].read(member)

    def stamps(self, names: Iterable[str]) -> dict[str, str]:
        return {name: f"{it.file_size} {it.CRC}" for name in names if (it := self._member(name))}


def open_files(address: str) -> Files:
    whole = storage.absolute(address)
    if storage.is_folder(whole):
        return Folder(whole)
    if not storage.is_file(whole):
        raise UserError(f"{address} does not exist. Give the data set's folder or zip file.")
    archive = Archive(whole, stamp=Folder("").stamps([whole])[whole])
    try:
        members = archive._members().values()
    except (zipfile.BadZipFile, OSError, ValueError) as error:
        raise UserError(
            f"{address} is neither a folder nor a whole zip file. Give the data set's folder, "
            "or download its zip again."
        ) from error
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{address} needs a password. Unpack it and give the folder.")
    if any(member.compress_type not in COMPRESSIONS for member in members):
        raise UserError(
            f"{address} is compressed in a way that Python cannot read, such as Windows' "
            "Deflate64. Unpack it and give the folder."
        )
    return archive


def spelled(path: str | bytes) -> str:
    r"""A path that is not UTF-8, as after unpacking an old zip, as text: `Zo\xeb.jpg`."""
    data = path if isinstance(path, bytes) else path.encode(errors="surrogateescape")
    return data.decode(errors="backslashreplace")


def _locate(address: str) -> tuple[fs.FileSystem, str | bytes]:
    """With what `spelled` escaped as bytes again."""
    system, path = storage._locate(address)
    if "\\x" not in path or storage.is_remote(address) or os.path.lexists(path):
        return system, path
    return system, ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), path.encode())


def _walk(folder: bytes, above: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    """The files below a folder. Links are followed, but not to a folder that they lie in."""
    real = os.path.join(os.path.realpath(folder), b"")
    if not os.path.isdir(folder) or any(outer.startswith(real) for outer in above):
        return
    for entry in [*os.scandir(folder)]:
        if os.path.isfile(entry):
            yield entry.name
        else:
            yield from (entry.name + b"/" + name for name in _walk(entry.path, (*above, real)))


def _found(folder: str) -> Iterator[tuple[str, fs.FileInfo]]:
    """The files directly in a folder, by their `spelled` names."""
    system, path = _locate(folder)
    prefix = spelled(path)
    selector = fs.FileSelector(path, allow_not_found=True)
    for info in system.get_file_info(selector):
        try:
            whole = info.path
        except UnicodeDecodeError as error:
            whole = spelled(error.object)
        if info.is_file:
            yield whole.removeprefix(prefix).lstrip("/"), info


def _listing(folder: str) -> dict[str, str]:
    """One request for a folder's stamps, where asking file by file would take one each on S3."""
    try:
        return {name: f"{info.size} {info.mtime_ns}" for name, info in _found(folder)}
    except (NotADirectoryError, PermissionError):
        return {}


def _stat(address: str) -> str | None:
    """Not from a listing, which lacks a name in another letter case that a Mac's disk opens."""
    try:
        found = os.stat(_locate(address)[1])
    except (OSError, ValueError):
        return None
    return f"{found.st_size} {found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else None


@functools.lru_cache(maxsize=2)
def _open_zip(address: str, stamp: str) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Kept open, since reading a large zip's directory costs more than a shard's photos."""
    archive = zipfile.ZipFile(storage.open_file(address))
    files = (member for member in archive.infolist() if not member.is_dir())
    return archive, {_member_name(member): member for member in files}


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Python then reads it as DOS's code page."""
    name = member.filename
    if not member.flag_bits & SAYS_UTF_8:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return _plain(name.replace("\\", "/"))


def _plain(name: str) -> str:
    """macOS also stores an accent apart from its letter, unlike a table that names the file."""
    return unicodedata.normalize("NFC", posixpath.normpath(name))
