"""A user's own pairs, or gallery and probes."""

import csv
import io
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from stylefnm_core.data.layouts.table import LANDMARKS
from stylefnm_core.errors import UserError
from stylefnm_core.evaluation.evaluate import Inputs, evaluate
from stylefnm_core.evaluation.protocols import read_protocol
from stylefnm_core.evaluation.report.page import page
from stylefnm_core.evaluation.report.score_tables import PAIRS, SEARCHES, score_tables
from stylefnm_core.evaluation.settings import Settings
from tests.browser import visit

SPOILT = """=1+1;<script>alert(1)</script><img src=x onerror="alert(2)">'[bold]"""


def read(tmp_path, kind, text, **options):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "list.csv").write_text(text, newline="")
    return read_protocol(Settings(kind, str(tmp_path / "list.csv"), ("unused",), **options))[1]


def pairs_of(protocol):
    names, pairs = [face.source for face in protocol.faces], protocol.pairs
    sides = zip(pairs.reference, pairs.probe, pairs.same, strict=True)
    return [(names[a], names[b], same) for a, b, same in sides]


@pytest.mark.parametrize(
    "text",
    [
        "path_a,path_b,same\na.jpg,x/b.jpg,yes\nc.jpg,x/b.jpg,no\nd.jpg,a.jpg,yes\n",
        "\ufeffMy pairs\r\n\r\nImage 1;Image 2;Label\r\na.jpg;x\\b.jpg;TRUE\r\n;;\r\n"
        '"c.jpg"; x/b.jpg ;FALSE\r\nd.jpg;a.jpg;1',
        "probe\treference\tissame\nx/b.jpg\ta.jpg\t1.0\nx/b.jpg\tc.jpg\t0.0\na.jpg\td.jpg\t1.0",
        "file1,file2,id1,id2\na.jpg,x/b.jpg,Ann,Ann\nc.jpg,x/b.jpg,Cy,Ann\nd.jpg,a.jpg,Ann,Ann",
    ],
)
def test_pairs_read_the_same_however_they_were_saved(tmp_path, text):
    protocol = read(tmp_path, "pairs", text)
    assert pairs_of(protocol) == [
        ("a.jpg", "x/b.jpg", True),
        ("c.jpg", "x/b.jpg", False),
        ("d.jpg", "a.jpg", True),
    ]
    person = {face.source: n for face, n in zip(protocol.faces, protocol.people, strict=True)}
    assert person["a.jpg"] == person["x/b.jpg"] == person["d.jpg"] != person["c.jpg"]


def test_pairs_take_folds_and_labels(tmp_path):
    rows = [f"a.jpg,b{n}.jpg,{n % 2},{n // 2}.0,dim,f,m,30" for n in range(6)]
    text = "\n".join(["path_a,path_b,same,fold,place,gender_a,gender_b,yaw_b", *rows])
    protocol = read(tmp_path, "pairs", text, folds="1-2")
    assert (protocol.folds, protocol.pairs.fold.tolist()) == (("1", "2"), [0, 0, 1, 1])
    reference, probe = protocol.faces[:2]
    assert (reference.attributes, reference.yaw) == ({"gender": "f"}, None)
    assert (probe.attributes, probe.yaw) == ({"gender": "m", "place": "dim"}, 30)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("pairs", "a.jpg,b.jpg,1", "no header row with the column path_a and path_b"),
        ("pairs", "path_a,path_b,same", "lists no photos"),
        ("pairs", "path_a,path_b,same\na.jpg,,1", "line 2: path_b is empty"),
        ("pairs", "path_a,path_b,same\na.jpg,b.jpg,", "line 2: same is empty"),
        ("pairs", "path_a,path_b,same\na.jpg,b.jpg,maybe", "Write one of: yes, no"),
        ("pairs", "path_a,path_b,same\na.jpg,b.jpg,1", "no pair of two different people"),
        ("pairs", "path_a,path_b,same,fold\na.jpg,b.jpg,1,1\na.jpg,c.jpg,0,", "line 3: fold is"),
        ("pairs", "path_a,path_b,same,id_a,id_b\na.jpg,b.jpg,1,x,y", "subjects are x and y"),
        ("pairs", "path_a,path_b,same\nb.jpg,c.jpg,1\nb.jpg,d.jpg,0", "nor does any other photo"),
        ("pairs", "path_a,path_b,id_a,id_b\na.jpg,b.jpg,7,7.0", "only in spelling"),
        ("gallery", "path,subject,role\na.jpg,Ann,gallery\nb,ann,probe", "only in spelling"),
        ("gallery", "path,subject\na.jpg,x", "column path and subject and role"),
        ("gallery", "path,subject,role\na.jpg,x,wild", "Write one of: gallery, probe"),
        ("gallery", "path,subject,role\na.jpg,,gallery", "line 2: subject is empty"),
        ("gallery", "path,subject,role\na.jpg,x,gallery", "fewer than two people"),
        ("gallery", "file,person,set\na.jpg,x,gallery\nb,y,gallery\nc,z,probe", "No probe in"),
    ],
)
def test_mistakes(tmp_path, kind, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, kind, text)


def test_a_fold_for_every_pair_is_refused(tmp_path):
    text = "path_a,path_b,same,fold" + "".join(f"\na.jpg,{n}.jpg,{n % 2},{n}" for n in range(101))
    with pytest.raises(UserError, match="has 101 folds"):
        read(tmp_path, "pairs", text)
    assert len(read(tmp_path, "pairs", text, folds="1-100").folds) == 100


@pytest.fixture
def tables(tmp_path, photograph):
    """Both kinds, with landmarks so that no detector is needed, and with hostile names."""
    faces = []
    for person in range(6):
        for yaw in (0, -15, 30):
            path = f"{SPOILT.replace('/', '')}{person}/{yaw}.png"
            points = photograph(tmp_path / path, person, yaw).ravel()
            faces.append([path, f"{SPOILT}{person}", SPOILT if person % 2 else "Blue", *points])
    columns = ["path", "subject", "team", *LANDMARKS]
    probes = [face for n, face in enumerate(faces) if n % 3]
    gone = ["gone.png", *faces[1][1:]]
    gallery = [["role", *columns], *(["Gallery", *face] for face in faces[:15:3])]
    gallery += [["probe", *face] for face in (*probes, gone)]
    pairs = [[f"{column}_{side}" for side in "ab" for column in columns]]
    pairs += [reference + probe for reference in faces[::3] for probe in probes]
    for name, rows in (("gallery", gallery), ("pairs", pairs)):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return tmp_path


def test_the_written_scores_give_the_figures_and_names_stay_text(tables, evaluated, run):
    evaluation = evaluated("pairs", tables / "pairs.csv", model=str(run))
    rows = [*csv.DictReader(io.StringIO(score_tables(evaluation)[PAIRS].decode()))]
    assert len(rows) == evaluation.result["count"] == 72
    assert all(row[side].startswith("'=1+1") for row in rows for side in ("reference", "probe"))
    for column in ("raw", "normalized", "fused", "fused_beyond_yaw"):
        scores = [float(row[f"judge.onnx {column}"]) for row in rows]
        auc = roc_auc_score([int(row["same"]) for row in rows], scores)
        assert evaluation.result[column]["auc"] == pytest.approx(100 * auc, abs=1e-3)


def test_the_stored_thresholds_give_the_accuracy(tables, evaluated, run):
    evaluation = evaluated("pairs", tables / "pairs.csv", model=str(run))
    rows = [*csv.DictReader(io.StringIO(score_tables(evaluation)[PAIRS].decode()))]
    for column, folds in evaluation.result["judges"]["judge.onnx"]["chosen"].items():
        cuts = [own["threshold"] * own["scale"]["gain"] + own["scale"]["offset"] for own in folds]
        right = [
            (float(row[f"judge.onnx {column}"]) > cuts[int(row["fold"]) - 1]) == int(row["same"])
            for row in rows
        ]
        assert evaluation.result[column]["accuracy"] == pytest.approx(100 * np.mean(right), 1e-5)


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("gallery", "role,subject,path;gallery,x,a;gallery,y,b;probe,y,c;probe,x,{}"),
        ("pairs", "same,path_a,path_b;1,b,c;0,a,c;1,a,{}"),
    ],
)
def test_a_probe_that_is_its_own_reference_is_named(tmp_path, photograph, evaluated, kind, rows):
    for name, person, yaw in (("a", 0, 0), ("b", 1, 0), ("c", 1, 30), ("d", 0, 30)):
        photograph(tmp_path / "photo.png", person, yaw)
        (tmp_path / "photo.png").rename(tmp_path / name)
    shutil.copy(tmp_path / "a", tmp_path / "copy")
    landmarks = ",".join(map(str, photograph(tmp_path / "photo.png", 0).ravel()))
    sides = ("_a", "_b") if kind == "pairs" else ("",)

    def warnings(probe):
        header, *lines = rows.format(probe).split(";")
        header += "".join(f",{column}{side}" for side in sides for column in LANDMARKS)
        lines = [line + f",{landmarks}" * len(sides) for line in lines]
        (tmp_path / "list.csv").write_text("\n".join([header, *lines]))
        return [line[:31] for line in evaluated(kind, tmp_path / "list.csv").result["warnings"]]

    assert warnings("d") == []
    assert warnings("a") == ["1 of the probes, such as a, are"]
    assert warnings("copy") == ["1 of the probes, such as copy, "]


def test_photos_that_only_a_worker_lacks_are_not_failures(tables, recognizers, tmp_path_factory):
    away = tmp_path_factory.mktemp("elsewhere") / "photo"
    photo = next(tables.glob("*2/30.png"))

    def without_the_photo(work, items):
        photo.rename(away)
        results = [*map(work, items)]
        away.rename(photo)
        return results

    inputs = Inputs.of(Settings("gallery", str(tables / "gallery.csv"), (recognizers["judge"],)))
    with pytest.raises(UserError, match=r"2/30\.png of .* a worker could not find it"):
        evaluate(inputs, without_the_photo)
    assert [each["source"] for each in evaluate(inputs).result["failures"]] == ["gone.png"]


def test_strangers_and_missing_photos_in_a_search(tables, evaluated):
    evaluation = evaluated("gallery", tables / "gallery.csv")
    result = evaluation.result
    assert (result["count"], result["failed"], result["normalized"]) == (13, 1, None)
    assert result["failures"][0]["status"] == "missing"
    rows = csv.DictReader(io.StringIO(score_tables(evaluation)[SEARCHES].decode()))
    ranks = [row["judge.onnx raw rank"] for row in rows]
    assert ranks[-3:] == ["", "", "5"]  # two strangers, and the missing photo in last place
    assert result["raw"]["rank1"] == pytest.approx(100 * ranks.count("1") / 11, abs=1e-3)
    teams = result["judges"]["judge.onnx"]["fairness"]["team"]["groups"]
    assert {name: own["people"] for name, own in teams.items()} == {SPOILT.lower(): 3, "blue": 3}


@pytest.mark.slow
def test_names_stay_text_in_the_page(tables, evaluated, run):
    report = tables / "report.html"
    evaluation = evaluated("gallery", tables / "gallery.csv", model=str(run))
    report.write_bytes(page(evaluation, with_faces=True))
    with visit(report.as_uri()) as seen:
        assert SPOILT.lower() in seen.page.text_content("#fairness")
        assert SPOILT.replace("/", "") in seen.page.text_content("#worst-failures")
        assert seen.page.locator("script, [onerror]").count() == 0
    assert (seen.errors, seen.requests) == ([], [report.as_uri()])


def test_a_photo_is_judged_again_only_when_its_content_changes(tables, recognizers, photograph):
    def judged(folder=tables, judges=(recognizers["judge"],)):
        work = {}
        inputs = Inputs.of(Settings("gallery", str(folder / "gallery.csv"), judges))
        evaluation = evaluate(inputs, progress=lambda stage, _, total: work.update({stage: total}))
        ranking = evaluation.outcomes["judge.onnx"]["raw"].ranking
        return work.get("Judging photos", 0), ranking.rival_score

    count, first = judged()
    assert count == 18
    count, second = judged()
    assert count == 1 and np.array_equal(first, second)  # the missing photo is tried again

    photo = next(tables.glob("*2/30.png"))
    photo.write_bytes(photo.read_bytes())
    assert judged()[0] == 1
    photograph(photo, 3, 30)
    count, changed = judged()
    assert count == 2 and np.count_nonzero(changed != first) == 1

    photograph(tables / "gone.png", 9)
    assert (judged()[0], judged()[0]) == (1, 0)
    assert judged(judges=(recognizers["judge"], recognizers["expert"]))[0] == 18
