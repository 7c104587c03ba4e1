"""From an address in MLflow's model registry to a bundle on this machine."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from stylefnm_core.errors import UserError
from stylefnm_core.formats import BUNDLE

ADDRESS = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))/?")
VARIABLES = ("MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_URI")


def local_bundle(address: str, home: str = ".") -> str:
    """The folder of `models:/NAME@ALIAS` or `models:/NAME/VERSION`; any other address as it is.

    The registry is the one in the environment, or else the one that training keeps in `home`.
    It is asked every time, since an alias can move. A version is downloaded only once.
    """
    if not address.startswith("models:"):
        return address
    wanted = ADDRESS.fullmatch(address)
    if not wanted:
        raise UserError(
            f"{address} is no registry address. Write models:/NAME@ALIAS or models:/NAME/VERSION."
        )
    uri = _registry(address, Path(home).absolute())
    from cluster.tracking import cause_of, mlflow_client

    try:
        client = mlflow_client(os.environ.get("MLFLOW_TRACKING_URI") or uri, uri)
        if wanted["alias"]:
            version = client.get_model_version_by_alias(wanted["name"], wanted["alias"])
        else:
            version = client.get_model_version(wanted["name"], wanted["version"])
        folder = _downloaded(client, version, uri)
    except Exception as error:
        cause = cause_of(error)
        if cause in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise UserError(
                f"The registry has no {address}, or has lost its files. Check the name and the "
                "alias or version, and MLFLOW_TRACKING_URI."
            ) from None
        raise UserError(
            f"{address} cannot be fetched ({cause}). Check MLFLOW_TRACKING_URI, and the "
            "credentials of its artifact store."
        ) from None
    indexes = list(folder.rglob(f"{BUNDLE.name}.json"))
    if len(indexes) != 1:
        raise UserError(f"{address} holds {len(indexes)} StyleFNM bundles. Give a model with one.")
    return str(indexes[0].parent)


def _registry(address: str, home: Path) -> str:
    uri = next(filter(None, map(os.environ.get, VARIABLES)), f"sqlite:///{home}/mlflow.db")
    file = uri.removeprefix("sqlite:///").partition("?")[0]
    if uri.startswith("sqlite:///") and not Path(file).is_file():  # MLflow would create it
        raise UserError(
            f"{address} needs a registry, and {file} does not exist. Set MLFLOW_TRACKING_URI, or "
            "run this where the model was trained."
        )
    return uri


def _downloaded(client: Any, version: Any, uri: str) -> Path:
    from mlflow.artifacts import download_artifacts

    # A deleted model's name and number can be used again.
    identity = (uri, version.name, str(version.version), version.source, version.creation_timestamp)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "stylefnm/models"
    folder = cache / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            download_artifacts(
                client.get_model_version_download_uri(version.name, version.version),
                dst_path=f"{draft}/model",
                tracking_uri=client.tracking_uri,
                registry_uri=uri,
            )
            if not folder.is_dir():  # unless another command got there first
                Path(draft, "model").rename(folder)
    return folder
