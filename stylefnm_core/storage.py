"""Files by address: a local path or `s3://bucket/key`, with the standard AWS settings."""

import functools
import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from stylefnm_core.errors import UserError

S3 = "s3://"
UNFINISHED = ".unfinished"


def is_remote(address: str) -> bool:
    if re.match(r"\w+://", address) and not address.startswith(S3):
        raise UserError(f"{address} is not an address that can be used. Give a path or {S3}.")
    return address.startswith(S3)


def absolute(address: str) -> str:
    """The same address in a form that means the same from any working directory."""
    return (
        address.rstrip("/") if is_remote(address) else os.path.abspath(Path(address).expanduser())
    )


def join(address: str, *names: str) -> str:
    return "/".join([address.rstrip("/"), *names])


@functools.cache
def _bucket(name: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(S3 + name)[0]
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot reach {S3}{name}: {error}. Check the AWS settings.") from error


def _locate(address: str) -> tuple[fs.FileSystem, str]:
    address = absolute(address)
    if re.search("[\udc80-\udcff]", address):  # as Python holds bytes that it cannot decode
        raise UserError(f"The name of {address!a} is not UTF-8. Rename it, or choose another.")
    if not is_remote(address):
        return fs.LocalFileSystem(), address
    path = address.removeprefix(S3)
    return _bucket(path.partition("/")[0]), path


def _kind(address: str) -> fs.FileType:
    system, path = _locate(address)
    try:
        return system.get_file_info(path).type
    except OSError as error:
        remedy = "Check the AWS settings" if is_remote(address) else "Check the path"
        raise UserError(f"Cannot reach {address}: {error}. {remedy}.") from error


def is_file(address: str) -> bool:
    return bool(_kind(address) == fs.FileType.File)


def is_folder(address: str) -> bool:
    return bool(_kind(address) == fs.FileType.Directory)


def files(folder: str) -> list[str]:
    """Every file below `folder`, as sorted relative paths; none if it does not exist."""
    system, path = _locate(folder)
    found = system.get_file_info(fs.FileSelector(path, recursive=True, allow_not_found=True))
    return sorted(
        info.path.removeprefix(path).lstrip("/")
        for info in found
        if info.is_file and not info.path.endswith(UNFINISHED)
    )


def open_file(address: str) -> pa.NativeFile:
    """A seekable reader, so that Parquet and zip files are fetched only in part."""
    system, path = _locate(address)
    return system.open_input_file(path)


def read(address: str) -> bytes:
    with open_file(address) as file:
        return bytes(file.read())


def write(address: str, data: bytes) -> None:
    """Write whole or not at all: by rename on a disk, and by its nature on S3."""
    system, path = _locate(address)
    if is_remote(address):
        with system.open_output_stream(path, compression=None) as stream:
            stream.write(data)
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(uuid.uuid4().hex + UNFINISHED)
    draft.write_bytes(data)
    draft.replace(target)


def read_json(address: str) -> Any:
    return json.loads(read(address))


def write_json(address: str, value: Any) -> None:
    write(address, json.dumps(value, indent=1, allow_nan=False).encode())


def remove_folder(address: str) -> None:
    system, path = _locate(address)
    system.delete_dir(path)
