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
def paired_heads(tmp_path_factory):
    """A set of 12 with so many photos each that most have a second frontal."""
    from stylefnm_core.data.prepare import PrepareOptions, prepare

    folder = str(tmp_path_factory.mktemp("prepared") / "paired")
    options = PrepareOptions(seed=3, photos=10, test_people=2, validation=0.2, shard_rows=24)
    prepare("heads", "12", folder, options)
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


@pytest.fixture(scope="session")
def method_configs(tiny_config, heads, paired_heads, recognizers):
    """The same for each method, by its name."""
    from stylefnm_core.config import override, preset

    common = {"experts": [recognizers["expert"]], "steps": 6, "backend": "torch", "device": "cpu"}
    common |= {"precision": "fp32", "loss.warmup": 1, "adam.eps": 1e-3, "adam.decay": 1e-4}
    common |= {"decoder.widths": [12, 8, 8, 6], "decoder.base": 4, "decoder.blocks": 1}
    common |= {"critics.widths": [4, 6]}
    fnm = {"wild": heads, "normal": heads, "batch.wild": 8, "batch.normal": 4}
    fnm |= {"loss.head_start": 2}
    pim = {"wild": paired_heads, "normal": paired_heads, "target": heads, "batch.wild": 4}
    pim |= {"batch.target": 4, "decoder.local": [4, 6], "decoder.latent": 8, "loss.identity": 0.1}
    pim |= {"loss.attenuation_steps": 10, "loss.adversarial": 0.1, "adam.expert_rate": 0.5}
    return {
        "stylefnm": tiny_config,
        "fnm": lambda changes=(): override(preset("fnm-small"), common | fnm | dict(changes)),
        "pim": lambda changes=(): override(preset("pim-small"), common | pim | dict(changes)),
    }


@pytest.fixture(params=["stylefnm", "fnm", "pim"])
def method_config(request, method_configs):
    return method_configs[request.param]
