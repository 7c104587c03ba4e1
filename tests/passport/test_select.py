"""`passport select` through the command, and all that the three methods share."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import pytest

from jobs import passport
from jobs.shell import run
from stylefnm_core.data.manifest import Manifest, decode_crop, encode_crop, write_shard
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.data.sources import training_sources
from stylefnm_core.errors import UserError
from stylefnm_core.mapping import in_process
from stylefnm_core.passport.build import build_passport_set
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.passport.probes import Probes, label
from stylefnm_core.passport.scoring import score

HEADS = ["--judge", "none"]


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("crowd") / "heads")
    prepare("heads", "90", folder, PrepareOptions(photos=2, test_people=5, shard_rows=64))
    return folder


@pytest.fixture
def refused(capsys):
    def message(*words):
        with pytest.raises(SystemExit) as stop:
            run(lambda: passport.main([*map(str, words)]))
        assert stop.value.code == 2
        return capsys.readouterr().err

    return message


def altered(folder, out, change):
    source = Manifest.open(folder)
    rows = [change(row) for row in source.rows()]
    Manifest(str(out), (write_shard(str(out), 0, rows),), {}).finish()
    return str(out)


def files(folder):
    return {file: file.stat().st_mtime_ns for file in Path(folder).rglob("*") if file.is_file()}


def test_it_picks_frontals_by_their_pixels_and_train_takes_them(crowd, tmp_path, capsys):
    truth = {row["source"]: row for row in Manifest.open(crowd).rows()}
    hidden = {"yaw": None, "light": None, "role": "wild"}
    blind = altered(
        crowd,
        tmp_path / "blind",
        lambda row: (
            row | hidden | {"attributes": {"gender": row["attributes"]["gender"][0].upper()}}
        ),
    )
    out = str(tmp_path / "set")
    passport.main(["select", blind, "--count", "24", "--out", out, *HEADS])
    rows = list(Manifest.open(out).rows())
    for row in rows:
        real = truth[row["source"]]
        assert abs(real["yaw"]) < 15 and real["attributes"]["expression"] == "neutral"
        assert (real["split"], real["crop"]) == ("train", row["crop"])
        assert real["attributes"]["gender"] == row["attributes"]["gender"]
    groups = Counter((row["attributes"]["gender"], row["attributes"]["skin_band"]) for row in rows)
    assert [*groups.values()] == [4] * 6
    assert sum(map(len, training_sources({"normal": [out]})[0]["normal"][0].rows)) == 24
    report = json.loads(Path(out, "report.json").read_text())
    assert sum(report["dropped"].values()) + 24 == len(truth)
    assert "24 of" in capsys.readouterr().out and cv2.imread(f"{out}/contact-sheet.png").any()


def test_blur_and_side_light_are_dropped(crowd, tmp_path):
    def spoil(row):
        crop = decode_crop(row["crop"])
        if int(row["source"][:6]) % 3 == 0:
            crop = cv2.GaussianBlur(crop, (0, 0), 3)
        elif int(row["source"][:6]) % 3 == 1:
            crop[:, :128] //= 2
        return row | {"crop": encode_crop(crop), "attributes": {}}

    flags = ["--count", "20", "--balance", "none", "--out", str(tmp_path / "set"), *HEADS]
    passport.main(["select", altered(crowd, tmp_path / "spoilt", spoil), *flags])
    assert {int(row["source"][:6]) % 3 for row in Manifest.open(f"{tmp_path}/set").rows()} == {2}


def test_a_shortage_is_named_and_the_offer_costs_no_new_scoring(crowd, tmp_path, refused):
    words = ["select", crowd, "--out", str(tmp_path), *HEADS, "--count"]
    message = refused(*words, 600)
    assert "female/dark has" in message and "not frontal" in message
    assert not (tmp_path / "manifest.json").exists()
    scored, most = files(tmp_path / "photos"), message.split("--count ")[1].split()[0]
    passport.main([*words, most])
    assert len({row["source"] for row in Manifest.open(str(tmp_path)).rows()}) == int(most)
    assert files(tmp_path / "photos") == scored

    finished = files(tmp_path)
    passport.main([*words, most])
    assert f"count {most}, not 6" in refused(*words, 6)
    assert files(tmp_path) == finished


def test_shards_of_another_choice_are_not_resumed(crowd, tmp_path):
    def build(count):
        options = PassportOptions(count=count, judge="none")
        build_passport_set("select", crowd, str(tmp_path), options, in_process)
        return len(list(Manifest.open(str(tmp_path)).rows()))

    assert build(12) == 12
    (tmp_path / "manifest.json").unlink()
    assert build(18) == 18


def test_a_worker_that_cannot_see_the_folder_says_so(crowd, tmp_path):
    out = tmp_path / "set"

    def elsewhere(work, items):
        out.rename(tmp_path / "on another machine")
        return map(work, items)

    with pytest.raises(UserError, match="worker cannot see"):
        build_passport_set("select", crowd, str(out), PassportOptions(judge="none"), elsewhere)
    assert not out.exists()


def test_probes_learn_smile_and_gender_from_labels(crowd, recognizers, tmp_path):
    from stylefnm_core.experts import load_expert

    probes = Probes.fit(Manifest.open(crowd), load_expert(recognizers["expert"]))
    prepare("heads", "40", str(tmp_path), PrepareOptions(seed=1, photos=5, test_people=0))
    rows = [
        r
        for r in Manifest.open(str(tmp_path)).rows()
        if abs(r["yaw"]) < 15 and r["split"] == "train"
    ]
    records = score([row | {"attributes": {}} for row in rows], probes).to_pylist()
    pairs = list(zip(rows, records, strict=True))
    smiles = [(label(row, "expression") == "smiling") == (got["smile"] > 0) for row, got in pairs]
    genders = [label(row, "gender") == got["gender"] for row, got in pairs]
    assert sum(smiles) > 0.95 * len(rows) and sum(genders) > 0.75 * len(rows)


def test_mistakes_are_explained_and_write_nothing(crowd, tmp_path, refused):
    out = tmp_path / "set"
    plain = altered(crowd, tmp_path / "plain", lambda row: row | {"attributes": {}})
    for words, expected in [
        (["morf", crowd], "Did you mean 'morph'"),
        (["select", tmp_path / "nowhere"], "does not exist"),
        (["select", crowd, "--count", 0], "--count cannot be 0"),
        (["select", crowd, "--count", 5], "cannot fill 6 groups"),
        (["select", crowd, "--max-smile", "nan"], "--max-smile cannot be nan"),
        (["select", crowd, "--samples", 900], "--samples is for latent"),
        (["select", crowd, "--balance", "skim"], "Did you mean 'skin'"),
        (["select", crowd, "--labels", plain], "Nothing can be learned"),
        (["select", plain, "--balance", "gender"], "needs each face's gender"),
        (["morph", crowd], "only 5 landmarks"),
        (["latent", crowd, "--samples", 300], "more than --samples"),
        (["latent", crowd], "holds no finished bundle"),
    ]:
        assert expected in refused(*words, "--out", out, "--recognizer", "none", "--judge", "none")
        assert not out.exists()
    shutil.copytree(crowd, out)
    before = files(out)
    assert "already holds other files" in refused("select", crowd, "--out", out, *HEADS)
    assert files(out) == before


def test_help_imports_nothing_heavy():
    code = "import sys, jobs.passport as p; p.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert not {b"numpy", b"torch", b"pyarrow"} & set(loaded.split())
