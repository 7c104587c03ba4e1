"""Smile and gender, which the paper leaves open: linear probes fitted to any labelled set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.data.manifest import OK, Manifest, row_crop
from stylefnm_core.errors import UserError
from stylefnm_core.faces.measures import yaw
from stylefnm_core.faces.templates import PASSPORT, Image
from stylefnm_core.passport.options import FRONTAL_AT_MOST
from stylefnm_core.passport.svm import Plane, fit_svm

if TYPE_CHECKING:  # most workers need no torch
    from stylefnm_core.experts import Expert

Row = dict[str, Any]

GENDERS = ("female", "male")
SPELLINGS = {
    **dict.fromkeys(("f", "w", "woman", "women"), "female"),
    **dict.fromkeys(("m", "man", "men"), "male"),
    **dict.fromkeys(("smile", "smiles", "happy"), "smiling"),
}
CLASSES = {"expression": ("smiling", "neutral"), "gender": GENDERS}  # the positive one first
FEWEST, MOST = 5, 2000  # labelled photos: of each class, and in all
FOLDS = 5
MOUTH = np.s_[84:112, 40:88]


def label(row: Row, name: str) -> str | None:
    """An attribute's value, the same however it was typed."""
    text = (row["attributes"] or {}).get(name, "").strip().lower()
    return SPELLINGS.get(text, text) or None


def mouth_features(passport: Image) -> NDArray[np.float32]:
    """The mouth's pattern, without the skin's tone or the light's side."""
    grey = cv2.cvtColor(passport[MOUTH], cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey + grey[:, ::-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    detail = (small - cv2.GaussianBlur(small, (0, 0), 3))[:, : small.shape[1] // 2].ravel()
    return np.asarray(detail / (np.linalg.norm(detail) + 1), np.float32)


def embedded(recognizer: "Expert", rows: Sequence[Row]) -> NDArray[np.float32]:
    return recognizer.embed(np.array([row_crop(row, recognizer.template) for row in rows]))


@dataclass(frozen=True)
class Probes:
    planes: dict[str, Plane] = field(default_factory=dict)  # by attribute
    accuracy: dict[str, float] = field(default_factory=dict)  # percent, on people left out
    recognizer: "Expert | None" = None  # whose features the gender probe reads

    @classmethod
    def fit(cls, labelled: Manifest, recognizer: "Expert | None") -> "Probes":
        rows = _examples(labelled)
        planes, accuracy = {}, {}
        for name, classes in CLASSES.items():
            examples = [row for row in rows if label(row, name) in classes]
            positive = np.array([label(row, name) == classes[0] for row in examples], bool)
            if min(positive.sum(), (~positive).sum()) < FEWEST:
                continue
            if name == "expression":
                features = np.stack([mouth_features(row_crop(row, PASSPORT)) for row in examples])
            elif recognizer:
                features = embedded(recognizer, examples)
            else:
                continue
            planes[name] = fit_svm(features, positive)
            accuracy[name] = _cross_validated(features, positive, examples)
        if not planes:
            raise UserError(
                f"Nothing can be learned from the labels of {labelled.folder}. It needs {FEWEST} "
                "near-frontal training photos of each expression (smiling, neutral) or, with a "
                "--recognizer, of each gender (female, male)."
            )
        return cls(planes, accuracy, recognizer if "gender" in planes else None)


def _examples(labelled: Manifest) -> list[Row]:
    """The first, and so a random sample, of the training people's near-frontal photos."""
    rows = []
    columns = ["source", "subject", "split", "status", "attributes", "crop", "landmarks"]
    for row in labelled.rows(columns):
        usable = (row["status"], row["split"]) == (OK, "train")
        if usable and abs(yaw(np.reshape(row["landmarks"], (5, 2)))) <= FRONTAL_AT_MOST * 2 / 3:
            rows.append(row)
        if len(rows) == MOST:
            break
    return rows


def _cross_validated(features: NDArray, positive: NDArray, rows: Sequence[Row]) -> float:
    people = np.unique([row["subject"] or row["source"] for row in rows], return_inverse=True)[1]
    right = np.zeros(len(rows), bool)
    for fold in range(FOLDS):
        out = people % FOLDS == fold
        if len(set(positive[~out])) == 2:
            right[out] = (fit_svm(features[~out], positive[~out])(features[out]) > 0) == positive[
                out
            ]
    return 50 * float(right[positive].mean() + right[~positive].mean())
