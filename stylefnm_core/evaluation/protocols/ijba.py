"""IJB-A: ten splits, each with pairs of templates and an open-set search."""

import re
from collections import defaultdict

import numpy as np

from stylefnm_core.data.layouts import ijba
from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.face_sets import FaceSet
from stylefnm_core.evaluation.metrics import Ints
from stylefnm_core.evaluation.protocols.protocol import (
    Pairs,
    Protocol,
    Searches,
    Templates,
    dealt,
    number_people,
)
from stylefnm_core.evaluation.settings import Settings

FIGURES = (
    "tar_at_far_0.01",
    "tar_at_far_0.001",
    "rank1",
    "rank5",
    "tpir_at_fpir_0.1",
    "tpir_at_fpir_0.01",
    "eer",
    "auc",
)


class _Reader:
    """It numbers faces and templates as it meets them. Splits share most of theirs."""

    def __init__(self, data: FaceSet) -> None:
        self.data = data
        self.known = {(ijba.stem(face.source), face.subject): face for face in data.faces}
        self.faces: list[Entry] = []
        self.numbers: dict[tuple[str, str], int] = {}
        self.templates: dict[tuple[tuple[int, ...], ...], int] = {}

    def read_templates(self, kind: str, split: str) -> dict[str, int]:
        """Our number for each of the list's template ids."""
        name = ijba.LISTS[kind].format(split)
        media: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in ijba.read_faces(self.data.read_list(name), name):
            key = ijba.face_key(row)
            if key not in self.known:
                raise self.data.lacks([row.cells["file"]])
            if key not in self.numbers:
                self.numbers[key] = len(self.faces)
                self.faces.append(self.known[key])
            media[row.cells["template_id"]][row.cells["media_id"]].append(self.numbers[key])
        if not media:
            raise self.damaged(name, "it lists no templates")
        return {
            label: self.templates.setdefault(tuple(map(tuple, own.values())), len(self.templates))
            for label, own in media.items()
        }

    def read_pairs(self, split: str) -> list[tuple[int, int]]:
        name, templates = ijba.LISTS["pairs"].format(split), self.read_templates("templates", split)
        text = self.data.read_list(name).decode(errors="replace")
        labels = re.findall(r'(\d+)[" ]*[,;\t][" ]*(\d+)', text)
        if not labels or not all(a in templates and b in templates for a, b in labels):
            raise self.damaged(name, "it does not pair the templates of its split")
        return [(templates[reference], templates[probe]) for reference, probe in labels]

    def damaged(self, name: str, cause: str) -> UserError:
        return UserError(f"{name} in {self.data} is damaged: {cause}. Download it again.")


def ijba_splits(data: FaceSet, settings: Settings) -> Protocol:
    splits, reader = settings.chosen_folds([*map(str, ijba.SPLITS)]), _Reader(data)
    compared = [reader.read_pairs(split) for split in splits]
    galleries, asked = (
        [np.array([*reader.read_templates(kind, split).values()]) for split in splits]
        for kind in ("gallery", "probes")
    )
    templates, people = Templates.of([*reader.templates]), number_people(reader.faces)
    person = people[templates.first]
    (reference, probe), searched = np.concatenate(compared).T, np.concatenate(asked)
    pair_fold: Ints
    search_fold: Ints
    if len(splits) > 1:
        pair_fold, search_fold = (
            np.repeat(np.arange(len(splits)), [*map(len, parts)]) for parts in (compared, asked)
        )
    else:  # there is no other split to learn from
        folds = dealt(person[np.concatenate([probe, searched])])
        pair_fold, search_fold = np.split(folds, [len(probe)])
        galleries, splits = galleries * (int(folds.max()) + 1), []
    pairs = Pairs(reference, probe, person[reference] == person[probe], pair_fold)
    searches = Searches(tuple(galleries), searched, search_fold)
    return Protocol(reader.faces, people, templates, pairs, searches, FIGURES, tuple(splits))
