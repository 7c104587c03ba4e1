"""Celebrities in Frontal-Profile (Sengupta et al. 2016): 500 people in ten disjoint folds."""

import re

from stylefnm_core.data.layouts.listing import Entry, Listing, PrepareOptions, find_root, incomplete
from stylefnm_core.data.photo_files import Files
from stylefnm_core.errors import UserError

NAME = "CFP"
TEST_FOLDS = (8, 9, 10)
FRONTALS, PROFILES = "Protocol/Pair_list_F.txt", "Protocol/Pair_list_P.txt"
FOLDS = range(1, 11)
PAIRS = "Protocol/Split/{views}/{fold:02d}/{kind}.txt"
SAME_PAIRS = {fold: PAIRS.format(views="FP", fold=fold, kind="same") for fold in FOLDS}
LISTS = r"Protocol/.*\.txt"
PATTERN = r"Data/Images/(\d+)/(?:frontal|profile)/\d+\.jpg"
EAR, NOSE = 0, 21  # among a profile's 30 fiducial points


def list_cfp(address: str, options: PrepareOptions) -> Listing:
    files = find_root(address, PATTERN, NAME, "Data/Images/001/frontal/01.jpg")
    names = set(files.names())
    if missing := [
        name for name in (FRONTALS, PROFILES, *SAME_PAIRS.values()) if name not in names
    ]:
        raise incomplete(files, NAME, missing)
    lists = {name: files.read(name) for name in sorted(names) if re.fullmatch(LISTS, name)}
    frontals, profiles = (
        pair_list(lists[name], f"{files}/{name}") for name in (FRONTALS, PROFILES)
    )
    photos = [*frontals.values(), *profiles.values()]
    if missing := [name for name in photos if name not in names]:
        raise incomplete(files, NAME, missing)

    folds = {
        _person(frontals[number]): fold
        for fold, name in SAME_PAIRS.items()
        for number in re.findall(rb"(\d+),", lists[name])
        if number in frontals
    }
    entries = []
    for name in photos:
        person = _person(name)
        if person not in folds:
            raise UserError(
                f"Person {person} is in no fold of {files}/Protocol/Split/FP. Download CFP again."
            )
        entries.append(
            Entry(
                name,
                subject=f"cfp/{person}",
                split="test" if folds[person] in TEST_FOLDS else None,
                yaw=_profile_yaw(files, name, names) if "/profile/" in name else 0,
                attributes={"fold": str(folds[person])},
            )
        )
    return Listing(entries, files, lists)


def pair_list(data: bytes, name: str) -> dict[bytes, str]:
    """Photos by the number that the protocol's pairs call them."""
    lines = re.findall(rb"(\d+)\s+\.\./(Data/Images/[\w/.]+)", data)
    if not lines:
        raise UserError(f"{name} lists no photos. Download CFP again.")
    return {number: path.decode() for number, path in lines}


def _person(photo: str) -> str:
    return photo.split("/")[2]


def _profile_yaw(files: Files, photo: str, names: set[str]) -> float:
    """Profiles face both ways, and only the fiducials say which: without them it is +90."""
    name = photo.replace("Images", "Fiducials").replace(".jpg", ".txt")
    columns = re.findall(rb"(-?[\d.]+),", files.read(name)) if name in names else []
    return -90 if len(columns) > NOSE and float(columns[NOSE]) < float(columns[EAR]) else 90
