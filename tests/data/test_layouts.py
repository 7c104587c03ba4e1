import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylefnm_core.data.layouts import list_photos
from stylefnm_core.data.layouts.listing import Entry, PrepareOptions
from stylefnm_core.data.layouts.table import LANDMARKS
from stylefnm_core.data.splits import assign_splits
from stylefnm_core.errors import UserError
from stylefnm_core.faces.templates import ARCFACE


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def entries(layout, source, **options):
    return list_photos(layout, str(source), PrepareOptions(**options)).entries


def labels(listed):
    return {entry.source.rpartition("/")[2]: (entry.subject, entry.role) for entry in listed}


@pytest.mark.parametrize("zipped", [False, True])
def test_folder(tmp_path, zipped):
    photos = ["Wild/Zoë B/trip/a.JPG", "Wild/b.png", "normal/ann/c.heic", "normal/ann/no ending"]
    junk = [".DS_Store", "Wild/Thumbs.db", "Wild/._b.png", "notes.txt", "old/contact-sheet.png"]
    source = tree(
        tmp_path / "in", "LICENSE", "__MACOSX/set/d.jpg", *(f"set/{n}" for n in photos + junk)
    )
    source = shutil.make_archive(source, "zip", source) if zipped else source
    assert labels(entries("folder", source)) == {
        "a.JPG": ("Zoë B", "wild"),
        "b.png": (None, "wild"),
        "c.heic": ("ann", "normal"),
        "no ending": ("ann", "normal"),
    }


def test_folder_role_from_the_option_or_its_own_name(tmp_path):
    source = tree(tmp_path / "normal", "ann/a.jpg", "bob/b.jpg")
    assert labels(entries("folder", source))["a.jpg"] == ("ann", "normal")
    assert labels(entries("folder", tmp_path))["a.jpg"] == ("ann", "normal")
    assert labels(entries("folder", source, role="wild"))["b.jpg"] == ("bob", "wild")


def table(folder, text):
    (tree(folder, "photos/a.jpg") / "faces.csv").write_text(text)
    return folder / "faces.csv"


def test_csv(tmp_path):
    header = "Path;Person;Role;Split;Yaw;Light;Skin tone;box_x;box_y;box_w;box_h"
    path = table(
        tmp_path / "in",
        f"{header}\nphotos\\a.jpg;007\xa0b;Normal;VAL;-22,5;sun;IV;1;2;30;40\nb.jpg",
    )
    expected = [
        Entry(
            "photos/a.jpg",
            "007 b",
            "normal",
            "validation",
            -22.5,
            "sun",
            {"skin_tone": "IV"},
            (1, 2, 30, 40),
        ),
        Entry("b.jpg"),
    ]
    for source in (path, tmp_path, shutil.make_archive(tmp_path / "set", "zip", tmp_path, "in")):
        assert entries("csv", source) == expected


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [1, 0, 2, 4, 3]])
def test_csv_landmarks_by_either_meaning_of_left(tmp_path, order):
    numbers = ",".join(map(str, np.array(ARCFACE.points)[order].ravel()))
    path = table(tmp_path, f"path,{','.join(LANDMARKS)}\nphotos/a.jpg,{numbers}")
    assert entries("csv", path)[0].landmarks == ARCFACE.points


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,role\n", "lists no photos"),
        ("path,role\n,wild", "line 2: path is empty"),
        (
            "path,role\nphotos/a.jpg,passport",
            "line 2: role is 'passport'. Write one of: wild, normal",
        ),
        ("path,box_x\nphotos/a.jpg,3", "lacks box_y, box_width, box_height"),
        ("path,box_x,box_y,box_w,box_h\nphotos/a.jpg,.1,.1,.5,.5", "in pixels"),
        ("path\na.jpg\nphotos/a.jpg/b.jpg", "nor does any other photo"),
    ],
)
def test_csv_mistakes(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        entries("csv", table(tmp_path, text))


def test_london(shared):
    listed = entries("london", shared / "faces")
    test_people = (shared / "faces/london-test-subjects.txt").read_text().split()
    assert {e.subject for e in listed if e.split == "test"} == {f"london/{n}" for n in test_people}
    assert Counter((e.role, e.yaw) for e in listed) == {
        ("normal", 0): 80,
        ("wild", 0): 80,
        **{("wild", yaw): 160 for yaw in (-90, -45, 45, 90)},
    }
    first = listed[0]
    assert first.source == "neutral_front/002_03.jpg"
    assert first.attributes == {
        "expression": "neutral",
        "age": "24",
        "gender": "female",
        "ethnicity": "white",
    }
    assert len(first.dense_landmarks) == 189
    assert first.landmarks[:2] == ((218.45, 230.59), (306.44, 232.11))


def test_london_with_each_view_unpacked_into_its_own_folder(shared, tmp_path):
    original = shared / "faces/london"
    tree(
        tmp_path,
        *(f"{p.parent.name}/{p.parent.name}/{p.name}" for p in original.glob("*/003*.jpg")),
    )
    with pytest.raises(UserError, match=r"lacks london_faces_info\.csv"):
        entries("london", tmp_path)
    shutil.copy(original / "london_faces_info.csv", tmp_path)
    assert [e.subject for e in entries("london", tmp_path)] == ["london/003"] * 10


def test_cfp(shared):
    listed = entries("cfp", shared / "faces/cfp-dataset.zip")
    assert Counter(abs(e.yaw) for e in listed) == {0: 5000, 90: 2000}
    assert Counter((e.attributes["fold"], e.split) for e in listed) == {
        (str(fold), "test" if fold >= 8 else None): 700 for fold in range(1, 11)
    }
    yaws = {e.subject: e.yaw for e in listed if e.source.endswith("profile/01.jpg")}
    assert (yaws["cfp/001"], yaws["cfp/005"]) == (90, -90)


def multipie(root, sessions):
    return tree(
        root,
        *(
            f"data/session0{s}/multiview/{person}/0{take}/{camera}/"
            f"{person}_0{s}_0{take}_{camera.replace('_', '')}_{light}.png"
            for s in sessions
            for person in ("150", "151", "201")
            for take in (1, 2)
            for camera in ("05_1", "11_0", "19_0", "08_1")
            for light in ("00", "07")
        ),
    )


@pytest.mark.parametrize(
    ("setting", "recordings", "tested"), [(1, 1, {"151", "201"}), (2, 5, {"201"})]
)
def test_multipie(tmp_path, setting, recordings, tested):
    listed = entries("multipie", multipie(tmp_path, (1, 2, 3, 4)), setting=setting)
    assert Counter(e.yaw for e in listed) == dict.fromkeys((0, -90, 45), 6 * recordings)
    assert {e.subject for e in listed if e.split == "test"} == {f"multipie/{n}" for n in tested}
    assert {e.source[-10:] for e in listed if e.role == "normal"} == {"051_07.png"}


def test_incomplete_and_doubled_sets(tmp_path):
    with pytest.raises(UserError, match="lacks session03"):
        entries("multipie", multipie(tmp_path, (1, 2, 4)), setting=2)
    with pytest.raises(UserError, match=r"lacks Protocol/Pair_list_F\.txt"):
        entries("cfp", tree(tmp_path, "a/Data/Images/001/frontal/01.jpg"))
    with pytest.raises(UserError, match="more than once"):
        entries("cfp", tree(tmp_path, "b/Data/Images/001/frontal/01.jpg"))


def test_heads():
    listed = entries("heads", 10, photos=2, seed=3)
    assert {e.subject for e in listed if e.split == "test"} == {"heads/3-8", "heads/3-9"}
    assert Counter(e.role for e in listed if not e.split) == {"normal": 8, "wild": 16}


@given(st.integers(1, 60), st.integers(0, 9))
def test_validation_is_a_seeded_share_of_the_people_who_are_not_tested(people, seed):
    listed = [Entry(f"{n}/{k}", str(n)) for n in range(people) for k in "ab"]
    listed += [Entry("t/a", "t", split="test"), Entry("t/b", "t")]
    assigned = assign_splits(listed, 0.1, seed)
    counts = Counter(split for _, split in {(e.subject, e.split) for e in assigned})
    assert counts.total() == people + 1
    assert counts["test"] == 1
    assert counts["validation"] == (max(1, round(0.1 * people)) if people >= 3 else 0)
    assert assign_splits(listed[::-1], 0.1, seed) == assigned[::-1]


def test_splits_of_unnamed_people_and_named_splits():
    listed = [Entry(str(n)) for n in range(40)]
    first, second = ([e.split for e in assign_splits(listed, 0.1, seed)] for seed in (0, 1))
    assert first != second
    assert first.count("validation") == 4
    named = assign_splits([*listed, Entry("v", split="validation")], 0.1, 0)
    assert [e.source for e in named if e.split == "validation"] == ["v"]
    with pytest.raises(UserError, match="ann is in both the train and the test split"):
        assign_splits([Entry("a", "ann", split="train"), Entry("b", "ann", split="test")], 0.1, 0)
