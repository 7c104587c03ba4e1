"""Turn a data set into a manifest: list it, split its people, then crop and shard its photos."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from stylefnm_core import storage
from stylefnm_core.data import manifest
from stylefnm_core.data.layouts import list_photos
from stylefnm_core.data.layouts.listing import ALIGNED, Entry, Listing, PrepareOptions
from stylefnm_core.data.manifest import Manifest, Shard, shard_name
from stylefnm_core.data.photo_files import Files
from stylefnm_core.data.splits import assign_splits, lot
from stylefnm_core.data.summary import Summary, summarize, write_failures, write_sheet
from stylefnm_core.errors import UserError
from stylefnm_core.faces.cropping import Crop, crop_photo, loose_crop
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import BadPhoto, Photo
from stylefnm_core.faces.templates import moved
from stylefnm_core.formats import Format
from stylefnm_core.mapping import Mapper, in_process

__all__ = ["PrepareOptions", "Summary", "prepare"]

ELSEWHERE = "Give a new or empty folder as --out."
PLAN = Format("preparation", 1, ELSEWHERE)  # written first: it says which run the shards are of
LABELS = ("source", "subject", "role", "split", "yaw", "light", "attributes")
LISTS = "protocol"  # the folder that keeps a benchmark's pairs and folds
DEFAULTS = PrepareOptions()


def prepare(
    layout: str,
    source: str,
    out: str,
    options: PrepareOptions = DEFAULTS,
    mapper: Mapper = in_process,
    progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """Write the manifest of `source` to `out`, or finish one that the same call began.

    `progress` is told the photos done and their total. Mistakes in the arguments are raised
    before anything is written or mapped.
    """
    out = storage.absolute(out)
    listing = list_photos(layout, source, options)
    entries = assign_splits(listing.entries, options.validation, options.seed)
    entries.sort(key=lambda entry: lot("order", options.seed, entry.source))
    origin = {"layout": layout, **asdict(options), "content": _digest(entries, listing)}
    existing = _check_out(out, origin)
    if manifest.FORMAT.is_at(out):
        return summarize(Manifest.open(out))

    count = math.ceil(len(entries) / options.shard_rows)
    parts = [(number, entries[number::count]) for number in range(count)]
    shards = {
        name: manifest.describe_shard(name, storage.read(storage.join(out, name)))
        for name in map(shard_name, range(count))
        if name in existing
    }
    todo = [(number, part) for number, part in parts if shard_name(number) not in shards]
    cropper = Cropper.of(listing, options, (entry for _, part in todo for entry in part))
    writer = functools.partial(_write_shard, out, cropper)
    _begin(out, origin)
    for name, data in listing.lists.items():
        storage.write(storage.join(out, LISTS, name), data)

    report = progress or (lambda done, total: None)
    done = len(entries) - sum(len(part) for _, part in todo)
    report(done, len(entries))
    for shard, (_, part) in zip(mapper(writer, todo) if todo else (), todo, strict=True):
        shards[shard.name] = shard
        done += len(part)
        report(done, len(entries))
    return _finish(Manifest(out, tuple(shards[name] for name in sorted(shards)), origin))


@dataclass(frozen=True)
class Cropper:
    """From a listed photo to its manifest row. It may be sent to other machines."""

    files: Files | None
    options: PrepareOptions
    detector: Detector | None

    @classmethod
    def of(cls, listing: Listing, options: PrepareOptions, entries: Iterable[Entry]) -> "Cropper":
        """It loads the detector only if one of `entries` needs it."""
        options = replace(options, refine_boxes=options.refine_boxes or listing.rough_boxes)
        detects = any(_detects(entry, options) for entry in entries)
        return cls(listing.files, options, Detector.load() if detects else None)

    def __call__(self, entry: Entry) -> dict[str, Any]:
        row = {label: getattr(entry, label) for label in LABELS}
        try:
            crop = self._crop(entry)
        except BadPhoto as bad:
            return row | {"status": bad.reason}
        if entry.dense_landmarks:
            row["dense_landmarks"] = moved(entry.dense_landmarks, crop.transform).ravel().tolist()
        return row | {
            "status": manifest.OK if crop.found else "no_face",
            "crop": manifest.encode_crop(crop.image),
            "landmarks": crop.landmarks.ravel().tolist(),
            "transform": crop.transform.ravel().tolist(),
        }

    def _crop(self, entry: Entry) -> Crop:
        if entry.shot:
            from stylefnm_core.data.heads import render

            image, landmarks = render(entry.shot)
            return loose_crop(Photo(image), landmarks)
        assert self.files
        return crop_photo(
            self.files.photo(entry.source),
            self.detector if _detects(entry, self.options) else None,
            landmarks=entry.landmarks,
            box=entry.box,
            aligned=ALIGNED.get(self.options.aligned or ""),
        )


def _write_shard(out: str, cropper: Cropper, part: tuple[int, list[Entry]]) -> Shard:
    number, entries = part
    entries = sorted(entries, key=lambda entry: (entry.split, entry.role))
    return manifest.write_shard(out, number, [*map(cropper, entries)])


def _detects(entry: Entry, options: PrepareOptions) -> bool:
    placed = entry.shot or entry.landmarks or options.aligned
    return not placed and (entry.box is None or options.refine_boxes)


def _digest(entries: list[Entry], listing: Listing) -> str:
    """It changes when a label or a file does."""
    stamps = listing.files.stamps(entry.source for entry in entries) if listing.files else {}
    digest = hashlib.sha256(b"".join(listing.lists.values()))
    for entry in entries:
        digest.update(repr((entry, stamps.get(entry.source))).encode())
    return digest.hexdigest()


def _check_out(out: str, origin: dict[str, Any]) -> set[str]:
    """The files that this same run has left in `out`. Anything else there is refused."""
    if storage.is_file(out):
        raise UserError(f"{out} is a file. {ELSEWHERE}")
    existing = set(storage.files(out))
    if not existing:
        return existing
    if not PLAN.is_at(out):
        raise UserError(f"{out} already holds other files, such as {min(existing)}. {ELSEWHERE}")
    earlier = PLAN.read(out)
    for name, value in origin.items():
        if earlier.get(name) != value:
            cause = f"with {name} {earlier.get(name)}, not {value}"
            if name == "content":
                cause = "from other photos or labels, or from files that have changed since"
            raise UserError(f"{out} holds a set that was prepared {cause}. {ELSEWHERE}")
    return existing


def _begin(out: str, origin: dict[str, Any]) -> None:
    try:
        PLAN.write(out, origin)
    except OSError as error:
        raise UserError(f"{out} cannot be written to: {error}. {ELSEWHERE}") from error


def _finish(prepared: Manifest) -> Summary:
    summary = summarize(prepared)
    write_failures(summary)
    if not summary.usable:
        first = summary.failures[0]
        raise UserError(
            f"No photo could be used; {summary.failure_list} says why. "
            f"{first['source']}: {BadPhoto(first['status'])}"
        )
    write_sheet(summary)
    prepared.finish()
    return summary
