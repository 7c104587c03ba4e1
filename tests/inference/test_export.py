import json

import numpy as np
import onnxruntime
import pytest

from jobs import export
from stylefnm_core import Normalizer
from stylefnm_core.faces.templates import ARCFACE, PASSPORT, Template
from stylefnm_core.inference.redraw import redraw
from stylefnm_core.models.bundle import Bundle
from tests.inference.models import command, gap, make_bundle


def exported(model, folder):
    assert command("--model", model, "--out", folder / "m.onnx", main=export.main) == 0
    return onnxruntime.InferenceSession(folder / "m.onnx")


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"batch": 1, "opset": 9},
        {"batch": 3},
        {"channels": "bgr", "last": True},
        {"channels": "grey"},
    ],
)
def test_any_expert_exports_with_any_batch(tmp_path, recognizer_file, crops, kind):
    model = make_bundle(tmp_path / "model", [recognizer_file(**kind)])
    session, reference = exported(model, tmp_path), Bundle.open(model)
    expected = redraw(reference.decoder, reference.experts[0].embed(crops))
    for count in (1, 2, 8):
        assert gap(session.run(["image"], {"crop": crops[:count]})[0], expected[:count]).max() <= 1
    assert gap(Normalizer.load(model)(crops, aligned="arcface"), expected).max() <= 1


def test_the_metadata_is_enough_to_feed_several_experts(tmp_path, recognizer_file, crops):
    files = [
        recognizer_file(),
        recognizer_file(PASSPORT.resized(48), opset=11),
        recognizer_file(seed=1),
    ]
    model = make_bundle(tmp_path / "model", files)
    session, faces = exported(model, tmp_path), Normalizer.load(model)(crops, aligned="arcface")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    templates = {k: Template.from_json(v["template"]) for k, v in metadata["preprocessing"].items()}
    assert templates == {"crop": ARCFACE, "crop_2": PASSPORT.resized(48)}
    assert Template.from_json(metadata["output"]["template"]) == PASSPORT.resized(32)
    feed = {name: np.stack([face.crop.on(it) for face in faces]) for name, it in templates.items()}
    assert gap(session.run(None, feed)[0], faces).max() <= 1


def test_an_existing_file_is_kept(toy, tmp_path, capsys):
    (tmp_path / "m.onnx").write_text("mine")
    assert command("--model", toy, "--out", tmp_path / "m.onnx", main=export.main) == 2
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "m.onnx").read_text() == "mine"
