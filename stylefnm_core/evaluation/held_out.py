"""Scoring a decoder on people that it never trained on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from stylefnm_core.data.manifest import OK, Manifest, row_crop
from stylefnm_core.data.sources import fetch, read_labels
from stylefnm_core.experts import Expert
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.inference.redraw import embed_outputs, embed_rows, redraw
from stylefnm_core.models.bundle import person_hash
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.sheets import sheet

Row = dict[str, Any]
PROBES, PROBES_A_PERSON, PICTURED = 128, 4, 12


def person(row: Row) -> str:
    return str(row["subject"] or row["source"])


def frontal_first(row: Row) -> tuple[bool, float, str]:
    return row["role"] != "normal", abs(row["yaw"] or 0), person_hash(row["source"])


@dataclass(frozen=True)
class HeldOut:
    probes: list[Row]
    gallery: dict[str, Row]  # each person's most passport-like photo, if it is not their only one

    @classmethod
    def of(
        cls, manifests: Iterable[Manifest], split: str, *, people: int, probes_each: int
    ) -> "HeldOut":
        """Up to so many people from each set, and so many probes of each, spread over poses."""
        probes, gallery = [], {}
        for manifest in manifests:
            photos = defaultdict(list)
            usable = (pc.field("split") == split) & (pc.field("status") == OK)
            for label in read_labels(manifest).filter(usable).to_pylist():
                photos[person(label)].append(label)
            chosen = []
            for name in sorted(photos, key=person_hash)[:people]:
                best, *rest = sorted(photos[name], key=frontal_first)
                if rest:
                    chosen.append(best | {"gallery": True})
                others = rest or [best]
                picks = np.linspace(len(others) - 1, 0, min(probes_each, len(others)))
                chosen += [others[int(pick)] | {"gallery": False} for pick in picks]
            for row in fetch(manifest, chosen):
                if row["gallery"]:
                    gallery[person(row)] = row
                else:
                    probes.append(row)
        return cls(probes, gallery)

    def matched(self, judge: Expert, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """For each probe's features, whether the nearest gallery photo is of the same person."""
        nearest = (features @ embed_rows([judge], [*self.gallery.values()]).T).argmax(1)
        return np.asarray(np.array([*self.gallery])[nearest] == [*map(person, self.probes)])

    def picture(self, outputs: NDArray[np.uint8], shown: Sequence[int]) -> bytes:
        probes = [self.probes[index] for index in shown]
        rows = {
            "input": [row_crop(row, PASSPORT) for row in probes],
            "output": [*outputs[[*shown]]],
        }
        if all(person(row) in self.gallery for row in probes):
            rows["real"] = [row_crop(self.gallery[person(row)], PASSPORT) for row in probes]
        return sheet([*rows.values()], row_labels=[*rows])


class Validator:
    """The loop's validation hook."""

    def __init__(
        self, manifests: Sequence[Manifest], experts: Sequence[Expert], judge: Expert | None
    ) -> None:
        people = max(1, PROBES // PROBES_A_PERSON // len(manifests))
        self.faces = HeldOut.of(manifests, "validation", people=people, probes_each=PROBES_A_PERSON)
        self.unseen = bool(self.faces.probes)
        if not self.unseen:  # then there is a picture to look at, but no score
            self.faces = HeldOut.of(manifests, "train", people=PICTURED, probes_each=1)
        self.experts, self.judge = experts, judge
        self.features = embed_rows(experts, self.faces.probes)

    def __call__(self, decoder: Decoder) -> tuple[dict[str, float], bytes]:
        faces, outputs = self.faces, redraw(decoder, self.features)
        scores = {}
        if self.unseen:
            products = embed_outputs(self.experts, outputs) * self.features
            scores["expert_cosine"] = float(products.sum(1).mean()) / len(self.experts)
        if self.unseen and self.judge and faces.gallery:
            mated = np.array([person(row) in faces.gallery for row in faces.probes])
            for name, features in (
                ("raw", embed_rows([self.judge], faces.probes)),
                ("normalized", embed_outputs([self.judge], outputs)),
            ):
                scores[f"rank1_{name}"] = 100 * float(
                    faces.matched(self.judge, features)[mated].mean()
                )
        shown = np.unique(np.linspace(0, len(outputs) - 1, PICTURED).astype(int))
        return scores, faces.picture(outputs, shown.tolist())
