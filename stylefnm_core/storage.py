"""Files by address: a local path or `s3://bucket/key`, with the standard AWS settings."""

import contextlib
import functools
import json
import os
import re
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from stylefnm_core.errors import UserError
from stylefnm_core.outages import outlasting

S3 = "s3://"
UNFINISHED = ".unfinished"


def is_remote(address: str) -> bool:
    if re.search(r"\b\w+://[^/]*[:@?]", address):  # not repeated, since it may hold a secret
        raise UserError(
            f"An address is {S3}BUCKET/PATH, with no key, password, port or option in it. Give "
            "those through the standard AWS settings, such as AWS_PROFILE and AWS_ENDPOINT_URL."
        )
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
    uri = f"{S3}{name}?allow_delayed_open=true"  # a small file is then one request, not three
    try:
        return outlasting(S3 + name, lambda: fs.FileSystem.from_uri(uri)[0])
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


def _at[Result](address: str, action: Callable[[fs.FileSystem, str], Result]) -> Result:
    return outlasting(address, functools.partial(action, *_locate(address)))


def _kind(address: str) -> fs.FileType:
    try:
        return _at(address, lambda system, path: system.get_file_info(path).type)
    except OSError as error:
        remedy = "Check the AWS settings" if is_remote(address) else "Check the path"
        raise UserError(f"Cannot reach {address}: {error}. {remedy}.") from error


def is_file(address: str) -> bool:
    return bool(_kind(address) == fs.FileType.File)


def is_folder(address: str) -> bool:
    return bool(_kind(address) == fs.FileType.Directory)


def _listing(folder: str, *, recursive: bool) -> dict[str, fs.FileInfo]:
    def listing(system: fs.FileSystem, path: str) -> dict[str, fs.FileInfo]:
        found = system.get_file_info(fs.FileSelector(path, True, recursive))
        return {info.path.removeprefix(path).lstrip("/"): info for info in found}

    return _at(folder, listing)


def files(folder: str) -> list[str]:
    """Every file below `folder`, as sorted relative paths; none if it does not exist."""
    found = _listing(folder, recursive=True)
    return sorted(name for name in found if found[name].is_file and not name.endswith(UNFINISHED))


def folders(folder: str) -> list[str]:
    """The names of those directly in `folder`."""
    return [name for name, info in _listing(folder, recursive=False).items() if not info.is_file]


def open_file(address: str) -> pa.NativeFile:
    """A seekable reader, so that Parquet and zip files are fetched only in part."""
    return _at(address, lambda system, path: system.open_input_file(path))


def reading[Result](address: str, use: Callable[[pa.NativeFile], Result]) -> Result:
    """What `use` makes of the open file. After an outage, it is called again."""

    def attempt(system: fs.FileSystem, path: str) -> Result:
        with system.open_input_file(path) as file:
            return use(file)

    return _at(address, attempt)


def read(address: str) -> bytes:
    return reading(address, lambda file: bytes(file.read()))


def write(address: str, data: bytes) -> None:
    """Write whole or not at all: by rename on a disk, and by its nature on S3."""

    def upload(system: fs.FileSystem, path: str) -> None:
        def send() -> None:
            with system.open_output_stream(path, compression=None) as stream:
                stream.write(data)

        # Ctrl-C reaches only the main thread. There, it would make Arrow commit an empty object.
        with ThreadPoolExecutor(1) as aside:
            aside.submit(send).result()

    def rename(_: fs.FileSystem, path: str) -> None:
        draft = Path(path).with_name(uuid.uuid4().hex + UNFINISHED)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    _at(address, upload if is_remote(address) else rename)


def copy_folder(source: str, target: str) -> None:
    for name in files(source):
        write(join(target, name), read(join(source, name)))


def read_json(address: str) -> Any:
    return json.loads(read(address))


def write_json(address: str, value: Any) -> None:
    write(address, json.dumps(value, indent=1, allow_nan=False).encode())


def remove_file(address: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _at(address, lambda system, path: system.delete_file(path))


def remove_folder(address: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _at(address, lambda system, path: system.delete_dir(path))


def remove_drafts(folder: str) -> None:
    """What killed writers left below `folder`. S3 hides the parts of an upload, but bills them."""
    if not is_remote(folder):
        for draft in Path(absolute(folder)).rglob(f"*{UNFINISHED}"):
            draft.unlink(missing_ok=True)
        return
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, prefix = join(folder, "").removeprefix(S3).partition("/")
    with contextlib.suppress(BotoCoreError, ClientError):  # a policy need not allow this
        s3 = boto3.Session().client("s3")
        pages = s3.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix)
        for upload in [upload for page in pages for upload in page.get("Uploads", ())]:
            s3.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
