"""MLflow's tracking store: at MLFLOW_TRACKING_URI, or in a SQLite file."""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from stylefnm_core.errors import UserError

EXPERIMENT = "stylefnm"
DATABASES = "sqlite|postgresql|mysql|mssql"  # with no server to say where files go
OUTAGES = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE")  # the client's words for no answer


def mlflow_client(tracking: str, registry: str | None = None) -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # MLflow's own retries would take four minutes to report a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # it would hold the password
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return MlflowClient(tracking, registry or os.environ.get("MLFLOW_REGISTRY_URI") or tracking)


def cause_of(error: Exception) -> str:
    """Each store has errors of its own, and their text may hold a password."""
    return getattr(error, "error_code", type(error).__name__)


class Unreachable(UserError):
    """The server may be down for now."""


@dataclass(frozen=True)
class Identity:
    """What finds an MLflow run again after a restart, or makes it."""

    key: str
    name: str
    parameters: Mapping[str, object] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    parent: "Identity | None" = None


class Tracker:
    def __init__(self, home: str) -> None:
        """Without MLFLOW_TRACKING_URI, everything is kept in the folder `home`."""
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home}/mlflow.db"
        self.address = re.sub(r"(?<=//).*@|\?.*", "", self.uri)
        self._artifacts = f"{home}/mlruns" if re.match(DATABASES, self.uri) else None
        self._name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
        self._experiment: str | None = None
        self._one_at_a_time = threading.RLock()

    def connect(self) -> str:
        """Gives the experiment's id."""
        with self._one_at_a_time:
            if self._experiment is None:
                with self.refusing():
                    self.client = mlflow_client(self.uri)
                    known = self.client.get_experiment_by_name(self._name)
                    if not known:
                        self._experiment = self.client.create_experiment(
                            self._name, self._artifacts
                        )
                if known and known.lifecycle_stage != "active":
                    raise UserError(
                        f"The experiment '{self._name}' in {self.address} has been deleted. "
                        "Restore it, or set MLFLOW_EXPERIMENT_NAME to another."
                    )
                self._experiment = self._experiment or known.experiment_id
            return self._experiment

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            down = self.uri.startswith("http") and cause_of(error) in OUTAGES
            raise (Unreachable if down else UserError)(
                f"Cannot use MLflow at {self.address} ({cause_of(error)}). Correct "
                "MLFLOW_TRACKING_URI, or unset it to track in a local file."
            ) from None

    def find(self, key: str) -> Any:
        experiment = self.connect()
        found = self.client.search_runs([experiment], f"tags.stylefnm_run = '{key}'")
        return found[0] if found else None

    def run_id(self, identity: Identity) -> str:
        from mlflow.entities import Param

        with self._one_at_a_time:
            if not (run := self.find(identity.key)):
                tags = {"stylefnm_run": identity.key, **identity.tags}
                if identity.parent:
                    tags["mlflow.parentRunId"] = self.run_id(identity.parent)
                run = self.client.create_run(self.connect(), None, tags, identity.name)
            if not run.data.params:  # MLflow refuses to change them
                parameters = [Param(k, str(v)) for k, v in identity.parameters.items()]
                self.client.log_batch(run.info.run_id, params=parameters)
            return str(run.info.run_id)

    def scalars(self, run: str, step: int, time: float, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        self.client.log_batch(
            run, [Metric(k, v, int(1000 * time), step) for k, v in values.items()]
        )
