import json
import os
import pickle
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

from stylefnm_core import assets
from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert, Preprocessing, load_expert
from stylefnm_core.experts.preprocessing import NAMED

EXTERNAL = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
GOOD = {"template": "arcface", "channels": "RGB", "mean": [0] * 3, "std": [1] * 3, "licence": "MIT"}


def test_preprocessing_is_stated_by_prefix_or_beside_the_file_and_never_guessed(export, tmp_path):
    file = tmp_path / "w600k.onnx"
    onnx.save(export(nn.Sequential(nn.Conv2d(3, 4, 112), nn.Flatten()), (1, 3, 112, 112)), file)
    with pytest.raises(UserError, match=f"does not state.*insightface={file}.*w600k.json"):
        load_expert(str(file))
    file.with_suffix(".json").write_text(json.dumps(GOOD), encoding="utf-8-sig")
    assert load_expert(str(file)).preprocessing.licence == "MIT"
    assert load_expert(f"InsightFace={file}").preprocessing.std == (127.5,) * 3
    with pytest.raises(UserError, match="takes inputs of N x 3 x 112 x 112, but"):
        load_expert(f"mobilefacenet={file}")


def test_a_known_file_is_recognized_by_its_hash(shared):
    assert load_expert(str(assets.locate("mobilefacenet"))).key == load_expert("MobileFaceNet").key


@pytest.mark.parametrize("preprocessing", NAMED.values(), ids=NAMED)
def test_preprocessing_survives_json(preprocessing):
    assert Preprocessing.parse(json.dumps(preprocessing.to_json()), "") == preprocessing


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"license": "MIT"}, "Did you mean 'licence'"),
        ({"channels": "grb"}, "'rgb' or 'bgr'"),
        ({"mean": [1, 2]}, "'mean' must be three numbers"),
        ({"std": [1, 0, 1]}, "'std' must be positive"),
        ({"template": "arkface"}, "Did you mean 'arcface'"),
        ({"template": {"width": 9, "height": 9}}, "missing 'points'"),
        ({"template": {"width": 1e6, "height": 9, "points": []}}, "from 1 to 1024"),
        ({"template": {"width": 9, "height": 9, "points": [[0.3, 0.4]] * 5}}, "in pixels"),
    ],
)
def test_a_wrong_preprocessing_names_its_file_and_field(change, message):
    with pytest.raises(UserError, match=f"net.json.*{message}"):
        Preprocessing.parse(json.dumps(GOOD | change), "net.json")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sfase", "Did you mean 'sface'"),
        ("insightface", "insightface=FILE.onnx"),
        ("insigtface=net.onnx", "Did you mean 'insightface'"),
        ("no/such.onnx", "does not exist"),
        (".", "is a folder"),
    ],
)
def test_a_wrong_spec(spec, message):
    with pytest.raises(UserError, match=message):
        load_expert(spec)


def test_a_detector_is_refused(shared):
    with pytest.raises(UserError, match=r"not a face recognizer.*12 output"):
        load_expert(str(assets.locate("yunet")))


def test_text_empty_and_truncated_files_are_refused(tiny, export, stamped_file):
    file = Path(stamped_file(export(tiny)))
    for content in (file.read_bytes()[:2000], b"<html>Sign in to download</html>", b""):
        file.write_bytes(content)
        with pytest.raises(UserError, match="not a whole ONNX model"):
            load_expert(str(file))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Conv2d(3, 3, 1)], "not a vector each"),
        ([nn.ConvTranspose2d(3, 3, 1), nn.Flatten()], "unsupported operators: ConvTranspose"),
        ([nn.Flatten(), nn.ConstantPad1d(1, torch.nan)], "non-finite features"),
    ],
)
def test_other_networks_are_refused(export, stamped_file, layers, message):
    with pytest.raises(UserError, match=message):
        load_expert(stamped_file(export(nn.Sequential(*layers))))


def test_an_import_that_disagrees_with_onnx_runtime_is_refused(export, stamped_file):
    model = export(nn.Sequential(nn.Softmax(3), nn.Flatten()), opset=11)
    (softmax,) = (node for node in model.graph.node if node.op_type == "Softmax")
    softmax.attribute[0].i = 1  # before set 13 this spans all later axes too
    with pytest.raises(UserError, match="others in torch than in ONNX Runtime"):
        load_expert(stamped_file(model))


@pytest.mark.parametrize("save", [pickle.dump, torch.save], ids=["pickle", "torch"])
def test_a_pickle_that_names_code_is_refused_and_not_run(tmp_path, save):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with open(tmp_path / "net.pth", "wb") as file:
        save({"conv1.weight": MakesFolder()}, file)
    with pytest.raises(UserError, match=r"names the code \w+.mkdir"):
        load_expert(file.name)
    assert not (tmp_path / "ran").exists()


def test_weights_in_a_file_beside_the_model_are_read(tiny, export, stamped_file, tmp_path):
    whole = load_expert(stamped_file(export(tiny)))
    file, data = stamped_file(export(tiny), **EXTERNAL), tmp_path / "net.onnx.data"
    assert load_expert(file).sha256 == whole.sha256
    with pytest.raises(UserError, match="weights in another file"):  # as a bundle's copy would be
        Expert("net", Path(file).read_bytes(), whole.preprocessing)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(UserError, match="cut short"):
        load_expert(file)
    data.unlink()
    with pytest.raises(UserError, match="which is missing"):
        load_expert(file)


@pytest.mark.parametrize("location", ["../net.onnx.data", "{}/net.onnx.data", "notes", "link.data"])
def test_weights_anywhere_else_are_not_read(tiny, export, stamped_file, tmp_path, location):
    model = onnx.load(stamped_file(export(tiny), **EXTERNAL), load_external_data=False)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link.data").symlink_to(tmp_path / "net.onnx.data")
    (inner / "notes").write_bytes((tmp_path / "net.onnx.data").read_bytes())
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(tmp_path)
    (inner / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match="in the model's own folder"):
        load_expert(str(inner / "net.onnx"))
