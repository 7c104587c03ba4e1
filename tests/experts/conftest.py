import io
import warnings

import onnx
import pytest
import torch
from torch import nn

from stylefnm_core.experts import Preprocessing, stamp
from stylefnm_core.faces.templates import ARCFACE


@pytest.fixture
def preprocessing():
    return Preprocessing(ARCFACE.resized(16), "bgr", (100, 120, 140), (50, 60, 70), "CC0")


@pytest.fixture
def export():
    """A function from a torch network to its ONNX model."""

    def export(network, shape=(1, 3, 16, 16), any_batch=True, opset=17):
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network.eval(),
                (torch.zeros(shape),),
                file,
                dynamo=False,
                opset_version=opset,
                do_constant_folding=False,  # keeps the batch norms for the importer to fold
                input_names=["x"],
                dynamic_axes={"x": {0: "N"}} if any_batch else None,
            )
        return onnx.load_from_string(file.getvalue())

    return export


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.PReLU(4), nn.Flatten(), nn.Linear(196, 8))


@pytest.fixture
def stamped_file(tmp_path, preprocessing):
    """A function that writes a model with its preprocessing, and returns the path."""

    def write(model, **options):
        stamp(model, preprocessing)
        onnx.save(model, tmp_path / "net.onnx", **options)
        return str(tmp_path / "net.onnx")

    return write
