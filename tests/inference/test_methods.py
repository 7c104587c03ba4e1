"""A model of each method, from `train` through all that takes one."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from jobs import evaluate, export, train
from stylefnm_core import Normalizer
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.errors import UserError
from stylefnm_core.faces.measures import background
from stylefnm_core.faces.templates import placed
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.redraw import embed_outputs, redraw, redraw_rows
from stylefnm_core.inference.torch_runtime import TorchRuntime
from stylefnm_core.models.bundle import Bundle, encoding_of
from stylefnm_core.models.weights import under
from tests.inference.models import command, gap
from tests.runs import config_file, last_state


@pytest.fixture(scope="module")
def runs(method_configs, tmp_path_factory):
    home = tmp_path_factory.mktemp("methods")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        for method, config in method_configs.items():
            train.main([*config_file(config({"register": method}), home), "--out", method])
    return home


@pytest.fixture(params=["stylefnm", "fnm", "pim"])
def run(request, runs):
    return runs / request.param


@pytest.fixture(scope="module")
def photos(paired_heads):
    return [row["crop"] for row in Manifest.open(paired_heads).rows(["crop"])][:5]


def test_torch_onnx_runtime_and_the_export_draw_the_same(run, photos, tmp_path):
    normalizer, bundle = Normalizer.load(run), Bundle.open(str(run / "model"))
    faces = normalizer(photos, aligned="loose")
    codes = encoding_of(bundle.config, bundle.experts)(
        [(f.crop.image, f.crop.landmarks) for f in faces]
    )
    expected = redraw(bundle.decoder, codes)
    assert expected.std(axis=0).max() > 1 and gap(faces, expected).max() <= 1
    in_torch = Normalizer(normalizer.model, TorchRuntime(normalizer.model, "cpu"))
    assert gap(in_torch(photos, aligned="loose"), expected).max() <= 1

    assert command("--model", run, "--out", tmp_path / "m.onnx", main=export.main) == 0
    session, (template,) = onnxruntime.InferenceSession(tmp_path / "m.onnx"), normalizer.templates
    offered = {
        "crop": np.stack([face.crop.on(template) for face in faces]),
        "landmarks": np.float32([placed(face.crop.landmarks, template) for face in faces]),
    }
    for count in (1, 5):
        feed = {each.name: offered[each.name][:count] for each in session.get_inputs()}
        assert gap(session.run(["image"], feed)[0], expected[:count]).max() <= 1


def test_a_traced_model_draws_without_torch_and_names_no_path(runs, photos, tmp_path):
    (tmp_path / "face.jpg").write_bytes(photos[0])
    code = (
        "import sys; sys.modules['torch'] = None; from stylefnm_core import Normalizer\n"
        "for run in sys.argv[2:]: Normalizer.load(run).features(sys.argv[1], aligned='loose')"
    )
    models = runs / "fnm", runs / "pim"
    subprocess.run([sys.executable, "-c", code, tmp_path / "face.jpg", *models], check=True)
    assert b"stylefnm_core" not in (runs / "pim/model/decoder.onnx").read_bytes()


def test_an_altered_graph_is_refused(runs, tmp_path):
    copy = (runs / "fnm/model").copy(tmp_path / "model")
    (copy / "decoder.onnx").write_bytes(b"other")
    with pytest.raises(UserError, match=r"decoder\.onnx is missing or altered"):
        Model.open(str(copy))


def test_evaluate_scores_what_the_model_draws(
    run, paired_heads, recognizers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags = f"prepared --data {paired_heads} --judge {recognizers['judge']} --model {run} --out out"
    assert command(*flags.split(), main=evaluate.main) == 0
    result = json.loads((tmp_path / "out/metrics.json").read_text())
    own = ["tuned expert.onnx", "expert.onnx"] if run.name == "pim" else []
    assert [*result["judges"]] == ["judge.onnx", *own] and result["judges_trained_against"] == own
    assert [result["own_result"], result["baseline"]] == (own or [None, None])
    assert not [line for line in result["warnings"] if "trained against" in line]

    bundle = Bundle.open(str(run / "model"))
    rows = [row for row in Manifest.open(paired_heads).rows() if row["split"] == "test"]
    probes = [row for row in rows if row["role"] == "wild"]
    drawn = redraw_rows(bundle.decoder, encoding_of(bundle.config, bundle.experts), probes)
    corners = [background(np.asarray(image))[0] for image in drawn]
    assert result["quality"]["outputs"]["background"] == pytest.approx(np.mean(corners), abs=0.05)


def test_pims_own_features_are_the_tuned_recognizers(runs, photos):
    bundle, normalizer = Bundle.open(str(runs / "pim/model")), Normalizer.load(runs / "pim")
    outputs = np.stack(normalizer(photos, aligned="loose"))
    ours = np.stack([views.normalized for views in normalizer.features(photos, aligned="loose")])
    assert ours == pytest.approx(embed_outputs([bundle.recognizer], outputs), abs=1e-4)
    assert ours != pytest.approx(embed_outputs(bundle.experts, outputs), abs=1e-4)


@pytest.mark.parametrize("method", ["fnm", "pim"])
def test_a_registered_model_starts_another_run(runs, method, method_configs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{runs}/mlflow.db")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = method_configs[method]().wild[0]
    flags = f"--init models:/{method}/1 --wild {data} --normal {data} --steps 1 --adam.rate 0"
    train.main([*flags.split(), "--backend", "torch", "--out", "again", "--register", "none"])
    before, after = last_state(runs / method), last_state(tmp_path / "again")
    for old, new in (("average", "decoder"), ("recognizer", "recognizer")):
        torch.testing.assert_close(
            under(f"weights/{new}/", after), under(f"weights/{old}/", before)
        )
