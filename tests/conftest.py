import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"

# No test may reach a model hub, a telemetry service or a cloud's metadata address.
os.environ.update(
    HF_HUB_OFFLINE="1", MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true"
)


@pytest.fixture(scope="session")
def shared():
    """The folder of real faces and networks beside the checkout, with its networks in reach."""
    if not (SHARED / "models").is_dir():
        pytest.skip("needs the real faces and networks in ../shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STYLEFNM_ASSETS", str(SHARED / "models"))
        yield SHARED


@pytest.fixture(scope="session")
def heads(tmp_path_factory):
    """A prepared set of 20 rendered people, in several shards."""
    from stylefnm_core.data.prepare import PrepareOptions, prepare

    folder = str(tmp_path_factory.mktemp("prepared") / "heads")
    prepare("heads", "20", folder, PrepareOptions(photos=2, test_people=3, shard_rows=16))
    return folder


@pytest.fixture(scope="session")
def recognizers(tmp_path_factory):
    """The files of two barely trained recognizers of heads, by role."""
    from stylefnm_core.training.head_recognizers import train_head_recognizer

    files = {role: tmp_path_factory.mktemp(role) / f"{role}.onnx" for role in ("expert", "judge")}
    for role, file in files.items():
        file.write_bytes(train_head_recognizer(role, seed=0, steps=20))
    return {role: str(file) for role, file in files.items()}


@pytest.fixture(scope="session")
def tiny_config(heads, recognizers):
    """Makes a 32 px config of six steps that meets every penalty twice, with any changes."""
    from stylefnm_core.config import override, preset

    fields = {
        "wild": [heads],
        "normal": [heads],
        "experts": [recognizers["expert"]],
        "steps": 6,
        "backend": "torch",
        "device": "cpu",
        "precision": "fp32",
        "batch.wild": 8,
        "batch.normal": 4,
        "decoder.widths": [12, 8, 8, 6],
        "decoder.latent": 16,
        "critics.widths": [4, 6],
        "loss.identity": 1.5,
        "loss.pixel": 15,
        "loss.warmup": 1,
        "loss.path_length": 0.5,
        "loss.penalty_every": 2,
        "loss.path_length_every": 2,
        "adam.eps": 1e-3,  # so that Adam does not blow rounding in tiny gradients up to whole steps
    }
    return lambda changes=(): override(preset("small"), fields | dict(changes))
