"""What is measured on every candidate, in the form in which it would be stored."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stylefnm_core.data.manifest import OK, row_crop
from stylefnm_core.faces import measures
from stylefnm_core.faces.regions import box
from stylefnm_core.faces.templates import PASSPORT, Image
from stylefnm_core.passport.options import FRONTAL_AT_MOST
from stylefnm_core.passport.probes import GENDERS, Probes, Row, embedded, label, mouth_features

MEASURES = (
    "yaw",
    "smile",
    "evenness",
    "sharpness",
    "background",
    "clutter",
    "asymmetry",
    "skin_tone",
)
SCORES = pa.schema(
    [
        ("found", pa.bool_()),
        ("held_out", pa.bool_()),
        ("coloured", pa.bool_()),
        *((name, pa.float32()) for name in (*MEASURES, "side_light", "femininity")),
        ("gender", pa.string()),
        ("skin_band", pa.string()),
        ("person", pa.string()),  # the balancer spreads its choice over these
    ]
)

LIPS = np.s_[90:106, 56:72]
TEETH = 0.2  # twice what 95% of the neutral photos of London's training people stay under


def score(rows: Sequence[Row], probes: Probes) -> pa.Table:
    """One record for each manifest row. Only its gender may come from a label."""
    records = [_record(row, probes) for row in rows]
    unlabelled = [
        index
        for index, record in enumerate(records)
        if record.get("yaw", np.inf) <= FRONTAL_AT_MOST and not record["gender"]
    ]
    if probes.recognizer and unlabelled:
        features = embedded(probes.recognizer, [rows[index] for index in unlabelled])
        for index, margin in zip(unlabelled, probes.planes["gender"](features), strict=True):
            records[index] |= {"femininity": margin, "gender": GENDERS[int(margin < 0)]}
    return pa.Table.from_pylist(records, SCORES)


def _record(row: Row, probes: Probes) -> Row:
    record = {
        "found": row["status"] == OK,
        "held_out": row["split"] != "train",
        "person": row.get("subject"),
    }
    if not record["found"] or record["held_out"]:
        return record
    passport, landmarks = row_crop(row, PASSPORT), np.reshape(row["landmarks"], (5, 2))
    smile = probes.planes.get("expression")
    tone = measures.skin_tone(passport)
    background, clutter = measures.background(passport)
    return record | {
        "coloured": measures.has_colour(passport),
        "yaw": abs(float(measures.yaw(landmarks))),
        "smile": float(smile(mouth_features(passport))) if smile else _teeth(passport),
        "evenness": measures.light_evenness(passport),
        "side_light": _side_light(passport),
        "sharpness": measures.sharpness(passport),
        "background": background,
        "clutter": clutter,
        "asymmetry": measures.asymmetry(passport),
        "skin_tone": tone,
        "skin_band": measures.skin_band(tone),
        "gender": label(row, "gender"),
    }


def _side_light(passport: Image) -> float:
    """How much brighter the face's left half is than its right, as a share of both."""
    left, top, right, bottom = box("face", len(passport))
    halves = [half.mean() for half in np.hsplit(passport[top:bottom, left:right], 2)]
    return float((halves[0] - halves[1]) / (sum(halves) + 1))


def _teeth(passport: Image) -> float:
    """Without labels, a smile is a pale band between red lips. A closed one goes unseen."""
    red, green, _ = passport[LIPS].mean(axis=1).T
    redness = (red - green) / (red + green + 20)
    above, below = np.maximum.accumulate(redness), np.maximum.accumulate(redness[::-1])[::-1]
    dip = (np.minimum(above, below) - redness).max() / (max(redness.max(), 0) + 0.02)
    return float(dip / TEETH - 1)


def column(table: pa.Table, name: str) -> NDArray:
    """A null number becomes NaN, which passes no limit."""
    return np.asarray(table[name].to_numpy())
