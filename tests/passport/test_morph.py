import json
from collections import Counter

import cv2
import numpy as np
import pytest

from stylefnm_core.data.manifest import Manifest, decode_crop, row_crop, write_shard
from stylefnm_core.data.prepare import prepare
from stylefnm_core.data.sources import made_from, training_sources
from stylefnm_core.errors import UserError
from stylefnm_core.faces import measures
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.templates import LOOSE, PASSPORT
from stylefnm_core.passport import retouch
from stylefnm_core.passport.blending import Parent, morph
from stylefnm_core.passport.build import build_passport_set
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.people import person_hash

COUNT = 96


@pytest.fixture(scope="module")
def london(shared, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("london") / "prepared")
    prepare("london", str(shared / "faces/london"), folder)
    return folder


@pytest.fixture(scope="module")
def morphs(london, tmp_path_factory):
    out = tmp_path_factory.mktemp("morphs")
    build_passport_set("morph", london, str(out), PassportOptions(count=COUNT))
    return out


def rewritten(rows, out):
    Manifest(str(out), (write_shard(str(out), 0, list(rows)),), {}).finish()
    return str(out)


def test_morphs_are_faces_on_white_in_equal_groups(morphs):
    rows, detector, groups = list(Manifest.open(str(morphs)).rows()), Detector.load(), Counter()
    for row in rows:
        picture = row_crop(row, PASSPORT)
        found = detector.main_face(decode_crop(row["crop"])).landmarks
        assert np.abs(found - np.reshape(row["landmarks"], (5, 2))).mean() < 6
        assert measures.background(picture)[0] > 245 and measures.light_evenness(picture) > 0.9
        groups[row["attributes"]["gender"], measures.skin_band(measures.skin_tone(picture))] += 1
    assert [*groups.values()] == [COUNT // 6] * 6
    assert len({row["crop"] for row in rows}) == COUNT
    assert not (morphs / "drafts").exists()


def test_parents_are_recorded_training_people_of_the_same_gender(london, morphs):
    people = {row["subject"]: row for row in Manifest.open(london).rows()}
    made, used = Manifest.open(str(morphs)), {}
    for row in made.rows():
        gender, parents = row["attributes"]["gender"], json.loads(row["attributes"]["parents"])
        assert len(set(parents)) == 4 and row["subject"] is None
        for parent in parents:
            assert people[parent]["split"] == "train"
            assert people[parent]["attributes"]["gender"] == gender
            assert person_hash(parent) in made_from(made)
        used.setdefault(f"{gender}/{row['attributes']['skin_band']}", set()).update(parents)
    for group, figures in json.loads((morphs / "report.json").read_text())["groups"].items():
        assert figures["parents"] == len(used[group]) and 0.3 < figures["nearest cosine"] < 0.9


def test_training_refuses_morphs_of_somebody_held_out_elsewhere(london, morphs, tmp_path):
    training_sources({"wild": [london], "normal": [str(morphs)]})
    parent = json.loads(next(Manifest.open(str(morphs)).rows())["attributes"]["parents"])[0]
    rows = Manifest.open(london).rows()
    other = rewritten(
        (r | {"split": "test"} if r["subject"] == parent else r for r in rows), tmp_path
    )
    with pytest.raises(UserError, match=f"made from {parent}"):
        training_sources({"wild": [other], "normal": [str(morphs)]})


def test_a_group_that_no_parent_can_fill_is_named(london, tmp_path):
    rows = [r for r in Manifest.open(london).rows() if r["attributes"]["gender"] == "male"]
    with pytest.raises(UserError, match="group female/light cannot be made"):
        build_passport_set(
            "morph", rewritten(rows, tmp_path / "men"), str(tmp_path / "set"), PassportOptions()
        )


def test_retouching_whitens_the_backdrop_and_does_not_lighten_skin(london):
    shifts, gains = [], []
    for row in Manifest.open(london).rows():
        if row["dense_landmarks"] and row["split"] == "train" and len(shifts) < 15:
            before = decode_crop(row["crop"])
            white = retouch.whitened(before, np.reshape(row["dense_landmarks"], (-1, 2)))
            assert np.array_equal(white[retouch.FACE < 1], before[retouch.FACE < 1])
            assert np.median(white[:100, :20]) == 255 > np.median(before[:100, :20]) + 20
            ramp = np.linspace(0.7, 1, LOOSE.width)[:, None]
            tilted = np.where(white < 255, white * ramp, 255).astype(np.uint8)
            even = retouch.evenly_lit(tilted, retouch.clear_of_hair(white))
            tones, lights = (
                [measure(cv2.resize(p[22:235, 21:235], (128, 128))) for p in (tilted, even)]
                for measure in (measures.skin_tone, measures.light_evenness)
            )
            gains.append(lights)
            shifts.append(tones[1] - tones[0])
    assert abs(np.mean(shifts)) < 1
    assert np.mean(gains, axis=0)[0] < 0.95 < 0.975 < np.mean(gains, axis=0)[1]


def test_a_morph_puts_each_parents_points_on_the_mixed_ones():
    random = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(range(104, 153, 16), range(120, 185, 16)), 2).reshape(-1, 2)
    parents = []
    for _ in range(2):
        points = grid + random.integers(-3, 4, grid.shape)
        picture = np.full((256, 256, 4), (180, 180, 180, 255), np.uint8)
        for point in points.tolist():
            cv2.circle(picture, point, 2, (0, 0, 0, 255), cv2.FILLED)
        parents.append(Parent("", None, "", picture, points * 1.0, np.full(3, 180.0), False))
    picture, shape = morph(parents, np.full((4, 2), 0.5), np.full(3, 180.0))
    np.testing.assert_allclose(shape, (parents[0].landmarks + parents[1].landmarks) / 2, atol=1e-3)
    columns, rows = shape.round().astype(int).T
    assert picture[rows, columns].max() < 45  # a double edge would be half as dark
    assert cv2.connectedComponents((picture[..., 0] < 130).astype(np.uint8))[0] == len(grid) + 1
