"""What a benchmark asks: which templates are compared or searched, in which folds."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.data.splits import lot
from stylefnm_core.evaluation.metrics import Flags, Floats, Ints

PAIR_FIGURES = ("accuracy", "eer", "auc")
SEARCH_FIGURES = ("rank1", "rank5", "eer", "auc")
DEALT_FOLDS = 5  # where a protocol has none, its people are dealt into so many
MOST_IMPOSTORS = 200_000  # of the pairs that stand for a search


@dataclass(frozen=True)
class Templates:
    """Sets of faces that are compared as one. In most protocols, each is a single face."""

    faces: Ints  # template by template, and within one, medium by medium
    media: Ints  # where each medium starts in `faces`
    starts: Ints  # where each template starts in `media`

    @classmethod
    def of(cls, templates: Sequence[Sequence[Sequence[int]]]) -> "Templates":
        media = [*itertools.chain(*templates)]
        starts = (np.cumsum([0, *map(len, parts[:-1])]) for parts in (media, templates))
        return cls(np.array([*itertools.chain(*media)]), *starts)

    @classmethod
    def single(cls, count: int) -> "Templates":
        return cls(*[np.arange(count)] * 3)

    @cached_property
    def first(self) -> Ints:
        """Each template's first face."""
        return self.faces[self.media[self.starts]]

    @cached_property
    def owners(self) -> Ints:
        """For each of `faces`, its template."""
        return self.media[self.starts].searchsorted(np.arange(len(self.faces)), "right") - 1

    def members(self, templates: Ints) -> Ints:
        return np.unique(self.faces[np.isin(self.owners, templates)])

    def mean(self, values: Floats) -> Floats:
        return np.bincount(self.owners, values[self.faces]) / np.bincount(self.owners)

    def pool(self, features: Floats) -> Floats:
        """A video counts as much as one still: faces are summed by medium, then media are."""
        if len(self.starts) == len(self.faces) and np.array_equal(
            self.faces, np.arange(len(features))
        ):
            return features
        media = _unit(np.add.reduceat(features[self.faces], self.media))
        return _unit(np.add.reduceat(media, self.starts))


def _unit(features: Floats) -> Floats:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


@dataclass(frozen=True)
class Pairs:
    reference: Ints  # templates
    probe: Ints
    same: Flags
    fold: Ints

    @classmethod
    def of(cls, rows: Iterable[tuple[int, int, bool, int]]) -> "Pairs":
        reference, probe, same, fold = np.array([*rows], int).T
        return cls(reference, probe, same.astype(bool), fold)


@dataclass(frozen=True)
class Searches:
    galleries: tuple[Ints, ...]  # the templates that each fold's probes are looked for among
    probe: Ints
    fold: Ints


@dataclass(frozen=True)
class Protocol:
    faces: Sequence[Entry]
    people: Ints  # each face's person, numbered from 0
    templates: Templates
    pairs: Pairs
    searches: Searches | None = None
    figures: tuple[str, ...] = PAIR_FIGURES  # those that papers quote, the headline first
    folds: tuple[str, ...] = ()  # its own, over which those figures are averaged
    pairs_are_sampled: bool = False  # from the searches
    # of each face, besides its yaw and light
    conditions: dict[str, Sequence[str | None]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # how it falls short of the published protocol

    @cached_property
    def person(self) -> Ints:
        """Each template's person."""
        return self.people[self.templates.first]

    @cached_property
    def probes(self) -> Ints:
        """The templates that are ever a probe."""
        return np.union1d(
            self.pairs.probe, self.searches.probe if self.searches else self.pairs.probe
        )

    @cached_property
    def mated(self) -> Flags:
        """For each search, whether its person is in the gallery."""
        assert self.searches
        found = np.zeros(len(self.searches.probe), bool)
        for fold, gallery in enumerate(self.searches.galleries):
            own = self.searches.fold == fold
            found[own] = np.isin(self.person[self.searches.probe[own]], self.person[gallery])
        return found

    @property
    def fold_count(self) -> int:
        return len(self.searches.galleries) if self.searches else int(self.pairs.fold.max()) + 1

    @property
    def count(self) -> int:
        """The pairs or probes that its headline figure is of."""
        return len(
            (self.searches if self.searches and self.pairs_are_sampled else self.pairs).probe
        )


def person_name(face: Entry) -> str:
    return face.subject or face.source


def number_people(faces: Sequence[Entry]) -> Ints:
    """In an order that looks random and does not depend on that of the faces."""
    names = sorted({*map(person_name, faces)}, key=lot)
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers[person_name(face)] for face in faces], int)


def dealt(people: Ints) -> Ints:
    """Folds of equally many people, for trials whose probes are of `people`."""
    return np.unique(people, return_inverse=True)[1] % DEALT_FOLDS


def verification(
    faces: Sequence[Entry], pairs: Pairs, folds: Sequence[str], people: Ints | None = None
) -> Protocol:
    """Of pairs of single faces. One fold alone has no others to learn from, so it is dealt out."""
    people = number_people(faces) if people is None else people
    if len(folds) < 2:
        pairs, folds = (
            Pairs(pairs.reference, pairs.probe, pairs.same, dealt(people[pairs.probe])),
            (),
        )
    return Protocol(faces, people, Templates.single(len(faces)), pairs, folds=tuple(folds))


def identification(gallery: Sequence[Entry], probes: Sequence[Entry]) -> Protocol:
    """Of single faces in one gallery. Its faces are the gallery's, then the probes."""
    faces = [*gallery, *probes]
    people = number_people(faces)
    enrolled, asked = np.split(np.arange(len(faces)), [len(gallery)])
    fold = dealt(people[asked])
    searches = Searches((enrolled,) * (int(fold.max()) + 1), asked, fold)
    reference, probe = _comparisons(people[enrolled], people[asked])
    pairs = Pairs(reference, asked[probe], people[reference] == people[asked[probe]], fold[probe])
    templates = Templates.single(len(faces))
    return Protocol(faces, people, templates, pairs, searches, SEARCH_FIGURES, (), True)


def _comparisons(gallery: Ints, probes: Ints) -> tuple[Ints, Ints]:
    """Gallery and probe numbers of all pairs; or, of very many, each probe with one photo of its
    own person and an even sample of other people's."""
    each = max(1, MOST_IMPOSTORS // len(probes))
    if each >= len(gallery):
        probe, reference = np.divmod(np.arange(len(probes) * len(gallery)), len(gallery))
        return reference, probe
    random = np.random.default_rng(0)
    probe = np.repeat(np.arange(len(probes)), each)
    places = random.integers(len(gallery), size=(len(probes), 1)) + np.arange(each)
    reference = random.permutation(len(gallery))[places.ravel() % len(gallery)]
    others = gallery[reference] != probes[probe]

    order = np.argsort(gallery)
    first, end = (gallery[order].searchsorted(probes, side) for side in ("left", "right"))
    mated = np.flatnonzero(first < end)
    mates = order[random.integers(first[mated], end[mated])]
    return np.concatenate([mates, reference[others]]), np.concatenate([mated, probe[others]])
