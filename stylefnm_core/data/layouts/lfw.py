"""Labeled Faces in the Wild (Huang et al. 2007): `Name/Name_0001.jpg`, and `pairs.txt`."""

import posixpath
import re

from stylefnm_core import storage
from stylefnm_core.data.layouts.listing import PHOTO, Entry, Listing, PrepareOptions, find_root
from stylefnm_core.data.photo_files import open_files

NAME = "LFW"
PAIRS = "pairs.txt"
PATTERN = rf"(?P<person>[^/]+)/(?P=person)_(?P<number>\d{{4}}){PHOTO}"


def list_lfw(address: str, options: PrepareOptions) -> Listing:
    files = find_root(address, PATTERN, NAME, "Aaron_Peirsol/Aaron_Peirsol_0001.jpg")
    entries = [
        Entry(name, subject=f"lfw/{photo['person']}", split="test")
        for name in files.names()
        if (photo := re.fullmatch(PATTERN, name, re.IGNORECASE))
    ]
    return Listing(entries, files, _pairs(address))


def _pairs(address: str) -> dict[str, bytes]:
    """It is a download of its own, so it may lie among the photos or beside them."""
    everything = open_files(address)
    if inside := [name for name in everything.names() if posixpath.basename(name) == PAIRS]:
        return {PAIRS: everything.read(min(inside, key=len))}
    beside = storage.join(posixpath.dirname(everything.address), PAIRS)
    return {PAIRS: storage.read(beside)} if storage.is_file(beside) else {}
