"""Multi-PIE, London and any prepared set: a person's frontal is enrolled, the rest are probes."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stylefnm_core.data.layouts import london, multipie
from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.face_sets import FaceSet
from stylefnm_core.evaluation.protocols.protocol import Protocol, identification, person_name
from stylefnm_core.evaluation.settings import Settings
from stylefnm_core.people import person_hash

MULTIPIE_PEOPLE = {1: 99, 2: 137}  # session 1 has no subject 213
MULTIPIE_VIEWS = {(yaw, f"{light:02d}") for yaw in multipie.YAWS.values() for light in range(20)}


def frontal_first(face: Entry) -> tuple[bool, float, str]:
    return face.role != "normal", abs(face.yaw or 0), person_hash(face.source)


def by_person[Face: Entry](faces: Iterable[Face]) -> dict[str, list[Face]]:
    people = defaultdict(list)
    for face in faces:
        people[person_name(face)].append(face)
    return people


def multipie_search(data: FaceSet, settings: Settings) -> Protocol:
    people = by_person(_chosen(data, settings))
    protocol = _against_normals(data, people, "a 05_1 photo in light 07")
    notes = []
    expected = MULTIPIE_PEOPLE[data.setting]
    if settings.people in (None, "test") and len(people) < expected:
        notes.append(f"{len(people)} test people are here, where the protocol has {expected}.")
    views = defaultdict(set)
    for face in protocol.faces:
        recording = "{}, session {session}, recording {recording}"
        views[recording.format(face.subject, **face.attributes)].add((face.yaw, face.light))
    if absent := [(name, *view) for name in views for view in sorted(MULTIPIE_VIEWS - views[name])]:
        notes.append(_short_of(len(absent), "{}, yaw {}, light {}".format(*absent[0])))
    return replace(protocol, notes=tuple(notes))


def london_search(data: FaceSet, settings: Settings) -> Protocol:
    people = by_person(_chosen(data, settings))
    protocol = _against_normals(data, people, "neutral_front")
    views = [face.source.partition("/")[0].lower() for face in protocol.faces]
    expected = {*people}
    if settings.people in (None, "test"):
        expected = {f"london/{person:03d}" for person in london.TEST_PEOPLE}
    present = zip(map(person_name, protocol.faces), views, strict=True)
    absent = sorted({*itertools.product(expected, london.VIEWS)} - {*present})
    notes = (_short_of(len(absent), " in ".join(absent[0])),) if absent else ()
    return replace(protocol, conditions={"view": views}, notes=notes)


def prepared_search(data: FaceSet, settings: Settings) -> Protocol:
    """Somebody with a single photo is a stranger to the gallery."""
    gallery, probes = [], []
    for faces in by_person(_chosen(data, settings)).values():
        best, *rest = sorted(faces, key=frontal_first)
        gallery += [best] if rest else []
        probes += rest or [best]
    return _search(data, gallery, probes)


def _chosen(data: FaceSet, settings: Settings) -> list[Entry]:
    split = settings.people or "test"
    faces = [face for face in data.faces if split in (face.split, "all")]
    if not faces:
        present = " or ".join(sorted({str(face.split) for face in data.faces}))
        raise UserError(
            f"{data} has no {split} people. Give the whole data set, or --people {present}."
        )
    return faces


def _against_normals(data: FaceSet, people: dict[str, list[Entry]], normal: str) -> Protocol:
    """Faces are in the order of their paths, so a person's first session supplies the gallery."""
    enrolled = {
        name: next((face for face in faces if face.role == "normal"), None)
        for name, faces in people.items()
    }
    if missing := [f"{normal} of {name}" for name, face in enrolled.items() if not face]:
        raise data.lacks(missing)
    probes = [face for name in people for face in people[name] if face is not enrolled[name]]
    return _search(data, [*filter(None, enrolled.values())], probes)


def _search(data: FaceSet, gallery: Sequence[Entry], probes: Sequence[Entry]) -> Protocol:
    if len(gallery) < 2 or not probes:
        raise UserError(
            f"{data} has too few people to search among. It takes two people who each have a "
            "frontal and another photo: give more of the data set, or other --people."
        )
    return identification(gallery, probes)


def _short_of(count: int, example: str) -> str:
    return f"{count:,} of the protocol's photos are absent and not scored, such as {example}."
