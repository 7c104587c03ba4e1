"""Sorting probes into groups: by who is in them, and by how they were photographed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stylefnm_core.data import tables
from stylefnm_core.data.summary import pose
from stylefnm_core.evaluation.extraction import Seen
from stylefnm_core.evaluation.figures import Bootstrap, Draws, estimate, is_error
from stylefnm_core.evaluation.metrics import Floats, Ints
from stylefnm_core.evaluation.protocols.protocol import Protocol
from stylefnm_core.faces.measures import SKIN_BANDS, skin_band

UNKNOWN = "unknown"
SKIN_TONE = "skin_tone"
FRONTAL_YAW, EVEN_LIGHT = 15, 0.85  # the limits of a well-lit frontal
MOST_GROUPS = 24  # an attribute with more values is a name or a note
MOST_NUMBERS = 8  # one with more numbers than this, such as age, is cut into quarters
NO_LABEL = tables.NO_NUMBER - {"none"}  # which is an answer, as in "glasses: none"
NOT_GROUPS = ("fold",)

Labels = Sequence[str | None]  # one for each template


@dataclass(frozen=True)
class Frontals:
    """Each person's real, well-lit frontal photos, none of which is ever a probe."""

    faces: dict[int, list[int]]  # by person, the most evenly lit first
    skin_tone: Floats  # by person: the median of those in colour, or NaN

    @classmethod
    def of(cls, protocol: Protocol, photos: Seen) -> "Frontals":
        measured = photos.measures
        is_normal = np.array([face.role == "normal" for face in protocol.faces])
        labelled = np.array([abs(face.yaw or 0) for face in protocol.faces])
        straight = np.maximum(labelled, np.abs(measured["yaw"])) <= FRONTAL_YAW
        fit = photos.found & (is_normal | straight & (measured["evenness"] >= EVEN_LIGHT))
        photo = [(face.source, face.box) for face in protocol.faces]
        probes = {photo[face] for face in protocol.templates.members(protocol.probes)}
        fit &= [each not in probes for each in photo]
        faces = defaultdict(list)
        for face in sorted(np.flatnonzero(fit), key=lambda face: -measured["evenness"][face]):
            faces[int(protocol.people[face])].append(int(face))
        tones = np.full(protocol.people.max() + 1, np.nan)
        for person, own in faces.items():
            if coloured := [face for face in own if measured["colour"][face]]:
                tones[person] = np.median(measured[SKIN_TONE][coloured])
        return cls(dict(faces), tones)

    @property
    def best(self) -> Ints:
        return np.array([self.faces[person][0] for person in sorted(self.faces)], int)


@dataclass(frozen=True)
class Grouping:
    """One way to divide the templates."""

    groups: dict[str, Ints]  # the templates of each that has a probe; UNKNOWN comes last
    source: str  # "labelled" or "measured"

    @classmethod
    def of(cls, protocol: Protocol, labels: Labels, source: str = "labelled") -> "Grouping":
        members = defaultdict(list)
        for template, label in enumerate(labels):
            members[label or UNKNOWN].append(template)
        asked = {labels[template] or UNKNOWN for template in protocol.probes}
        return cls({name: np.array(members[name]) for name in sorted(asked, key=_order)}, source)

    @property
    def known(self) -> list[str]:
        return [name for name in self.groups if name != UNKNOWN]


def _order(label: str) -> tuple[Any, ...]:
    number = re.match(r"±?(-?\d+(?:\.\d+)?)", label)
    band = [*SKIN_BANDS, label].index(label)
    return label == UNKNOWN, band, float(number[1]) if number else np.inf, label


def by_attribute(protocol: Protocol, frontals: Frontals) -> tuple[dict[str, Grouping], list[str]]:
    """Skin tone, gender, then the rest; and the attributes that have too many values."""
    faces = [protocol.faces[face] for face in protocol.templates.first]
    names = {name for face in faces for name in face.attributes}.difference(NOT_GROUPS)
    groupings = {}
    if SKIN_TONE not in names:
        bands = [None if np.isnan(tone) else skin_band(tone) for tone in frontals.skin_tone]
        labels = [bands[person] for person in protocol.person]
        groupings[SKIN_TONE] = Grouping.of(protocol, labels, "measured")
    for name in sorted(names, key=lambda name: (name != SKIN_TONE, name != "gender", name)):
        labels = _tidy([face.attributes.get(name) for face in faces])
        groupings[name] = Grouping.of(protocol, _quartered(_agreed(protocol, name, labels)))
    crowded = [name for name, grouping in groupings.items() if len(grouping.known) > MOST_GROUPS]
    return {
        name: grouping
        for name, grouping in groupings.items()
        if name not in crowded and len(grouping.known) > (name != SKIN_TONE)
    }, crowded


def by_condition(protocol: Protocol, photos: Seen) -> dict[str, Grouping]:
    """Yaw is estimated where the labels are missing or all the same."""
    templates = protocol.templates

    def poses(yaws: Floats) -> list[str | None]:
        return [None if np.isnan(yaw) else f"±{pose(yaw)}°" for yaw in templates.mean(np.abs(yaws))]

    yaw = Grouping.of(protocol, poses(np.array([face.yaw for face in protocol.faces], float)))
    if UNKNOWN in yaw.groups or len(yaw.groups) < 2:
        estimated = np.where(photos.found, photos.measures["yaw"], np.nan)
        yaw = Grouping.of(protocol, poses(estimated), "measured")
    labelled = {"light": [face.light for face in protocol.faces], **protocol.conditions}
    others = {
        name: Grouping.of(protocol, _tidy([labels[face] for face in templates.first]))
        for name, labels in labelled.items()
    }
    return {"yaw": yaw} | {n: g for n, g in others.items() if 1 < len(g.known) <= MOST_GROUPS}


def _tidy(labels: Labels) -> list[str | None]:
    plain = (tables.label(label or "") for label in labels)
    return [None if label in NO_LABEL else label for label in plain]


def _agreed(protocol: Protocol, name: str, labels: Labels) -> Labels:
    """A trait of the person that is stated on only some of their photos holds for all of them."""
    if name not in (SKIN_TONE, "gender", "sex", "ethnicity", "race"):
        return labels
    stated = {person: label for person, label in zip(protocol.person, labels, strict=True) if label}
    return [
        label or stated.get(person) for person, label in zip(protocol.person, labels, strict=True)
    ]


def _quartered(labels: Labels) -> Labels:
    distinct = set(filter(None, labels))
    if len(distinct) <= MOST_NUMBERS or not all(
        re.fullmatch(r"-?\d+([.,]\d+)?", t) for t in distinct
    ):
        return labels
    numbers = np.array([(label or "nan").replace(",", ".") for label in labels], float)
    quarters = np.nanquantile(numbers, (0.25, 0.5, 0.75)).searchsorted(numbers)
    quarters[np.isnan(numbers)] = -1
    ranges = {q: numbers[quarters == q] for q in np.unique(quarters[quarters >= 0])}
    names = {q: f"{own.min():g} to {own.max():g}" for q, own in ranges.items()}
    return [names.get(quarter) for quarter in quarters]


def compare(grouping: Grouping, bootstrap: Bootstrap) -> dict[str, Any]:
    """Every figure of every group, and the gap between the best and the worst."""
    summaries, draws = {}, {}
    for name, templates in grouping.groups.items():
        members = np.zeros(len(bootstrap.protocol.person), bool)
        members[templates] = True
        summaries[name], draws[name] = bootstrap.of_group(bootstrap.group(members))
    known = {name: draws[name] for name in grouping.known}
    people = {name: summary["people"] for name, summary in summaries.items()}
    gaps = {column: _gaps(known, column, people) for column in bootstrap.outcomes}
    return {"source": grouping.source, "groups": summaries, "worst_gap": gaps}


def _gaps(draws: dict[str, Draws], column: str, people: dict[str, int]) -> dict[str, Any]:
    by_figure: dict[str, dict[str, Floats]] = defaultdict(dict)
    for group, own in draws.items():
        for figure, values in own[column].items():
            if not np.isnan(values[0]):
                by_figure[figure][group] = -values if is_error(figure) else values
    gaps = {}
    for figure, merits in by_figure.items():
        if len(merits) > 1:
            ranked = sorted((values[0], group) for group, values in merits.items())
            worst, best = ranked[0][1], ranked[-1][1]
            gap = estimate(merits[best] - merits[worst], min(people[best], people[worst]))
            gaps[figure] = gap | {"worst": worst, "best": best}
    return gaps
