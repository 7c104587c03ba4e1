"""Running the networks: once over the photos, and once over what the model draws from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.data.manifest import OK, row_face
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.cache import Cache, Values
from stylefnm_core.evaluation.face_sets import FaceSet, Reader, storage_order
from stylefnm_core.evaluation.metrics import Flags, Floats, Ints
from stylefnm_core.evaluation.networks import Model
from stylefnm_core.experts import Expert
from stylefnm_core.faces import measures
from stylefnm_core.faces.reading import REASONS
from stylefnm_core.faces.templates import PASSPORT, Image, Points, align
from stylefnm_core.inference.redraw import embed_outputs, redraw, redraw_rows

STATUSES = (OK, *REASONS)
MEASURES = (
    "status",  # its place in STATUSES
    "yaw",
    "skin_tone",
    "colour",
    "evenness",
    "asymmetry",
    "sharpness",
    "background",
    "background_deviation",
)
PHOTO_TABLE = "photos"


@dataclass(frozen=True)
class Seen:
    """A row for each face. One that was not read, or not drawn, has zero features and NaNs."""

    measures: dict[str, Floats]
    features: dict[str, NDArray[np.float32]]  # by the network's key

    def has(self, status: str) -> Flags:
        return np.asarray(self.measures["status"] == STATUSES.index(status))

    @property
    def found(self) -> Flags:
        return self.has(OK)

    @property
    def readable(self) -> Flags:
        return ~np.isnan(self.measures["sharpness"])

    def joined(self, networks: Sequence[Expert], faces: Ints) -> NDArray[np.float32]:
        return np.hstack([self.features[network.key][faces] for network in networks])


def see_photos(
    data: FaceSet,
    faces: Sequence[Entry],
    judges: Sequence[Expert],
    cache: Cache,
    model: Model | None = None,
    drawn: Ints | None = None,
) -> tuple[Seen, list[bytes]]:
    """The model's experts see only the faces that will be `drawn`. Gives the faces' keys too."""
    keys, order = data.keys(faces, cache), np.array(storage_order(faces))
    stages = {"Judging photos": (order, judges)}
    if model and model.encoding.is_features and drawn is not None:
        is_drawn = np.isin(order, drawn)
        stages = {
            "Judging references": (order[~is_drawn], judges),
            "Judging photos": (order[is_drawn], [*judges, *model.experts]),
        }
    parts = []
    every_table: dict[str, Expert] = {}
    for stage, (part, networks) in stages.items():
        tables = {f"raw/{network.key}": network for network in networks}
        every_table |= tables
        values = cache.fill(
            stage,
            {PHOTO_TABLE: len(MEASURES)} | {name: own.size for name, own in tables.items()},
            [keys[number] for number in part],
            [faces[number] for number in part.tolist()],
            _PhotoWork(data.reader, tables),
            retry_failed=True,  # a photo that could not be read today may be tomorrow
        )
        parts.append((part, values))
    seen = _seen(parts, PHOTO_TABLE, every_table, len(faces))
    _check_missing(data, [*compress(faces, seen.has("missing"))])
    return seen, keys


def _check_missing(data: FaceSet, missing: Sequence[Entry]) -> None:
    """A worker on another machine may lack this one's files, and they would count as failures."""
    for face in missing:
        if data.reader([face])[0]["status"] != "missing":
            raise UserError(
                f"{face.source} of {data} is here, but a worker could not find it. Put the "
                "photos on S3 or a disk that every machine shares, or give --backend local."
            )


def see_outputs(
    model: Model,
    data: FaceSet,
    entries: Sequence[Entry],
    photos: Seen,
    keys: Sequence[bytes],
    faces: Ints,
    judges: Sequence[Expert],
    cache: Cache,
) -> Seen:
    faces = faces[photos.readable[faces]]
    if model.encoding.is_features:
        read, items = None, [*photos.joined(model.experts, faces)]
    else:  # other codes are too large to keep, so the photos are read again
        faces = faces[storage_order([entries[number] for number in faces.tolist()])]
        read, items = data.reader, [entries[number] for number in faces.tolist()]
    measured = f"outputs/{model.key}/{'detected' if model.detector else 'measured'}"
    tables = {f"outputs/{model.key}/{judge.key}": judge for judge in judges}
    values = cache.fill(
        "Judging outputs",
        {measured: len(MEASURES)} | {name: judge.size for name, judge in tables.items()},
        [keys[number] for number in faces],
        items,
        _OutputWork(read, model, measured, tables),
    )
    return _seen([(faces, values)], measured, tables, len(keys))


@dataclass(frozen=True)
class _PhotoWork:
    read: Reader
    networks: dict[str, Expert]

    def __call__(self, tables: Sequence[str], faces: Sequence[Entry]) -> Values:
        rows = self.read(faces)
        crops = {number: row_face(row) for number, row in enumerate(rows) if row.get("crop")}
        values = {}
        if PHOTO_TABLE in tables:
            measured = np.full((len(rows), len(MEASURES)), np.nan, np.float32)
            measured[:, 0] = [STATUSES.index(row["status"]) for row in rows]
            for number, (crop, points) in crops.items():
                measured[number, 1:] = _measure(align(crop, points, PASSPORT), points)
            values[PHOTO_TABLE] = measured
        for name, network in self.networks.items():
            if name in tables:
                values[name] = np.full((len(rows), network.size), np.nan, np.float32)
                aligned = [align(*crop, network.template) for crop in crops.values()]
                values[name][[*crops]] = network.embed(np.array(aligned, np.uint8))
        return values


@dataclass(frozen=True)
class _OutputWork:
    read: Reader | None  # None where the items are codes already
    model: Model
    measured: str
    judges: dict[str, Expert]

    def __call__(self, tables: Sequence[str], items: Sequence[Any]) -> Values:
        if self.read:
            outputs = redraw_rows(self.model.decoder, self.model.encoding, self.read(items))
        else:
            outputs = redraw(self.model.decoder, np.stack(items))
        values = {n: embed_outputs([j], outputs) for n, j in self.judges.items() if n in tables}
        if self.measured in tables:
            values[self.measured] = np.array([*map(self._measure, outputs)], np.float32)
        return values

    def _measure(self, output: Image) -> list[float]:
        if not self.model.detector:
            return [np.nan, *_measure(output, None)]
        face = self.model.detector.main_face(output)
        points = face.landmarks if face and not face.turns else None
        return [STATUSES.index("no_face" if points is None else OK), *_measure(output, points)]


def _measure(passport: Image, landmarks: Points | None) -> list[float]:
    return [
        np.nan if landmarks is None else float(measures.yaw(landmarks)),
        measures.skin_tone(passport),
        measures.has_colour(passport),
        measures.light_evenness(passport),
        measures.asymmetry(passport),
        measures.sharpness(passport),
        *measures.background(passport),
    ]


def _seen(
    parts: Sequence[tuple[Ints, Values]], measured: str, networks: dict[str, Expert], count: int
) -> Seen:
    def spread(table: str, width: int) -> NDArray[np.float32]:
        everybody = np.full((count, width), np.nan, np.float32)
        for faces, values in parts:
            everybody[faces] = values.pop(table, np.nan)
        return everybody

    features = {
        network.key: np.nan_to_num(spread(name, network.size), copy=False)
        for name, network in networks.items()
    }
    return Seen(dict(zip(MEASURES, spread(measured, len(MEASURES)).T, strict=True)), features)
