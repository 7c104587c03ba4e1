import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from stylefnm_core import Normalizer
from stylefnm_core.data.manifest import Manifest, row_crop
from stylefnm_core.faces.templates import ARCFACE
from stylefnm_core.formats import RUN
from tests.faces.photos import saved
from tests.inference.models import ROOT, command, gap, make_bundle, pixels, results


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def normalize(toy, out):
    """The command on crops, so without a detector."""
    return lambda *more: command("--model", toy, "--out", out, "--aligned", "arcface", *more)


@pytest.fixture(scope="module")
def drawn(toy, crops):
    return [face.image for face in Normalizer.load(toy)(crops, aligned="arcface")]


def files(folder):
    return {
        str(file.relative_to(folder)): (file.read_bytes(), file.stat().st_mtime_ns)
        for file in folder.rglob("*")
        if file.is_file()
    }


def outputs(out):
    return [row["output"] for row in results(out).values()]


def test_like_names_give_distinct_outputs(normalize, album, out, drawn):
    names = ["a.jpg", "a.png", "sub/a.jpg", "A.JPG", "a.jpg.png/b.jpg", "é" * 125 + ".jpg"]
    photos = album(*names, ".hidden.jpg", "notes.txt")
    assert normalize(photos) == 0
    rows = results(out)
    assert len({name.lower() for name in outputs(out)}) == len(rows) == len(names)
    assert rows[str(photos / "sub/a.jpg")]["output"] == "sub/a.jpg.png"
    for name, expected in zip(names, drawn, strict=False):
        assert np.array_equal(pixels(out / rows[str(photos / name)]["output"]), expected)


@pytest.mark.parametrize("given", ["folder", "pattern", "by a shell's *"])
def test_names_that_are_not_utf_8_are_read(normalize, album, out, drawn, capsys, given):
    photos = album(*map(os.fsdecode, (b"a.png", b"Zo\xeb.png", b"\xe9t\xe9/b.png", rb"c\xeb.png")))
    arguments = {"folder": [photos], "pattern": [photos / "**/*"]}.get(given, [*photos.iterdir()])
    assert normalize(*arguments) == 0
    shown = ("a.png", r"Zo\xeb.png", r"\xe9t\xe9/b.png", r"c\xeb.png")
    for name, expected in zip(shown, drawn, strict=False):
        assert np.array_equal(pixels(out / results(out)[f"{photos}/{name}"]["output"]), expected)
    assert normalize(*arguments) == 0
    assert "0 normalized, 4 already done" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["photos/*.jpg"], ["a.jpg.png"]),
        (["photos/**/*.jpg"], ["a.jpg.png", "x/c.jpg.png", "x/y/d.jpg.png"]),
        (["photos/b[1].png"], ["b[1].png.png"]),
        (["photos/x/y", "photos/a.jpg", "./photos/x/y/d.jpg"], ["x/y/d.jpg.png", "a.jpg.png"]),
    ],
)
def test_patterns_files_and_folders(normalize, album, out, monkeypatch, arguments, expected):
    monkeypatch.chdir(album("a.jpg", "b[1].png", "x/c.jpg", "x/y/d.jpg").parent)
    assert normalize(*arguments) == 0
    assert outputs(out) == expected


def test_a_tables_labels_are_no_obstacle(normalize, album, out):
    photos = album("a.png")
    (photos / "list.csv").write_text("path,role,split,yaw\na.png,gallery,holdout,left\n")
    assert normalize(photos / "list.csv") == 0
    assert outputs(out) == ["a.png.png"]


def test_another_tools_normalization_json_is_kept(normalize, album, out, capsys):
    out.mkdir()
    (out / "normalization.json").write_text('{"mean": 0.5}')
    assert normalize(album("a.png")) == 2
    assert "normalization.json that is not StyleFNM's" in capsys.readouterr().err
    assert (out / "normalization.json").read_text() == '{"mean": 0.5}'


def test_a_zip_cannot_write_outside(normalize, tmp_path, crops, out):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for name in ("in/a.png", "../b.png", f"{tmp_path}/c.png"):
            archive.writestr(zipfile.ZipInfo(name), saved(crops[0]))
    assert normalize(tmp_path / "photos.zip") == 0
    assert "in/a.png.png" in outputs(out)
    assert sorted(os.listdir(tmp_path)) == ["out", "photos.zip"]


@pytest.mark.parametrize("stored", ["Zoe\u0308".encode(), "Zoë".encode(), "Zoë".encode("cp437")])
def test_a_zip_need_not_say_how_its_names_are_spelled(normalize, tmp_path, crops, out, stored):
    file, stand_in = tmp_path / "photos.zip", "Q" * len(stored) + ".png"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(stand_in, saved(crops[0]))
    file.write_bytes(file.read_bytes().replace(stand_in.encode(), stored + b".png"))
    assert normalize(file) == 0
    assert outputs(out) == ["Zoë.png.png"]


@pytest.mark.parametrize("pattern", ["", "**/*.png"])
def test_links_are_followed_but_not_in_circles(normalize, album, out, pattern):
    photos, others = album("a.png", "sub/b.png"), album("c.png", folder="others")
    links = {"sub/up": photos, "sub/top": photos.parent, "itself": "itself", "more": others}
    for name, target in links.items():
        (photos / name).symlink_to(target)
    assert normalize(photos / pattern) == 0
    assert results(out).keys() == {f"{photos}/{n}" for n in ("a.png", "sub/b.png", "more/c.png")}


def test_a_runs_folder_stands_for_its_model(toy, album, tmp_path, out, drawn):
    shutil.copytree(toy, tmp_path / "run/model")
    RUN.write(str(tmp_path / "run"), {})
    flags = ("--model", tmp_path / "run", "--aligned", "arcface", "--out", out)
    assert command(album("a.png"), *flags) == 0
    assert np.array_equal(pixels(out / "a.png.png"), drawn[0])


def test_an_out_that_is_not_utf_8_is_refused(toy, album, tmp_path, capsys):
    out = tmp_path / os.fsdecode(b"\xe9t\xe9")
    assert command(album("a.png"), "--model", toy, "--out", out) == 2
    assert "is not UTF-8" in capsys.readouterr().err


def test_a_zip_in_deflate64_is_named(normalize, tmp_path, crops, capsys):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.png", saved(crops[0]))
        archive.getinfo("a.png").compress_type = 9
    assert normalize(tmp_path / "photos.zip") == 2
    assert "Unpack it" in capsys.readouterr().err


def test_a_prepared_set_gives_its_stored_faces(toy, heads, out):
    assert command(f"{heads}/manifest.json", "--model", toy, "--out", out) == 0
    stored = list(Manifest.open(heads).rows())
    assert len(outputs(out)) == len(stored)
    expected = Normalizer.load(toy)(row_crop(stored[-1], ARCFACE), aligned="arcface")
    assert gap(pixels(out / results(out)[stored[-1]["source"]]["output"]), expected).max() <= 1


@pytest.mark.parametrize(
    "text",
    [
        "path,box_x,box_y,box_width,box_height\nus.png,420,150,180,240\nus.png,80,200,95,120\n",
        "\ufeffOur photos;;;;\r\n\r\nPath;Box X;Box Y;Box Width;Box Height\r\n"
        '"us.png";420,0;150;180;240\r\n;;;;\r\nus.png ;80;200;95;120',
    ],
)
def test_a_table_picks_faces_by_box(bundle, couple, tmp_path, out, text):
    (tmp_path / "us.png").write_bytes(saved(couple))
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert command(tmp_path / "list.csv", "--model", bundle, "--out", out) == 0
    rows = [*map(json.loads, (out / "results.jsonl").read_text().splitlines())]
    assert [row["output"] for row in rows] == ["us.png.png", "us.png#2.png"]
    assert [row["landmarks"][2][0] for row in rows] == pytest.approx([512, 128], abs=12)


def test_all_faces_and_the_sheet(bundle, normalizer, couple, tmp_path, out):
    (tmp_path / "us.png").write_bytes(saved(couple))
    flags = ["--model", bundle, "--out", out, "--all-faces", "--sheet"]
    assert command(tmp_path / "us.png", *flags) == 0
    (row,) = results(out).values()
    for listed, face in zip([row, *row["other_faces"]], normalizer.faces(couple), strict=True):
        assert gap(pixels(out / listed["output"]), face).max() <= 1
        assert listed["identity"] == pytest.approx(face.identity, abs=1e-3)
    assert pixels(out / "before-after.png").shape == (154, 262, 3)
    assert b"Synthetic" in (out / "before-after.png").read_bytes()


def test_each_bad_file_gets_its_reason_and_the_rest_finish(bundle, london, tmp_path, out, capsys):
    photos, good = tmp_path / "photos", london(3).read_bytes()
    blank = saved(np.zeros((300, 300), np.uint8))
    header = b"IHDR" + struct.pack(">II", 20_000, 10_001) + blank[24:29]
    contents = {
        "empty": b"",
        "truncated": good[:9000],
        "not_an_image": b"<html>",
        "no_face": blank,
        "too_large": good + bytes(50 * 2**20),
        "too_large.pixels": blank[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + blank[33:],
        "ok": good,
    }
    photos.mkdir()
    for name, content in contents.items():
        (photos / f"{name}.jpg").write_bytes(content)
    for _ in ("first", "again"):
        assert command(photos, "--model", bundle, "--out", out) == 1
        assert {name: row["status"] for name, row in results(out).items()} == {
            str(photos / f"{name}.jpg"): name.partition(".")[0] for name in contents
        }
        assert "empty.jpg': The file is empty" in capsys.readouterr().err
    assert [file.name for file in out.glob("*.png")] == ["ok.jpg.png"]


def test_a_rerun_does_only_what_is_new_changed_or_lost(normalize, album, out, crops, drawn, capsys):
    photos = album("kept.png", "changed.png", "lost.png")
    normalize(photos)
    before = files(out)
    (photos / "changed.png").write_bytes(saved(crops[5]))
    (photos / "new.png").write_bytes(saved(crops[6]))
    (out / "lost.png.png").unlink()
    assert normalize(photos) == 0
    assert "3 normalized, 1 already done" in capsys.readouterr().out
    assert files(out)["kept.png.png"] == before["kept.png.png"]
    assert files(out).keys() == {*before, "new.png.png"}
    assert np.array_equal(pixels(out / "changed.png.png"), drawn[5])
    assert len((out / "results.jsonl").read_text().splitlines()) == 4


def test_a_change_is_seen_in_a_folder_that_cannot_be_listed(normalize, album, out, crops, drawn):
    photos = album("a.png")
    photos.chmod(0o300)
    try:
        normalize(photos / "a.png")
        (photos / "a.png").write_bytes(saved(crops[5]))
        normalize(photos / "a.png")
    finally:
        photos.chmod(0o700)
    assert np.array_equal(pixels(out / "a.png.png"), drawn[5])


def test_a_rerun_leaves_no_picture_of_what_an_input_was(normalize, album, out, crops, drawn):
    photos = album("a.png", "spoilt.png", "retouched.png")
    normalize(photos, "--sheet")
    first_sheet = pixels(out / "before-after.png")
    (out / "retouched.png.png").write_text("mine")
    for name in ("spoilt.png", "retouched.png"):
        (photos / name).write_text("no picture")
    assert normalize(photos, "--sheet") == 1
    left = {file.name for file in out.glob("*.png")}
    assert left == {"a.png.png", "retouched.png.png", "before-after.png"}
    assert not np.array_equal(pixels(out / "before-after.png"), first_sheet)

    (photos / "spoilt.png").write_bytes(saved(crops[5]))
    normalize(photos)
    assert np.array_equal(pixels(out / "spoilt.png.png"), drawn[5])


def test_the_output_of_a_photo_that_is_gone_is_kept(normalize, album, out):
    photos = album("a.png", "gone.png")
    (photos / "list.csv").write_text("path\na.png\ngone.png\n")
    normalize(photos / "list.csv")
    (photos / "gone.png").unlink()
    assert normalize(photos / "list.csv") == 1
    assert results(out)["gone.png"]["status"] == "missing"
    assert (out / "gone.png.png").exists()


def test_local_photos_are_not_sent_to_a_cluster_unasked(normalize, album, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr("jobs.normalize.WORTH_A_CLUSTER", 1)
    monkeypatch.setattr("cluster.mapping.connected", lambda: pytest.fail("it joined the cluster"))
    assert normalize(album("a.png")) == 0


def test_outputs_that_a_killed_run_did_not_list_are_taken_up(normalize, album, out):
    photos = album("a.png", "b.png")
    normalize(photos)
    before, rows = files(out), results(out)
    (out / "results.jsonl").unlink()
    assert normalize(photos) == 0
    assert results(out) == rows
    assert files(out).keys() == before.keys()


def test_other_files_are_never_overwritten(normalize, album, out, crops, drawn):
    photos = album("a.jpg", "sub/b.jpg", "c.jpg")
    out.mkdir()
    for name in ("a.jpg.png", "sub", "before-after.png"):
        (out / name).write_text("mine")
    mine = files(out)
    assert normalize(photos, "--sheet") == 0
    assert outputs(out) == ["a.jpg-2.png", "c.jpg.png", "sub_b.jpg.png"]

    (out / "c.jpg.png").write_text("retouched")
    mine["c.jpg.png"] = files(out)["c.jpg.png"]
    (photos / "c.jpg").write_bytes(saved(crops[5]))
    assert normalize(photos) == 0
    assert np.array_equal(pixels(out / "c.jpg-2.png"), drawn[5])
    assert mine.items() <= files(out).items()


@pytest.mark.parametrize("inside", ["out", "."])
def test_outputs_among_the_inputs_are_not_inputs(normalize, album, out, inside):
    photos = album("a.jpg", "a.jpg.png", folder=inside)
    mine = files(photos)
    for _ in ("first", "again"):
        assert normalize(photos, "--sheet") == 0
        assert len(outputs(out)) == 2
        assert len([name for name in files(photos) if name.endswith(".png")]) == 4
    assert mine.items() <= files(photos).items()


def test_mistakes_exit_with_2_and_write_nothing(normalize, album, tmp_path, out, capsys):
    photos = album("a.png")
    (tmp_path / "bare").mkdir()
    for arguments, complaint in (
        ([photos, tmp_path / "absent.jpg"], "absent.jpg does not exist"),
        ([tmp_path / "bare"], "holds no photos"),
        ([photos / "*.jpg"], "No photo matches"),
        ([""], "is empty"),
        ([photos, "--model", photos], "holds no finished bundle"),
        ([photos, "--out", photos / "a.png"], "is a file"),
        ([photos, "--out", photos / "a.png/below"], "a.png/below"),
        ([photos, "--device", "gpu"], "Unknown device"),
        ([photos, "--all-faces"], "not allowed with"),
    ):
        assert normalize(*arguments) == 2
        assert complaint in capsys.readouterr().err
    assert not out.exists()


def test_results_of_something_else_are_not_mixed_in(
    normalize, album, tmp_path, out, recognizer_file, capsys
):
    photos = album("a.png")
    normalize(photos)
    before = files(out)
    assert normalize(photos, "--model", make_bundle(tmp_path / "m", [recognizer_file()], 1)) == 2
    assert "another --model" in capsys.readouterr().err
    (out / "normalization.json").unlink()
    assert normalize(photos) == 2
    assert "not StyleFNM's" in capsys.readouterr().err
    assert files(out).items() < before.items()


@pytest.mark.slow
def test_photos_model_and_outputs_on_s3(s3, toy, crops, drawn):
    for file in os.scandir(toy):
        s3.upload_file(file.path, "faces", f"model/{file.name}")
    for name, crop in zip(("a b.jpg", "x/é.jpg", "x/y/c.jpg", "d.png"), crops, strict=False):
        s3.put_object(Bucket="faces", Key=f"in/{name}", Body=saved(crop))

    def normalize(source):  # in a process of its own, since a process keeps its S3 client
        flags = ["--model=s3://faces/model", "--out=s3://faces/out", "--aligned=arcface"]
        arguments = [sys.executable, "-m", "jobs.normalize", source, *flags]
        return subprocess.check_output(arguments, cwd=ROOT, text=True)

    assert normalize("s3://faces/in/**/*.jpg").startswith("3 normalized.")
    assert normalize("s3://faces/in").startswith("1 normalized, 3 already done.")
    stored = s3.get_object(Bucket="faces", Key="out/x/é.jpg.png")["Body"]
    assert np.array_equal(pixels(stored), drawn[1])


@pytest.mark.slow
def test_ray_data_gives_the_same_files(bundle, london, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for person in (3, 4, 5, 6):
        shutil.copy(london(person), photos)
    (photos / "empty.jpg").touch()
    arguments = [photos, "--model", bundle, "--out"]
    assert command(*arguments, tmp_path / "here") == 1
    script = (
        "import sys, jobs.normalize as job\n"
        "try: job.main()\n"
        "finally: print('ray.data' in sys.modules)"
    )
    on_ray = [sys.executable, "-c", script, *arguments, tmp_path / "ray", "--ray"]
    done = subprocess.run(on_ray, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1]) == (1, "True"), done.stderr
    here, ray = ({k: v[0] for k, v in files(tmp_path / it).items()} for it in ("here", "ray"))
    assert here == ray


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_as_an_unbroken_one(normalize, toy, album, out, stop):
    photos = album("0.png")
    for number in range(1, 600):
        os.link(photos / "0.png", photos / f"{number}.png")
    flags = ["--model", toy, "--out", out, "--aligned", "arcface"]
    begun = [out / "results.jsonl", out / "110.png.png"]
    script = (  # a shell starts its background jobs with Ctrl-C ignored
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from jobs.normalize import main, run; run(main)"
    )
    with subprocess.Popen([sys.executable, "-c", script, photos, *flags], cwd=ROOT) as job:
        while job.poll() is None and not all(map(Path.exists, begun)):
            time.sleep(0.01)
        job.send_signal(stop)
    assert 0 < len(outputs(out)) < 600
    assert normalize(photos) == 0
    names = {f"{number}.png.png" for number in range(600)}
    assert set(outputs(out)) == {file.name for file in out.glob("*.png")} == names
