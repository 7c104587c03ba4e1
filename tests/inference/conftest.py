import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from stylefnm_core import Normalizer
from stylefnm_core.experts import Preprocessing, stamp
from stylefnm_core.faces.reading import read_photo
from stylefnm_core.faces.templates import ARCFACE
from tests.cluster.conftest import s3  # noqa: F401
from tests.faces.photos import saved
from tests.inference.models import make_bundle


@pytest.fixture(scope="session")
def recognizer_file(tmp_path_factory):
    """Makes a linear recognizer, in the ways that files differ."""

    def make(template=ARCFACE, batch="N", channels="rgb", last=False, opset=17, seed=0):
        height, width, depth = template.height, template.width, 1 if channels == "grey" else 3
        weight = np.random.default_rng(seed).standard_normal(
            (depth * height * width, 12), np.float32
        )
        rows = np.array([0 if batch == "N" else batch, -1])  # a fixed batch is built in
        shape = [batch, height, width, depth] if last else [batch, depth, height, width]
        graph = helper.make_graph(
            [
                helper.make_node("Reshape", ["x", "rows"], ["flat"]),
                helper.make_node("MatMul", ["flat", "weight"], ["y"]),
            ],
            "linear",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [batch, 12])],
            [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(rows, "rows")],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
        stamp(
            model,
            Preprocessing(template, channels, (100, 120, 140)[:depth], (50, 60, 70)[:depth], "CC0"),
        )
        file = tmp_path_factory.mktemp("recognizer") / "linear.onnx"
        onnx.save(model, file)
        return str(file)

    return make


@pytest.fixture(scope="session")
def toy(tmp_path_factory, recognizer_file):
    """A bundle that needs no real network."""
    return make_bundle(tmp_path_factory.mktemp("toy"), [recognizer_file()])


@pytest.fixture(scope="session")
def crops():
    """Eight pictures of the size of an ArcFace crop."""
    coarse = np.random.default_rng(0).integers(0, 256, (8, 14, 14, 3), np.uint8)
    return coarse.repeat(8, axis=1).repeat(8, axis=2)


@pytest.fixture
def album(tmp_path, crops):
    """Makes a folder with a different one of those under each name."""

    def make(*names, folder="photos"):
        for name, crop in zip(names, crops, strict=False):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(saved(crop))
        return tmp_path / folder

    return make


@pytest.fixture(scope="session")
def bundle(shared, tmp_path_factory):
    """A bundle whose expert is SFace."""
    return make_bundle(tmp_path_factory.mktemp("bundle"), ["sface"])


@pytest.fixture(scope="session")
def normalizer(bundle):
    return Normalizer.load(bundle)


@pytest.fixture(scope="session")
def london(shared):
    """Finds a view of one of London's training people."""
    return lambda person, view="neutral_front": next(
        (shared / "faces/london" / view).glob(f"{person:03d}_*.jpg")
    )


@pytest.fixture(scope="session")
def portrait(london):
    return read_photo(london(3).read_bytes()).image


@pytest.fixture(scope="session")
def couple(london, portrait):
    """Person 3 large in the middle, and person 5 smaller at the left."""
    scene = np.full((512, 1024, 3), 215, np.uint8)
    scene[:, 256:768] = portrait
    scene[128:384, :256] = read_photo(london(5).read_bytes()).image[::2, ::2]
    return scene
