import functools

import PIL.Image
import pytest

from cluster.training_job import training_job
from stylefnm_core.data.heads import Shot, render
from stylefnm_core.evaluation.evaluate import Inputs, evaluate
from stylefnm_core.evaluation.settings import Settings


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def run(tiny_config, tmp_path_factory):
    """A finished run's folder, beside the MLflow file that tracks it."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        training_job(tiny_config(), str(home / "run"), str(home), lambda *_: None)
    return home / "run"


@pytest.fixture(scope="session")
def photograph():
    """Saves a rendered head, and gives its five landmarks."""
    rendered = functools.cache(lambda person, yaw: render(Shot(person, seed=7, yaw=yaw)))

    def photograph(file, person, yaw=0):
        image, landmarks = rendered(person, yaw)
        file.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(image).save(file)
        return landmarks

    return photograph


@pytest.fixture
def evaluated(recognizers):
    def evaluated(protocol, data, judges=(recognizers["judge"],), **options):
        return evaluate(Inputs.of(Settings(protocol, str(data), judges, **options)))

    return evaluated
