import io
import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from stylefnm_core import Normalizer
from stylefnm_core.config import preset
from stylefnm_core.errors import UserError
from stylefnm_core.experts import load_expert
from stylefnm_core.faces.reading import BadPhoto
from stylefnm_core.faces.templates import ARCFACE, PASSPORT, align
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.redraw import redraw
from stylefnm_core.inference.torch_runtime import TorchRuntime
from stylefnm_core.models.bundle import Bundle
from tests.faces.photos import orientation, saved
from tests.inference.models import ROOT, gap, make_bundle


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"clamp": None, "mapping_rate": 0.01, "mapping_layers": 8},
        {"clamp": 1, "canvas": 16},
        asdict(preset("small").decoder),
        {"widths": [8, 8, 136, 128]},  # wide enough for Winograd's method
    ],
)
def test_onnx_runtime_draws_what_torch_draws(tmp_path, recognizer_file, crops, changes):
    folder = make_bundle(tmp_path, [recognizer_file()], **changes)
    reference = Bundle.open(folder)
    expected = redraw(reference.decoder, reference.experts[0].embed(crops))
    difference = gap(Normalizer.load(folder)(crops, aligned="arcface")[0], expected[0])
    assert expected.std() > 5
    assert difference.max() <= 1
    assert difference.mean() < 0.01


def test_the_runtime_for_gpus_agrees(toy, recognizer_file, crops):
    model, judge = Model.open(toy), recognizer_file(seed=1)
    both = Normalizer.load(toy), Normalizer(model, TorchRuntime(model, "cpu"))
    ours, theirs = (it(crops, aligned="arcface") for it in both)
    assert gap(ours, theirs).max() <= 1
    ours, theirs = (it.features(crops, judge, aligned="arcface") for it in both)
    assert np.array(ours) == pytest.approx(np.array(theirs), abs=2e-3)


def test_every_kind_of_argument_gives_the_same_face(normalizer, london, portrait):
    file, expected = london(3), normalizer(portrait).image
    tagged = PIL.Image.open(io.BytesIO(saved(portrait[:, ::-1], exif=orientation(2))))
    photos = [
        *(file, str(file), file.read_bytes(), bytearray(file.read_bytes())),
        *(PIL.Image.open(file), tagged),
        *(portrait / 255, portrait * np.uint16(257), portrait.astype(int)),
        np.dstack([portrait, np.full((512, 512), 255, np.uint8)]),
    ]
    assert gap([normalizer(photo) for photo in photos], expected).max() == 0
    for batch in (photos, iter(photos[:2]), np.stack([portrait] * 2), np.array([str(file)])):
        assert gap(normalizer(batch), expected).max() == 0
    assert normalizer([]) == []


@pytest.mark.parametrize(
    ("photo", "complaint"),
    [
        (np.zeros((3, 64, 64), np.uint8), "channels"),
        (np.full((64, 64, 3), 200.0), "between 0 and 1"),
        (np.full((64, 64), np.nan), "between 0 and 1"),
        (np.zeros((0, 64, 3), np.uint8), "empty"),
        (None, "not a photo"),
    ],
)
def test_what_is_no_photo_is_named(toy, photo, complaint):
    with pytest.raises(UserError, match=complaint):
        Normalizer.load(toy)(photo, aligned="arcface")


def test_a_bad_photo_raises_alone_and_keeps_its_place_in_a_batch(normalizer, london, tmp_path):
    good, blank = london(3).read_bytes(), np.zeros((200, 200), np.uint8)
    batch = [b"", good, b"text", blank, good[:9000], tmp_path / "absent.jpg", london(5)]
    faces = normalizer(batch)
    statuses = ["empty", "ok", "not_an_image", "no_face", "truncated", "missing", "ok"]
    assert [face.status for face in faces] == statuses
    assert gap(faces[-1], normalizer(london(5))).max() == 0
    with pytest.raises(BadPhoto, match="No face"):
        normalizer(blank)


def test_all_faces_begin_with_the_main_one(normalizer, couple):
    main, other = normalizer.faces(couple)
    assert gap(main, normalizer(couple)).max() == 0
    assert [main.landmarks[2, 0], other.landmarks[2, 0]] == pytest.approx([512, 128], abs=12)


@pytest.mark.parametrize("spec", [None, "mobilefacenet"])
def test_features_are_the_recognizers_own(normalizer, portrait, spec):
    face, network = normalizer(portrait), load_expert(spec or "sface")
    points = PASSPORT.resized(32).points
    before = align(face.crop.image, face.crop.landmarks, network.template)
    raw, twin = network.embed(np.stack([before, align(face.image, points, network.template)]))
    blend = 0.75 * raw + 0.25 * twin
    features = normalizer.features(portrait, spec, weight=0.25)
    expected = np.array([raw, twin, blend / np.linalg.norm(blend)])
    assert np.array(features) == pytest.approx(expected, abs=1e-4)
    assert spec or face.identity == pytest.approx(raw @ twin, abs=1e-4)


def test_compare_tells_people_apart(normalizer, london):
    same = normalizer.compare(london(3), london(3, "smiling_left_3quarter"), "mobilefacenet")
    other = normalizer.compare(london(3), london(5), "mobilefacenet")
    assert same.raw > 0.5 > other.raw
    assert normalizer.compare(london(3), london(3)) == pytest.approx((1, 1, 1))


def test_a_png_is_marked_and_holds_nothing_of_the_input(toy, crops, tmp_path):
    exif = PIL.Image.Exif()
    exif[0x013B] = "Secret Name"
    photo = saved(crops[0], "JPEG", exif=exif.tobytes(), comment="Secret", xmp=b"<x>Secret</x>")
    face = Normalizer.load(toy)(photo, aligned="arcface")
    face.save(tmp_path / "face.png")
    picture = PIL.Image.open(tmp_path / "face.png")
    assert np.array_equal(picture, face.image)
    assert picture.text.keys() == {"Software", "Description", "XML:com.adobe.xmp"}
    assert "Synthetic" in picture.text["Description"]
    assert "trainedAlgorithmicMedia" in picture.text["XML:com.adobe.xmp"]
    assert b"Secret" not in face.png()

    face.save(tmp_path / "face.png")
    (tmp_path / "mine.png").write_bytes(photo)
    with pytest.raises(UserError, match="did not write it"):
        face.save(tmp_path / "mine.png")


def test_an_aligned_crop_is_not_resampled(toy, crops):
    face = Normalizer.load(toy)(crops[0], aligned="arcface")
    assert np.array_equal(face.crop.on(ARCFACE), crops[0])


def edit_index(change):
    def spoil(folder):
        index = json.loads((folder / "bundle.json").read_text())
        change(index)
        (folder / "bundle.json").write_text(json.dumps(index))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda it: (it / "weights.safetensors").write_bytes(b"half"), "is damaged"),
        (lambda it: (it / "bundle.json").write_text("{"), "is damaged"),
        (lambda it: next(it.glob("expert-*")).unlink(), "is missing"),
        (edit_index(lambda it: it.pop("experts")), "is damaged"),
        (edit_index(lambda it: it.update(experts=it["experts"] * 2)), "is damaged"),
        (edit_index(lambda it: it["config"].update({"decoder.widths": [16] * 3})), "is damaged"),
        (edit_index(lambda it: it["config"].update({"decoder.mapping_layers": 3})), "is damaged"),
        (edit_index(lambda it: it["config"].update({"decoder.mapping_layers": 1})), "is damaged"),
        (edit_index(lambda it: it["config"].update({"decoder.novelty": 1})), "newer release"),
        (edit_index(lambda it: it.update(version=2)), "newer release"),
        (edit_index(lambda it: it.update(method="novelty")), "newer release"),
        (edit_index(lambda it: it.update(inputs=["latent"])), "unconditional generator"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_damaged_or_newer_bundle_is_named(toy, tmp_path, spoil, complaint):
    folder = Path(shutil.copytree(toy, tmp_path / "model"))
    spoil(folder)
    with pytest.raises(UserError, match=complaint):
        Normalizer.load(folder)


def test_neither_python_nor_the_command_imports_a_framework(toy, album, tmp_path):
    script = (
        "import sys; from stylefnm_core import Normalizer; from jobs.normalize import main\n"
        "model, photo, out = sys.argv[1:]\n"
        "Normalizer.load(model).features(photo, aligned='arcface')\n"
        "main([photo, '--model', model, '--out', out, '--aligned', 'arcface'])\n"
        "assert not {'ray', 'deepspeed', 'mlflow', 'torch'} & sys.modules.keys()"
    )
    arguments = [toy, album("a.png") / "a.png", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, check=True)


def test_compare_takes_no_batch(toy, crops):
    with pytest.raises(UserError, match="two photos"):
        Normalizer.load(toy).compare(crops[0], crops, aligned="arcface")
