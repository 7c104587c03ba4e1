"""Who the morphs are made from: training people with a passport-like, densely marked photo."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stylefnm_core.data.manifest import OK, Manifest, decode_crop, encode_crop
from stylefnm_core.errors import UserError
from stylefnm_core.passport import retouch
from stylefnm_core.passport.blending import Parent
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.probes import Probes, Row
from stylefnm_core.passport.scoring import score

FEWEST_POINTS = 60  # the usual 68 will do; the jaw, brows, lids and lips must all be outlined
MOST_PEOPLE = 600  # every worker is sent them all


def marked_photos(manifest: Manifest) -> list[Row]:
    """One normal photo of each training person, with the layout of points that most have."""
    photos: dict[str, Row] = {}
    most_points = 5
    for row in manifest.rows():
        points = len(row["dense_landmarks"] or ()) // 2
        most_points = max(most_points, points)
        wanted = (row["status"], row["split"], row["role"]) == (OK, "train", "normal")
        if wanted and points >= FEWEST_POINTS:
            person = row["subject"] or row["source"]
            photos.setdefault(person, row | {"subject": person})
        if len(photos) == MOST_PEOPLE:
            break
    if most_points < FEWEST_POINTS:
        raise UserError(
            f"The faces in {manifest.folder} have only {most_points} landmarks, and morphing needs "
            f"at least {FEWEST_POINTS}. Give a set with dense ones, such as `prepare london` "
            "makes, or use `passport select`."
        )
    if len(photos) < 2:
        raise UserError(
            f"{manifest.folder} has {len(photos)} training people with a densely marked normal "
            "photo, and a morph needs two. Prepare it with more people."
        )
    [(usual, _)] = Counter(len(row["dense_landmarks"]) for row in photos.values()).most_common(1)
    return [row for _, row in sorted(photos.items()) if len(row["dense_landmarks"]) == usual]


def retouched_parents(
    photos: list[Row], probes: Probes, rules: Rules
) -> tuple[list[Parent], dict[str, int]]:
    """Those who pass the filter once retouched, and how many each check dropped."""
    dense = np.array([row["dense_landmarks"] for row in photos]).reshape(len(photos), -1, 2)
    across, down = (dense.mean(0) - (retouch.MIDLINE, retouch.EYE_ROW)).T
    of_face = (np.abs(across) < 60) & (down > -30) & (down < 104)  # not the ears, hair or collar
    parents, rows = [], []
    for row, points in zip(photos, dense, strict=True):
        picture = retouch.whitened(decode_crop(row["crop"]), points)
        clear = retouch.clear_of_hair(picture)
        picture = retouch.evenly_lit(picture, clear)
        planes = np.dstack([picture, (255 * clear).astype(np.uint8)])
        landmarks = np.vstack([np.reshape(row["landmarks"], (5, 2)), points[of_face]])
        skin, fringe = retouch.skin_colour(picture), retouch.has_fringe(picture)
        parents.append(Parent(row["subject"], None, "", planes, landmarks, skin, fringe))
        rows.append(row | {"crop": encode_crop(picture)})
    scores = score(rows, probes).append_column("row", pa.array(range(len(rows))))
    passed, dropped = rules.filter(scores)
    return [
        replace(parents[record["row"]], gender=record["gender"], band=record["skin_band"])
        for record in passed.to_pylist()
    ], dropped
