"""Random weights in the published layout, against the network written out in plain torch."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stylefnm_core.errors import UserError
from stylefnm_core.experts import Preprocessing, lightcnn, load_expert, open_expert, stamp
from stylefnm_core.faces.templates import ARCFACE

STAGES = ((1, 48, 96), (2, 96, 192), (3, 192, 128), (4, 128, 128))


def random_weights(version):
    shapes = {"conv1.filter": (96, 1, 5, 5), "fc2": (10, 256)}
    shapes |= {"fc.filter": (512, 8192)} if version == 1 else {"fc": (256, 8192)}
    for k, width, out in STAGES:
        for name in (f"block{k}.{i}.conv{j}" for i in range(k) for j in (1, 2)):
            shapes[f"{name}.filter"] = (2 * width, width, 3, 3)
        shapes[f"group{k}.conv_a.filter"] = (2 * width, width, 1, 1)
        shapes[f"group{k}.conv.filter"] = (2 * out, width, 3, 3)
    torch.manual_seed(0)
    weights = {f"{n}.weight": torch.randn(s) / np.prod(s[1:]) ** 0.5 for n, s in shapes.items()}
    return weights | {f"{name}.bias": torch.randn(shape[0]) / 10 for name, shape in shapes.items()}


def reference(weights, grey, version):
    def mfm(x, name):
        weight, bias = weights[f"{name}.filter.weight"], weights[f"{name}.filter.bias"]
        x = F.conv2d(x, weight, bias, padding="same") if x.ndim == 4 else F.linear(x, weight, bias)
        return torch.maximum(*x.chunk(2, 1))

    def pool(x):
        return F.max_pool2d(x, 2) + (F.avg_pool2d(x, 2) if version == 2 else 0)

    x = pool(mfm(grey, "conv1"))
    for k, *_ in STAGES:
        for i in range(k):
            x = x + mfm(mfm(x, f"block{k}.{i}.conv1"), f"block{k}.{i}.conv2")
        x = mfm(mfm(x, f"group{k}.conv_a"), f"group{k}.conv")
        x = x if k == 3 else pool(x)
    x = x.flatten(1)
    x = mfm(x, "fc") if version == 1 else F.linear(x, weights["fc.weight"], weights["fc.bias"])
    return F.normalize(x)


@pytest.mark.parametrize(
    ("version", "name", "file"),
    [
        (1, "lightcnn29", "LightCNN_29Layers_checkpoint.pth.tar"),
        (2, "lightcnn29v2", "LightCNN_29Layers_V2_checkpoint.pth.tar"),
    ],
)
def test_a_checkpoint_gives_the_reference_network(version, name, file, tmp_path, monkeypatch):
    weights = random_weights(version)
    state = {f"module.{key}": value for key, value in weights.items()}
    checkpoint = {"epoch": 80, "arch": "LightCNN", "prec1": 95.0, "state_dict": state}
    torch.save(checkpoint, tmp_path / file, _use_new_zipfile_serialization=False)
    monkeypatch.setenv("STYLEFNM_ASSETS", str(tmp_path))
    expert = load_expert(name)
    assert load_expert(str(tmp_path / file)).key == expert.key
    eyes, mouth = (np.mean(expert.template.points[n : n + 2], axis=0) for n in (0, 3))
    np.testing.assert_allclose([eyes, mouth], [(63.5, 40), (63.5, 88)], atol=0.2)

    pixels = np.random.default_rng(0).integers(0, 256, (1, 128, 128, 3), np.uint8)
    grey = cv2.cvtColor(pixels[0].astype(np.float32), cv2.COLOR_RGB2GRAY) / 255
    expected = reference(weights, torch.tensor(grey)[None, None], version)
    torch.testing.assert_close(torch.tensor(expert.embed(pixels)), expected)
    crops = (torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).requires_grad_()
    torch.testing.assert_close(expert(crops), expected)


def test_the_nine_layer_network_is_refused():
    with pytest.raises(UserError, match=r"not Light CNN-29: it lacks the layer conv1\.filter"):
        lightcnn.to_onnx({"features.0.filter.weight": np.zeros((96, 1, 5, 5), np.float32)}, "file")


def test_any_onnx_file_may_take_grey(export, tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(256, 8))
    model = export(network, shape=(1, 1, 16, 16))
    stamp(model, Preprocessing(ARCFACE.resized(16), "grey", (100,), (50,), "CC0"))
    (tmp_path / "grey.onnx").write_bytes(model.SerializeToString())
    expert = open_expert(
        load_expert(str(tmp_path / "grey.onnx")).save(str(tmp_path)), str(tmp_path)
    )
    red = np.full((1, 16, 16, 3), (200, 0, 0), np.uint8)
    expected = F.normalize(network(torch.full((1, 1, 16, 16), (0.299 * 200 - 100) / 50)))
    torch.testing.assert_close(torch.tensor(expert.embed(red)), expected)
