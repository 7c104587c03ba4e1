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
