"""Scoring a decoder during training, on people that it never trained on."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.data.manifest import OK, Manifest, row_crop
from stylefnm_core.evaluation.columns import Features, score
from stylefnm_core.evaluation.face_sets import Stored, fetch
from stylefnm_core.evaluation.figures import Bootstrap
from stylefnm_core.evaluation.protocols.galleries import by_person, frontal_first
from stylefnm_core.evaluation.protocols.protocol import identification, person_name
from stylefnm_core.experts import Expert
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.inference.redraw import embed_outputs, embed_rows, redraw, redraw_rows
from stylefnm_core.models.bundle import encoding_of
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.people import person_hash
from stylefnm_core.sheets import sheet

PROBES_A_PERSON, PICTURED = 4, 12


def _first_people(
    manifest: Manifest, split: str, count: int, seen: Collection[str]
) -> dict[str, list[Stored]]:
    """Each one's photos. People are in the order of their hashes, so any set gives a fair few."""

    def pieces() -> Iterator[tuple[pa.Table, pa.Array]]:
        for labels in manifest.labels():
            usable = labels.filter((pc.field("split") == split) & (pc.field("status") == OK))
            yield usable, pc.coalesce(usable["subject"], usable["source"])

    first: list[str] = []
    for _, names in pieces():
        unseen = {name for name in names.unique().to_pylist() if person_hash(name) not in seen}
        first = heapq.nsmallest(count, unseen.union(first), person_hash)
    photos = by_person(
        Stored(**label)
        for labels, names in pieces()
        for label in labels.filter(pc.is_in(names, pa.array(first, pa.string()))).to_pylist()
    )
    return {name: photos[name] for name in first}


@dataclass(frozen=True)
class HeldOut:
    """A search that is small enough to keep in memory, and to score at every validation."""

    gallery: list[Stored]  # each person's most passport-like photo, if it is not their only one
    probes: list[Stored]
    gallery_rows: list[dict[str, Any]]
    probe_rows: list[dict[str, Any]]

    @classmethod
    def of(
        cls,
        manifests: Iterable[Manifest],
        split: str,
        *,
        people: int,
        probes_each: int,
        seen: Collection[str] = (),
    ) -> "HeldOut":
        """Up to so many people from each set, and so many probes of each, spread over poses.

        `seen` holds the hashes of people to leave out, such as those that a parent trained on.
        """
        seen = set(seen)
        faces = cls([], [], [], [])
        for manifest in manifests:
            gallery, probes = [], []
            for photos in _first_people(manifest, split, people, seen).values():
                best, *rest = sorted(photos, key=frontal_first)
                gallery += [best] if rest else []
                others = rest or [best]
                picks = np.linspace(len(others) - 1, 0, min(probes_each, len(others)))
                probes += [others[int(pick)] for pick in picks]
            rows = fetch(manifest, gallery + probes)
            faces.gallery.extend(gallery)
            faces.probes.extend(probes)
            faces.gallery_rows.extend(rows[: len(gallery)])
            faces.probe_rows.extend(rows[len(gallery) :])
        return faces

    def judged(self, judge: Expert, outputs: NDArray[np.uint8]) -> Bootstrap:
        """Only the probes are normalized, into `outputs`."""
        raw = embed_rows([judge], self.gallery_rows + self.probe_rows)
        normalized = np.vstack([raw[: len(self.gallery)], embed_outputs([judge], outputs)])
        protocol = identification(self.gallery, self.probes)
        return Bootstrap(protocol, score(protocol, Features(raw, normalized)), resamples=0)

    def picture(self, outputs: NDArray[np.uint8], shown: Sequence[int]) -> bytes:
        rows = {
            "input": [row_crop(self.probe_rows[index], PASSPORT) for index in shown],
            "output": [*outputs[[*shown]]],
        }
        real = dict(zip(map(person_name, self.gallery), self.gallery_rows, strict=True))
        people = [person_name(self.probes[index]) for index in shown]
        if all(person in real for person in people):
            rows["real"] = [row_crop(real[person], PASSPORT) for person in people]
        return sheet([*rows.values()], row_labels=[*rows])


class Validator:
    """The loop's validation hook."""

    def __init__(
        self,
        config: Config,
        manifests: Sequence[Manifest],
        experts: Sequence[Expert],
        judge: Expert | None,
        seen: Collection[str] = (),
    ) -> None:
        people = max(1, config.validation_people // len(manifests))
        self.faces = HeldOut.of(
            manifests, "validation", people=people, probes_each=PROBES_A_PERSON, seen=seen
        )
        self.unseen = bool(self.faces.probes)
        if not self.unseen:  # then there is a picture to look at, but no score
            self.faces = HeldOut.of(manifests, "train", people=PICTURED, probes_each=1)
        self.experts, self.judge, self.encoding = experts, judge, encoding_of(config, experts)
        self.features = embed_rows(experts, self.faces.probe_rows)

    def __call__(self, decoder: Drawer) -> tuple[dict[str, float], bytes]:
        faces, scores = self.faces, {}
        if self.encoding.is_features:
            outputs = redraw(decoder, self.features)
        else:
            outputs = redraw_rows(decoder, self.encoding, faces.probe_rows)
        if self.unseen:
            products = embed_outputs(self.experts, outputs) * self.features
            scores["expert_cosine"] = float(products.sum(1).mean()) / len(self.experts)
        if self.unseen and self.judge and faces.gallery:
            judged = faces.judged(self.judge, outputs)
            figures = judged.overall()
            scores |= {
                f"{figure}_{column}": value
                for column in judged.outcomes
                for figure in ("rank1", "auc")
                if (value := figures[column][figure]) is not None
            }
        shown = np.unique(np.linspace(0, len(outputs) - 1, PICTURED).astype(int))
        return scores, faces.picture(outputs, shown.tolist())
