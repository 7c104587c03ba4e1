"""A finished run's bundle as an MLflow model, and as a version in the registry."""

import hashlib
import importlib.metadata
import json
import tempfile
from pathlib import Path
from typing import Any

from cluster.tracking import cause_of
from stylefnm_core import storage
from stylefnm_core.formats import BUNDLE, RUN, bundle_folder

ROOT = Path(__file__).resolve().parents[1]


def code_version() -> str:
    """The release, and a hash of its source, which a job has even where it has no git."""
    digest = hashlib.sha256()
    for package in ("stylefnm_core", "cluster", "jobs"):
        for file in sorted((ROOT / package).rglob("*")):
            if file.suffix in (".py", ".cu", ".cuh", ".h"):
                digest.update(file.read_bytes())
    release = next(iter(importlib.metadata.distributions(name="stylefnm")), None)
    return f"{release.version if release else 'uninstalled'}+{digest.hexdigest()[:12]}"


def _describe(folder: str, run_id: str, *, takes_photos: bool) -> None:
    """The MLmodel file. It names a loader in this package, so no code or pickle is stored."""
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import add_to_model
    from mlflow.types import ColSpec, Schema

    model = Model(run_id=run_id)
    model.add_flavor("stylefnm", bundle_version=BUNDLE.version)
    if takes_photos:
        results = [
            ColSpec("string", "status"),
            ColSpec("binary", "image", required=False),
            ColSpec("double", "identity", required=False),
        ]
        model.signature = ModelSignature(Schema([ColSpec("binary")]), Schema([*results]))
        add_to_model(model, "cluster.pyfunc")
    model.save(f"{folder}/MLmodel")


def register(client: Any, run_id: str, name: str, run: str) -> str:
    """Gives the version's address. A repeat, as after a lost answer, makes no second version."""
    folder = bundle_folder(run)
    index, identity = BUNDLE.read(folder), RUN.read(run)["identity"]
    path = f"models/{index['sha256'][:16]}"  # a longer run must not overwrite an earlier version
    source = f"runs:/{run_id}/{path}"
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if (version.name, version.source) == (name, source):
            return f"models:/{name}/{version.version}"
    with tempfile.TemporaryDirectory() as copy:
        storage.copy_folder(folder, copy)
        _describe(copy, run_id, takes_photos="crop" in index["inputs"])
        client.log_artifacts(run_id, copy, path)
    try:
        client.create_registered_model(name)
    except Exception as error:
        if cause_of(error) != "RESOURCE_ALREADY_EXISTS":
            raise
    data = json.dumps(
        [identity[role] for role in ("wild", "normal", "target") if identity.get(role)]
    )
    metrics = client.get_run(run_id).data.metrics
    tags = {
        "method": index["method"],
        "steps": index["config"]["steps"],
        "experts": ", ".join(expert["name"] for expert in index["experts"]),
        "data_fingerprint": hashlib.sha256(data.encode()).hexdigest()[:16],
        "code_version": code_version(),
        **{k: f"{v:.5g}" for k, v in metrics.items() if k.startswith("validation/")},
        "config": json.dumps(index["config"]),
    }
    return f"models:/{name}/{client.create_model_version(name, source, run_id, tags).version}"
