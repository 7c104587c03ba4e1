"""MLflow's model registry: looking versions up, promoting them, and fetching their bundles."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cluster.tracking import cause_of, mlflow_client
from stylefnm_core.errors import UserError
from stylefnm_core.formats import BUNDLE

ADDRESS = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))/?")
VARIABLES = ("MLFLOW_REGISTRY_URI", "MLFLOW_TRACKING_URI")


class Registry:
    """The one in the environment, or else the one that training keeps in `home`."""

    def __init__(self, home: str, needed_for: str) -> None:
        default = f"sqlite:///{Path(home).absolute()}/mlflow.db"
        self.uri = next(filter(None, map(os.environ.get, VARIABLES)), default)
        file = self.uri.removeprefix("sqlite:///").partition("?")[0]
        if self.uri.startswith("sqlite:///") and not Path(file).is_file():  # MLflow would create it
            raise UserError(
                f"{needed_for} needs a registry, and {file} does not exist. Set "
                "MLFLOW_TRACKING_URI, or run this where the model was trained."
            )
        with _asking_for(needed_for):
            self.client = mlflow_client(os.environ.get("MLFLOW_TRACKING_URI") or self.uri, self.uri)

    def version(self, address: str, *, or_newest: bool = False) -> Any:
        if or_newest and (name := re.fullmatch(r"models:/([^/@]+)", address)):
            newest = max((int(v.version) for v, _ in self.versions(name[1])), default=1)
            address = f"{address}/{newest}"
        wanted = _parsed(address)
        with _asking_for(address):
            if wanted["alias"]:
                return self.client.get_model_version_by_alias(wanted["name"], wanted["alias"])
            return self.client.get_model_version(wanted["name"], wanted["version"])

    def versions(self, name: str | None = None) -> list[tuple[Any, list[str]]]:
        """Each with its aliases, which a search leaves out. The oldest of a model comes first."""
        with _asking_for(f"model '{name}'" if name else "The list of models"):
            search = self.client.search_registered_models
            models = [self.client.get_registered_model(name)] if name else _every(search)
            aliases = {model.name: model.aliases for model in models}
            versions = [v for v in _every(self.client.search_model_versions) if v.name in aliases]
        return [
            (v, sorted(a for a, number in aliases[v.name].items() if int(number) == int(v.version)))
            for v in sorted(versions, key=lambda v: (v.name, int(v.version)))
        ]

    def promote(self, version: Any, alias: str) -> str | None:
        """Gives the version that had the alias."""
        if not re.fullmatch(r"[\w-]{1,255}", alias, re.A) or re.fullmatch(
            r"(?i)latest|v\d+", alias
        ):
            raise UserError(
                f"'{alias}' cannot be an alias. Use letters, digits, '-' and '_', and neither "
                "'latest' nor a name like 'v2', which MLflow keeps."
            )
        with _asking_for(f"models:/{version.name}/{version.version}"):
            former = self.client.get_registered_model(version.name).aliases.get(alias)
            self.client.set_registered_model_alias(version.name, alias, version.version)
        return former and str(former)

    def download(self, version: Any) -> Path:
        """Once for each version."""
        from mlflow.artifacts import download_artifacts

        # A deleted model's name and number can be used again.
        identity = (self.uri, version.name, str(version.version), version.source)
        digest = hashlib.sha256(repr((*identity, version.creation_timestamp)).encode()).hexdigest()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        folder = cache / "stylefnm/models" / digest[:32]
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                download_artifacts(
                    self.client.get_model_version_download_uri(version.name, version.version),
                    dst_path=f"{draft}/model",
                    tracking_uri=self.client.tracking_uri,
                    registry_uri=self.uri,
                )
                if not folder.is_dir():  # unless another command got there first
                    Path(draft, "model").rename(folder)
        return folder


def _every(search: Callable[..., Any]) -> list[Any]:
    found = [*(page := search(max_results=1000))]
    while page.token:
        found += (page := search(max_results=1000, page_token=page.token))
    return found


def _parsed(address: str) -> re.Match[str]:
    if wanted := ADDRESS.fullmatch(address):
        return wanted
    raise UserError(
        f"{address} is no registry address. Write models:/NAME@ALIAS or models:/NAME/VERSION."
    )


@contextlib.contextmanager
def _asking_for(thing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = cause_of(error)
        if cause in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise UserError(
                f"The registry has no {thing}, or has lost its files. See `stylefnm models list`, "
                "and check MLFLOW_TRACKING_URI."
            ) from None
        raise UserError(
            f"{thing} cannot be reached ({cause}). Check MLFLOW_TRACKING_URI, and the "
            "credentials of its artifact store."
        ) from None


def local_bundle(address: str, home: str = ".") -> str:
    """The folder of `models:/NAME@ALIAS` or `models:/NAME/VERSION`; any other address as it is.

    The registry is asked every time, since an alias can move.
    """
    if not address.startswith("models:"):
        return address
    _parsed(address)
    registry = Registry(home, address)
    version = registry.version(address)
    with _asking_for(address):
        indexes = list(registry.download(version).rglob(f"{BUNDLE.name}.json"))
    if len(indexes) != 1:
        raise UserError(f"{address} holds {len(indexes)} StyleFNM bundles. Give a model with one.")
    return str(indexes[0].parent)
