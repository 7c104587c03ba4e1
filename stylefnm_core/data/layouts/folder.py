"""A user's own photos: `[wild|normal/][PERSON/…/]PHOTO`."""

import posixpath
import re

from stylefnm_core.data.layouts.listing import PHOTO, Entry, Listing, PrepareOptions
from stylefnm_core.data.manifest import ROLES
from stylefnm_core.data.photo_files import open_files
from stylefnm_core.data.summary import SHEET
from stylefnm_core.errors import UserError

# Any other file is tried, so that a photo with a wrong ending is read, or at least listed.
DOCUMENT = r"\.(?:txt|md|pdf|html?|[ct]sv|xlsx?|jsonl?|ya?ml|xml|xmp|aae|tem|parquet|zip)"


def list_folder(address: str, options: PrepareOptions) -> Listing:
    files = open_files(address)
    names = [name for name in files.names() if posixpath.basename(name) != SHEET]
    photos = [name for name in names if re.search(f"{PHOTO}$", name, re.IGNORECASE)]
    root = _root(photos)
    names = [
        name
        for name in names
        if name.startswith(root) and not re.search(f"{DOCUMENT}$", name, re.IGNORECASE)
    ]
    if not names:
        raise UserError(
            f"{address} holds no photos. Give a folder or zip of JPEG, PNG, WebP, TIFF, BMP, HEIC "
            "or AVIF files."
        )
    default_role = options.role or _role(posixpath.basename(files.address)) or "wild"
    entries = []
    for name in names:
        folders = name.removeprefix(root).split("/")[:-1]
        role = _role(folders[0]) if folders else None
        subject = next(iter(folders[1:] if role else folders), None)
        entries.append(Entry(name, subject, role or default_role))
    return Listing(entries, files)


def _role(folder: str) -> str | None:
    return folder.lower() if folder.lower() in ROLES else None


def _root(photos: list[str]) -> str:
    """The folders that enclose every photo, as a zip's top folder does, down to any role's."""
    root = ""
    for folder in posixpath.commonpath([*map(posixpath.dirname, photos)] or [""]).split("/"):
        if not folder or _role(folder):
            break
        root += f"{folder}/"
    return root
