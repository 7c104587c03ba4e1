"""The faces in the report: a strip of typical probes, and the worst failures."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stylefnm_core.data.manifest import encode_crop, row_crop
from stylefnm_core.evaluation.columns import COLUMNS, Outcome
from stylefnm_core.evaluation.evaluate import Evaluation
from stylefnm_core.evaluation.metrics import Ints
from stylefnm_core.evaluation.report.markup import Content, Html, note, table, tag
from stylefnm_core.faces.templates import PASSPORT, Image
from stylefnm_core.inference.redraw import redraw_rows

IN_STRIP, WORST = 8, 6


@dataclass(frozen=True)
class Examples:
    evaluation: Evaluation
    with_faces: bool

    def strip(self) -> Content:
        """The first people in an order fixed by their names, each at another of their poses."""
        protocol, frontals = self.evaluation.inputs.protocol, self.evaluation.frontals
        probes = protocol.templates.members(protocol.probes)
        probes = probes[self.evaluation.photos.found[probes]]
        people = sorted(
            {*protocol.people[probes].tolist()}, key=lambda p: (p not in frontals.faces, p)
        )
        shown = []
        for place, person in enumerate(people[:IN_STRIP]):
            own = probes[protocol.people[probes] == person]
            own = own[np.argsort(self.evaluation.photos.measures["yaw"][own])]
            shown.append(int(own[round(place / (IN_STRIP - 1) * (len(own) - 1))]))
        real = [frontals.faces.get(person, [None])[0] for person in people[:IN_STRIP]]
        rows = [["Input", *map(self._photo, shown)]]
        if self.evaluation.inputs.model:
            rows.append(["Output", *map(self._output, shown)])
        rows.append(["Real frontal", *map(self._photo, real)])
        return tag("div", table("People taken by lot, not by result", [], rows), class_="faces")

    def worst(self, judge: str) -> Content:
        outcomes, protocol = self.evaluation.outcomes[judge], self.evaluation.inputs.protocol
        column = "normalized" if "normalized" in outcomes else "raw"
        scores, pairs = outcomes[column].scores, protocol.pairs
        order = np.argsort(scores, kind="stable")
        kinds = {
            "The least alike genuine pairs": order[pairs.same[order]],
            "The most alike impostor pairs": order[~pairs.same[order]][::-1],
        }
        return [
            note(
                f"By {judge}'s {COLUMNS[column].lower()} scores, one pair to a person. "
                "A template of several photos is shown by its first."
            ),
            (self._pairs(caption, ranked, outcomes) for caption, ranked in kinds.items()),
        ]

    def _pairs(self, caption: str, ranked: Ints, outcomes: dict[str, Outcome]) -> Html:
        protocol = self.evaluation.inputs.protocol
        firsts = np.unique(protocol.person[protocol.pairs.probe[ranked]], return_index=True)[1]
        pairs = ranked[np.sort(firsts)[:WORST]]
        probes, references = (
            protocol.templates.first[side[pairs]].tolist()
            for side in (protocol.pairs.probe, protocol.pairs.reference)
        )
        rows: list[Sequence[Content]] = [["Probe", *map(self._named, probes)]]
        if self.with_faces and self.evaluation.inputs.model:
            rows.append(["Its output", *map(self._output, probes)])
        rows.append(["Reference", *map(self._named, references)])
        rows += [
            [
                f"{COLUMNS[column]} score",
                *(f"{value:.3f}" for value in outcomes[column].scores[pairs]),
            ]
            for column in ("raw", "normalized")
            if column in outcomes
        ]
        return tag("div", table(caption, [], rows), class_="faces")

    def _named(self, face: int) -> Content:
        source = self.evaluation.inputs.protocol.faces[face].source
        breakable = ([part, Html("<wbr>")] for part in re.split("(?<=/)", source))
        return [self._photo(face) if self.with_faces else None, tag("small", breakable)]

    def _photo(self, face: int | None) -> Html:
        inputs = self.evaluation.inputs
        if face is None:
            return Html("–")
        (row,) = inputs.data.reader([inputs.protocol.faces[face]])
        if not row.get("crop"):
            return Html("unreadable")
        return _picture(row_crop(row, PASSPORT), inputs.protocol.faces[face].source)

    def _output(self, face: int) -> Html:
        inputs = self.evaluation.inputs
        if not ((model := inputs.model) and self.evaluation.photos.readable[face]):
            return Html("–")
        rows = inputs.data.reader([inputs.protocol.faces[face]])
        (output,) = redraw_rows(model.decoder, model.encoding, rows)
        return _picture(output, "The model's output")


def _picture(image: Image, description: str) -> Html:
    data = base64.b64encode(encode_crop(image)).decode()
    return tag("img", src=f"data:image/jpeg;base64,{data}", alt=description)
