import pytest

from cluster.registry import local_bundle
from jobs import export
from stylefnm_core import Normalizer
from stylefnm_core.errors import UserError
from stylefnm_core.inference.model import Model
from tests.inference.models import command, gap, make_bundle, pixels, register


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.slow
def test_aliases_and_versions(toy, recognizer_file, tmp_path, album, monkeypatch):
    second = make_bundle(tmp_path / "second", [recognizer_file()], seed=1)
    client = register(tmp_path, toy, second)
    assert Model.open(local_bundle("models:/faces/1")).weights == Model.open(toy).weights
    assert Model.open(local_bundle("models:/faces@best")).weights == Model.open(second).weights
    for address in ("models:/faces@worst", "models:/faces/3", "models:/other@best"):
        with pytest.raises(UserError, match="The registry has no"):
            local_bundle(address)

    client.set_registered_model_alias("faces", "best", "1")
    monkeypatch.chdir(album("a.png"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model = ["--model", "models:/faces@best"]
    assert command("a.png", *model, "--out", "out", "--aligned", "arcface") == 0
    assert gap(pixels("out/a.png.png"), Normalizer.load(toy)("a.png", aligned="arcface")).max() <= 1
    assert command(*model, "--out", "m.onnx", main=export.main) == 0
    assert len(list((tmp_path / "cache/stylefnm/models").iterdir())) == 2


@pytest.mark.parametrize(
    ("address", "complaint"),
    [("models:/faces", "NAME@ALIAS"), ("models:/faces/1", r"mlflow\.db does not exist")],
)
def test_mistakes_create_no_registry(tmp_path, address, complaint):
    with pytest.raises(UserError, match=complaint):
        local_bundle(address)
    assert not list(tmp_path.iterdir())


def test_python_is_pointed_at_the_resolver():
    with pytest.raises(UserError, match="local_bundle"):
        Normalizer.load("models:/faces@best")
