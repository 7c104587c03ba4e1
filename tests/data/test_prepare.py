import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from stylefnm_core import storage
from stylefnm_core.data.heads import render, shots
from stylefnm_core.data.manifest import Manifest, row_crop
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.errors import UserError
from stylefnm_core.faces.reading import MAX_BYTES, read_photo
from stylefnm_core.faces.templates import ARCFACE, PASSPORT, align, moved
from tests.faces.photos import saved

ROOT = Path(__file__).parents[2]
ALIGNED = PrepareOptions(aligned="arcface", shard_rows=4)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def never(work, items):
    raise AssertionError("nothing should be mapped")


def pickled(work, items):
    return (pickle.loads(pickle.dumps(work))(pickle.loads(pickle.dumps(item))) for item in items)


def job(*arguments):
    command = [sys.executable, "-m", "jobs.prepare", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def crops(tmp_path):
    """Twelve plain crops of four people, each with its number for a grey level."""
    for number in range(12):
        image = np.full((112, 112, 3), 10 * number, np.uint8)
        storage.write(f"{tmp_path}/in/person {number // 3}/{number}.png", saved(image))
    return tmp_path / "in"


def test_heads_are_stored_with_the_renderers_landmarks(tmp_path):
    options, seen = PrepareOptions(photos=1, shard_rows=6), []
    summary = prepare("heads", "5", str(tmp_path), options, pickled, lambda *now: seen.append(now))
    assert seen == [(0, 16), (6, 16), (11, 16), (16, 16)]
    assert summary.people == {"train": 3, "validation": 1, "test": 1}
    shot = shots(0, wild=1, seed=0)[1]
    (row,) = (row for row in Manifest.open(str(tmp_path)).rows() if row["source"] == shot.name)
    assert np.abs(row_crop(row, PASSPORT).astype(int) - align(*render(shot), PASSPORT)).mean() < 3
    assert row["attributes"] == shot.attributes
    assert read_photo(storage.read(summary.sheet)).image.std() > 20


def test_rows_are_shuffled_and_keep_their_own_pixels(crops, tmp_path):
    rows = list(prepare("folder", str(crops), f"{tmp_path}/out", ALIGNED).manifest.rows())
    numbers = [int(Path(row["source"]).stem) for row in rows]
    assert numbers != sorted(numbers) == list(range(12))
    assert [row_crop(row, ARCFACE)[56, 56, 0] for row in rows] == [10 * n for n in numbers]


def test_a_stopped_run_resumes_to_the_same_bytes(crops, tmp_path):
    def stopping(work, items):
        yield work(items[0])
        raise KeyboardInterrupt

    def the_rest(work, items):
        assert len(items) == 2
        return map(work, items)

    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        prepare("folder", str(crops), str(out), ALIGNED, stopping)
    with pytest.raises(UserError, match="no finished manifest"):
        Manifest.open(str(out))
    resumed = prepare("folder", str(crops), str(out), ALIGNED, the_rest)
    prepare("folder", str(crops), f"{tmp_path}/unbroken", ALIGNED)
    assert contents(out) == contents(tmp_path / "unbroken")
    assert prepare("folder", str(crops), str(out), ALIGNED, never) == resumed


def test_out_may_lie_inside_the_source(crops):
    first = prepare("folder", str(crops), f"{crops}/prepared", ALIGNED)
    assert prepare("folder", str(crops), f"{crops}/prepared", ALIGNED, never) == first


def test_nothing_is_overwritten(crops, tmp_path):
    out, photo = tmp_path / "out", crops / "person 0/0.png"
    prepare("folder", str(crops), str(out), ALIGNED)
    os.utime(photo, (0, 0))
    before = contents(tmp_path)
    for target, options, message in [
        (out, PrepareOptions(aligned="arcface", seed=1), "with seed 0, not 1"),
        (out, ALIGNED, "files that have changed"),
        (crops, ALIGNED, "already holds other files"),
        (photo, ALIGNED, "is a file"),
        (photo / "out", ALIGNED, "cannot be written to"),
    ]:
        with pytest.raises(UserError, match=message):
            prepare("folder", str(crops), str(target), options, never)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("layout", "source", "options", "message"),
    [
        ("folder", "nowhere", {}, "nowhere does not exist"),
        ("csv", "nowhere.csv", {}, "nowhere.csv does not exist"),
        ("folder", "in", {}, "holds no photos"),
        ("folder", "in/half.zip", {}, "neither a folder nor a whole zip"),
        ("london", "in", {}, "does not hold the London set"),
        ("londn", "in", {}, "Did you mean 'london'"),
        ("heads", "many", {}, "not a number of people"),
        ("heads", "3", {"test_people": 4}, "of only 3 people"),
        ("heads", "3", {"validation": 10}, "validation cannot be 10"),
        ("cfp", "in", {"role": "normal"}, "role is for the layout folder or csv"),
    ],
)
def test_mistakes_come_first(tmp_path, monkeypatch, layout, source, options, message):
    monkeypatch.chdir(tmp_path)
    storage.write("in/half.zip", b"PK\3\4")
    with pytest.raises(UserError, match=message):
        prepare(layout, source, "out", PrepareOptions(**options), never)
    assert not Path("out").exists()


def test_failed_photos_are_kept_counted_and_listed(shared, tmp_path):
    good = shared / "faces/london/neutral_front/003_03.jpg"
    bad = {
        "empty": b"",
        "truncated": good.read_bytes()[:5000],
        "not_an_image": b"hello",
        "no_face": saved(np.zeros((90, 90, 3), np.uint8)),
        "too_large": bytes(MAX_BYTES + 1),
    }
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data)
    reasons = sorted([*bad, "missing"])
    (tmp_path / "a.csv").write_text(
        f"path,yaw\n{good},0\n" + "".join(f"{n},-88\n" for n in reasons)
    )
    summary = prepare("csv", f"{tmp_path}/a.csv", f"{tmp_path}/out", mapper=pickled)

    assert summary.usable.total() == 1
    assert summary.failed == {(90, reason): 1 for reason in reasons}
    assert "yaw ±90°: 1 of 6, no_face" in str(summary)
    listed = map(json.loads, Path(summary.failure_list).read_text().splitlines())
    assert [(row["source"], row["status"]) for row in listed] == [(n, n) for n in reasons]
    assert {row["status"] for row in summary.manifest.rows() if row["crop"]} == {"ok", "no_face"}


def test_a_set_with_no_usable_photo_is_not_finished(tmp_path):
    storage.write(f"{tmp_path}/in/a.jpg", b"")
    with pytest.raises(UserError, match=r"No photo could be used.*a\.jpg: The file is empty"):
        prepare("folder", f"{tmp_path}/in", f"{tmp_path}/out", ALIGNED)
    assert not (tmp_path / "out/manifest.json").exists()


def test_london_at_its_original_size(shared, tmp_path):
    original, zoom = shared / "faces/london", 1350 / 512
    for path in original.glob("*/003*.jpg"):
        large = cv2.resize(read_photo(path.read_bytes()).image, (1350, 1350))
        storage.write(f"{tmp_path}/in/{path.relative_to(original)}", saved(large, "JPEG"))
    dense = np.loadtxt(original / "neutral_front/003_03.tem", skiprows=1, max_rows=189) * zoom
    np.savetxt(tmp_path / "in/neutral_front/003_03.tem", dense, header="189", comments="")
    shutil.copy(original / "london_faces_info.csv", tmp_path / "in")

    summary = prepare("london", f"{tmp_path}/in", f"{tmp_path}/out")
    assert summary.usable == {("wild", "train"): 9, ("normal", "train"): 1}
    (row,) = (row for row in summary.manifest.rows() if row["dense_landmarks"])
    in_crop = moved(dense, np.reshape(row["transform"], (2, 3)))
    assert row["dense_landmarks"] == pytest.approx(in_crop.ravel(), abs=1e-3)
    assert row["dense_landmarks"][:4] == pytest.approx(row["landmarks"][:4])


def test_a_folder_or_zip_on_s3(crops, tmp_path, monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    expected = prepare("folder", str(crops), f"{tmp_path}/out", ALIGNED).manifest.fingerprint
    archive = Path(shutil.make_archive(tmp_path / "in", "zip", crops))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, endpoint)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test")
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="prepare")
        storage.write("s3://prepare/in.zip", archive.read_bytes())
        for name, data in contents(crops).items():
            storage.write(f"s3://prepare/in/{name}", data)
        for source in ("s3://prepare/in", "s3://prepare/in.zip"):
            first = prepare("folder", source, f"{source}-out", ALIGNED)
            assert first.manifest.fingerprint == expected
            assert prepare("folder", source, f"{source}-out", ALIGNED, never) == first
    finally:
        server.stop()


def test_the_command(crops, tmp_path):
    done = job(
        "folder", crops, "--out", tmp_path / "out", "--aligned", "arcface", "--role", "normal"
    )
    assert done.returncode == 0, done.stderr
    assert ["normal", "9", "3", "0"] in [line.split() for line in done.stdout.splitlines()]
    assert done.stdout.endswith("contact-sheet.png\n")
    refused = job("cfp", crops, "--out", tmp_path / "other")
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)


def test_workers_import_no_torch():
    check = "import stylefnm_core.data.prepare, stylefnm_core.data.heads, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True).split()
    assert "cv2" in modules
    assert "torch" not in modules


@pytest.mark.slow
def test_ray_writes_the_same_shards_as_one_process(shared, tmp_path):
    source = shared / "faces/london/neutral_left_3quarter"
    done = job("folder", source, "--out", tmp_path / "ray", "--shard-rows", 8)
    assert done.returncode == 0, done.stderr
    prepare("folder", str(source), f"{tmp_path}/plain", PrepareOptions(shard_rows=8))
    assert contents(tmp_path / "ray") == contents(tmp_path / "plain")
