"""Each benchmark on a small tree in its exact layout, filled with rendered heads."""

import shutil

import numpy as np
import PIL.Image
import pytest

from stylefnm_core.data.layouts import ijba
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.protocols import read_protocol
from stylefnm_core.evaluation.report.page import page
from stylefnm_core.evaluation.settings import Settings
from tests.evaluation.synthetic import unit

CAMERAS = {"05_1": 0, "14_0": -15, "04_1": 30, "19_0": 45, "08_1": 0}  # the last is overhead
IJBA_HEADER = (
    "TEMPLATE_ID,SUBJECT_ID,FILE,MEDIA_ID,SIGHTING_ID,FRAME,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT,"
    "RIGHT_EYE_X,RIGHT_EYE_Y,LEFT_EYE_X,LEFT_EYE_Y,NOSE_BASE_X,NOSE_BASE_Y,FACE_YAW,"
    "FOREHEAD_VISIBLE,EYES_VISIBLE,NOSE_MOUTH_VISIBLE,INDOOR,GENDER,SKIN_TONE,AGE,FACIAL_HAIR"
)


def protocol_of(name, data, **options):
    return read_protocol(Settings(name, str(data), ("unused",), **options))[1]


def named_pairs(protocol):
    pairs, first = protocol.pairs, protocol.templates.first
    sides = zip(first[pairs.reference], first[pairs.probe], pairs.same, strict=True)
    return [(protocol.faces[a].source, protocol.faces[b].source, same) for a, b, same in sides]


@pytest.fixture
def multipie(tmp_path, photograph):
    """Person 203 comes only in the second session."""
    for person in (150, 151, 201, 202, 203):
        for session in (1, 2, 3, 4)[person == 203 :]:
            folder = tmp_path / f"Multi-Pie/data/session{session:02d}/multiview/{person}/01"
            for camera, yaw in CAMERAS.items():
                for light in ("00", "07")[session > 2 :]:
                    name = f"{person}_{session:02d}_01_{camera.replace('_', '')}_{light}.png"
                    photograph(folder / camera / name, person, yaw)
    return tmp_path / "Multi-Pie"


@pytest.fixture
def lfw(tmp_path, photograph):
    lines = ["3\t2"]
    for fold in range(3):
        ann, bob = f"Ann_{fold}", f"Bob_O'Neil-{fold}"
        for person, name in enumerate((ann, bob), 2 * fold):
            for number, yaw in enumerate((0, -15, 30), 1):
                photograph(tmp_path / f"download/lfw/{name}/{name}_{number:04d}.jpg", person, yaw)
        lines += [f"{ann}\t1\t2", f"{bob}\t1\t3", f"{ann}\t1\t{bob}\t2", f"{bob}\t1\t{ann}\t3"]
    (tmp_path / "download/pairs.txt").write_text("\n".join(lines) + "\n")
    return tmp_path / "download"


@pytest.fixture
def ijba_tree(tmp_path, photograph):
    """Person p has the templates p0, of a still, and p1, of a still and two frames of a video.

    Each split has four of the six people, the last of whom is not in its gallery.
    """
    rows = {}
    for p in range(1, 7):
        shots = [(0, f"img/{p}0.JPG", 0), (1, f"img/{p}1.png", 30)]
        shots += [(1, f"frame/{p}2_00000.png", -15), (1, f"frame/{p}2_00030.png", 45)]
        for template, file, yaw in shots:
            x, y = photograph(tmp_path / "IJB-A/CleanData" / file.lower(), p, yaw).mean(0)
            side = 0.45 * PIL.Image.open(tmp_path / "IJB-A/CleanData" / file.lower()).width
            box = f"{x - side / 2},{y - side * 0.6},{side},{side * 1.2}"
            line = f"{p}{template},{p},{file},{file.split('/')[1][:2]},1,,{box},,,,,,,,1,1,1,0"
            rows.setdefault((p, template), []).append(f"{line},{p % 2},{p % 3 + 1}.0,4,0")

    def listed(*keys):
        return "\r\n".join([IJBA_HEADER, *(row for key in keys for row in rows[key])]) + "\n"

    for split in ijba.SPLITS:
        people = [(split + n) % 6 + 1 for n in range(4)]
        for kind, text in {
            "templates": listed(*((p, template) for p in people for template in (0, 1))),
            "pairs": "".join(f"{a}0,{b}1\n" for a in people[:3] for b in people),
            "gallery": listed(*((p, 0) for p in people[:3])),
            "probes": listed(*((p, 1) for p in people)),
        }.items():
            file = tmp_path / "IJB-A" / ijba.LISTS[kind].format(split)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
    return tmp_path / "IJB-A"


def test_multipie_enrols_one_flash_frontal_of_each_test_person(multipie):
    first, second = protocol_of("multipie-1", multipie), protocol_of("multipie-2", multipie)
    galleries = [
        [p.faces[face].source.rpartition("/")[2] for face in p.searches.galleries[0]]
        for p in (first, second)
    ]
    assert galleries == [
        ["151_01_01_051_07.png", "201_01_01_051_07.png", "202_01_01_051_07.png"],
        ["201_01_01_051_07.png", "202_01_01_051_07.png", "203_02_01_051_07.png"],
    ]
    assert (first.count, second.count) == (3 * 8 - 3, 24 + 24 + 16 - 3)
    assert "3 test people are here, where the protocol has 99" in first.notes[0]
    assert f"{3 * (260 - 8)} of the protocol's photos are absent" in first.notes[1]

    next(multipie.rglob("151_01_01_051_07.png")).unlink()
    with pytest.raises(UserError, match="lacks a 05_1 photo in light 07 of multipie/151"):
        protocol_of("multipie-1", multipie)


def test_multipie_is_scored_by_yaw_and_light(shared, multipie, evaluated, tmp_path):
    evaluation = evaluated("multipie-1", multipie, ("mobilefacenet",))
    conditions = evaluation.result["judges"]["mobilefacenet"]["conditions"]
    counts = {n: {g: own["count"] for g, own in c["groups"].items()} for n, c in conditions.items()}
    assert counts == {
        "yaw": {"±0°": 3, "±15°": 6, "±30°": 6, "±45°": 6},
        "light": {"00": 12, "07": 9},
    }
    assert conditions["yaw"]["groups"]["±0°"]["raw"]["rank1"] == 100  # the same picture
    assert b"StyleFNM + Light CNN" in page(evaluation, with_faces=False)

    prepare("multipie", str(multipie), str(tmp_path / "ready"), PrepareOptions(setting=1))
    again = evaluated("multipie-1", tmp_path / "ready", ("mobilefacenet",))
    assert again.result["judges"] == evaluation.result["judges"]
    with pytest.raises(UserError, match=r"prepared as multipie in setting 1.*--setting 2"):
        protocol_of("multipie-2", tmp_path / "ready")


def test_lfw_pairs_are_found_inside_or_beside_the_photos(lfw):
    expected = [
        ("Ann_0/Ann_0_0001.jpg", "Ann_0/Ann_0_0002.jpg", True),
        ("Bob_O'Neil-0/Bob_O'Neil-0_0001.jpg", "Bob_O'Neil-0/Bob_O'Neil-0_0003.jpg", True),
        ("Ann_0/Ann_0_0001.jpg", "Bob_O'Neil-0/Bob_O'Neil-0_0002.jpg", False),
    ]
    text = (lfw / "pairs.txt").read_text()
    (lfw / "pairs.txt").write_text("\ufeff" + text.replace("\t", "  ").replace("\n", "\r\n\r\n"))
    for data in (lfw, lfw / "lfw", shutil.make_archive(lfw / "photos", "zip", lfw, "lfw")):
        protocol = protocol_of("lfw", data)
        assert named_pairs(protocol)[:3] == expected
        assert protocol.pairs.fold.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert protocol_of("lfw", lfw, folds="3, 1").folds == ("1", "3")
    assert {face.subject for face in protocol_of("lfw", lfw, folds="2").faces} == {
        "lfw/Ann_1",
        "lfw/Bob_O'Neil-1",
    }


def test_what_lfw_lacks_is_named(lfw):
    with pytest.raises(UserError, match="--folds names '2-4', but the folds are 1, 2, 3"):
        protocol_of("lfw", lfw, folds="2-4")
    with pytest.raises(UserError, match="does not hold CFP"):
        protocol_of("cfp-fp", lfw)
    (lfw / "lfw/Ann_1/Ann_1_0002.jpg").unlink()
    with pytest.raises(UserError, match=r"lacks Ann_1/Ann_1_0002\.jpg"):
        protocol_of("lfw", lfw)
    (lfw / "pairs.txt").write_text("3\t2\nAnn_0\t1\t2\n")
    with pytest.raises(UserError, match="is not LFW's list"):
        protocol_of("lfw", lfw)
    (lfw / "pairs.txt").unlink()
    with pytest.raises(UserError, match=r"lacks pairs\.txt"):
        protocol_of("lfw", lfw)


def test_a_photo_with_no_face_still_counts(shared, lfw, evaluated, tmp_path):
    PIL.Image.new("RGB", (250, 250), "grey").save(lfw / "lfw/Ann_0/Ann_0_0002.jpg")
    (lfw / "lfw/Ann_1/Ann_1_0002.jpg").write_bytes(b"not a photo")
    evaluation = evaluated("lfw", lfw)
    result = evaluation.result
    assert (result["count"], result["failed"]) == (12, 2)
    assert [(failure["source"], failure["status"]) for failure in result["failures"]] == [
        ("Ann_0/Ann_0_0002.jpg", "no_face"),
        ("Ann_1/Ann_1_0002.jpg", "not_an_image"),
    ]
    scores = evaluation.outcomes["judge.onnx"]["raw"].scores
    assert scores[0] != 0 == scores[4]
    assert b"Ann_1/Ann_1_0002.jpg" in page(evaluation, with_faces=True)

    prepare("lfw", str(lfw), str(tmp_path / "ready"))
    shutil.rmtree(lfw)
    again = evaluated("lfw", tmp_path / "ready").result
    assert (again["judges"], again["failures"]) == (result["judges"], result["failures"])


def test_ijba_pools_templates_and_averages_its_splits(shared, ijba_tree, evaluated, run, tmp_path):
    evaluation = evaluated("ijba", ijba_tree, model=str(run))
    result, protocol = evaluation.result, evaluation.inputs.protocol
    (rows,) = (evaluation.photos.features[j.key] for j in evaluation.inputs.judges.values())
    face = {entry.source: row for entry, row in zip(protocol.faces, rows, strict=True)}

    def cosine(a, b):
        video = unit(face[f"frame/{b}2_00000.png"] + face[f"frame/{b}2_00030.png"])
        return face[f"img/{a}0.jpg"] @ unit(face[f"img/{b}1.png"] + video)

    expected = {"tar_at_far_0.01": [], "rank1": [], "tpir_at_fpir_0.1": []}
    for split in ijba.SPLITS:
        people = [(split + n) % 6 + 1 for n in range(4)]
        scores = np.array([[cosine(a, b) for b in people] for a in people[:3]])
        mates, first = np.diag(scores), scores[:, :3].argmax(0) == range(3)
        expected["tar_at_far_0.01"].append(np.mean(mates > scores[np.eye(3, 4) == 0].max()))
        expected["rank1"].append(np.mean(first))
        expected["tpir_at_fpir_0.1"].append(np.mean(first & (mates > scores[:, 3].max())))
    judged = result["judges"]["judge.onnx"]
    for figure, shares in expected.items():
        ours = judged["raw"][figure], judged["std"]["raw"][figure]
        assert ours == pytest.approx((100 * np.mean(shares), 100 * np.std(shares)), abs=1e-3)
    assert (result["count"], result["photos"], judged["searches"]) == (120, 24, 40)
    assert [*judged["fairness"]["skin_tone"]["groups"]] == ["1", "2", "3"]
    assert b"TAR at FAR 0.1%" in page(evaluation, with_faces=True)

    prepare("ijba", str(ijba_tree), str(tmp_path / "ready"))
    assert evaluated("ijba", tmp_path / "ready").result["raw"] == result["raw"]
    alone = evaluated("ijba", ijba_tree, folds="2", model=str(run)).result
    assert alone["raw"]["rank1"] == judged["by_fold"]["raw"]["rank1"][1]


def test_what_ijba_lacks_is_named(ijba_tree):
    for sets in ijba_tree.glob("IJB-A_1?_sets"):
        shutil.rmtree(sets / "split10")
    assert protocol_of("ijba", ijba_tree, folds="1-9").count == 9 * 12
    with pytest.raises(UserError, match="lacks IJB-A_11_sets/split10/verify_metadata_10"):
        protocol_of("ijba", ijba_tree)
    (ijba_tree / ijba.LISTS["pairs"].format(1)).write_text("10,99\n")
    with pytest.raises(UserError, match="does not pair the templates of its split"):
        protocol_of("ijba", ijba_tree)
    (ijba_tree / "CleanData/frame/32_00030.png").unlink()
    with pytest.raises(UserError, match=r"lacks frame/32_00030\.png"):
        protocol_of("ijba", ijba_tree)
    (ijba_tree / ijba.LISTS["probes"].format(4)).unlink()
    with pytest.raises(UserError, match="lacks IJB-A_1N_sets/split4/search_probe_4"):
        protocol_of("ijba", ijba_tree)


@pytest.mark.parametrize(("name", "probe"), [("cfp-fp", "profile"), ("cfp-ff", "frontal")])
def test_cfp_has_its_7000_pairs(shared, name, probe):
    protocol = protocol_of(name, shared / "faces/cfp-dataset.zip")
    pairs = named_pairs(protocol)
    assert np.bincount(protocol.pairs.fold).tolist() == [700] * 10
    assert sum(same for *_, same in pairs) == 3500
    assert all((a.split("/")[2] == b.split("/")[2]) == same for a, b, same in pairs)
    assert {(a.split("/")[3], b.split("/")[3]) for a, b, _ in pairs} == {("frontal", probe)}
    tested = protocol_of(name, shared / "faces/cfp-dataset.zip", folds="8-10")
    assert tested.count == 2100 and {face.split for face in tested.faces} == {"test"}


def test_london_searches_among_its_test_people(shared):
    protocol = protocol_of("london", shared / "faces/london")
    listed = (shared / "faces/london-test-subjects.txt").read_text().split()
    gallery = [protocol.faces[face] for face in protocol.searches.galleries[0]]
    assert [int(face.subject[-3:]) for face in gallery] == sorted(map(int, listed))
    assert all(face.source.startswith("neutral_front/") for face in gallery)
    assert (protocol.count, protocol.notes) == (180, ())
    assert protocol_of("london", shared / "faces/london", people="all").count == 720
