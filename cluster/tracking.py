"""A run's record in MLflow: at MLFLOW_TRACKING_URI, or in a SQLite file."""

import contextlib
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stylefnm_core import storage
from stylefnm_core.config import Config, flatten
from stylefnm_core.config.overrides import fixed
from stylefnm_core.errors import UserError

EXPERIMENT = "stylefnm"


def mlflow_client(tracking: str, registry: str | None = None) -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # MLflow's seven retries would take four minutes to report a wrong address.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # it would hold the password
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return MlflowClient(tracking, registry)


def cause_of(error: Exception) -> str:
    """Each store has errors of its own, and their text may hold a password."""
    return getattr(error, "error_code", type(error).__name__)


class Tracker:
    def __init__(self, home: str) -> None:
        """Connects. Without MLFLOW_TRACKING_URI, everything is kept in the folder `home`."""
        configured = os.environ.get("MLFLOW_TRACKING_URI")
        uri = configured or f"sqlite:///{home}/mlflow.db"
        self.address = re.sub(r"//[^/]*@|\?.*", lambda m: "//" * m[0].startswith("/"), uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
        with self._refusing():
            self.client = mlflow_client(uri)
            known = self.client.get_experiment_by_name(name)
            self.experiment = (
                known.experiment_id
                if known
                else self.client.create_experiment(name, None if configured else f"{home}/mlruns")
            )
        if known and known.lifecycle_stage != "active":
            raise UserError(
                f"The experiment '{name}' in {self.address} has been deleted. Restore it, or set "
                "MLFLOW_EXPERIMENT_NAME to another."
            )

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(
                f"Cannot use MLflow at {self.address} ({cause_of(error)}). Correct "
                "MLFLOW_TRACKING_URI, or unset it to track in a local file."
            ) from None

    def _start(self, key: str, out: str, config: Config) -> None:
        from mlflow.entities import Param

        earlier = self.client.search_runs([self.experiment], f"tags.stylefnm_run = '{key}'")
        if earlier:
            self.id = earlier[0].info.run_id
            self.client.update_run(self.id, "RUNNING")
        else:
            tags = {"stylefnm_run": key, "out": out}
            self.id = self.client.create_run(
                self.experiment, None, tags, Path(out).name
            ).info.run_id
            self.client.log_batch(
                self.id, params=[Param(k, str(v)) for k, v in fixed(config).items()]
            )

    @contextlib.contextmanager
    def run(self, key: str, out: str, config: Config) -> Iterator[None]:
        """The MLflow run tagged with `key`: the same one again when training resumes."""
        with self._refusing():
            self._start(key, out, config)
        with _outage_is_a_warning():
            self.client.log_dict(self.id, flatten(config), "config.yaml")
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            with _outage_is_a_warning():
                self.client.set_terminated(self.id, status)

    def evaluation(
        self,
        key: str,
        training_key: str,
        name: str,
        parameters: dict[str, object],
        figures: dict[str, float],
        warnings: list[str],
        files: dict[str, bytes],
    ) -> bool:
        """Log it as a run under the training run, once however often it is repeated."""
        from mlflow.entities import Param

        with _outage_is_a_warning(), tempfile.TemporaryDirectory() as folder:
            earlier, training = (
                self.client.search_runs([self.experiment], f"tags.{tag} = '{value}'")
                for tag, value in (("stylefnm_evaluation", key), ("stylefnm_run", training_key))
            )
            tags = {"stylefnm_evaluation": key, "stylefnm_evaluated_run": training_key}
            tags |= {"mlflow.parentRunId": training[0].info.run_id} if training else {}
            tags |= {"warnings": " ".join(warnings)} if warnings else {}
            run = (
                earlier[0] if earlier else self.client.create_run(self.experiment, None, tags, name)
            )
            self.id = run.info.run_id
            if not run.data.params:  # MLflow refuses to change them
                params = [Param(k, str(v)) for k, v in parameters.items() if v is not None]
                self.client.log_batch(self.id, params=params)
            # A judge is named after its file, and MLflow takes few characters in a metric's name.
            self.scalars(0, {re.sub(r"[^\w./-]|\.\.|^\W", "_", k): v for k, v in figures.items()})
            for file, data in files.items():
                Path(folder, file).write_bytes(data)
            self.client.log_artifacts(self.id, folder)
            self.client.set_terminated(self.id)
            return True
        return False

    def scalars(self, step: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        with _outage_is_a_warning():
            self.client.log_batch(self.id, [Metric(k, v, now, step) for k, v in values.items()])

    def upload(self, address: str, folder: str | None) -> None:
        """Copy a file, or a folder's content, into a folder of the run's artifacts."""
        if storage.is_file(address):
            address, _, name = address.rpartition("/")
            names = [name]
        else:
            names = storage.files(address)
        with _outage_is_a_warning(), tempfile.TemporaryDirectory() as copy:
            for name in names:
                storage.write(f"{copy}/{name}", storage.read(storage.join(address, name)))
            self.client.log_artifacts(self.id, copy, folder)


@contextlib.contextmanager
def _outage_is_a_warning() -> Iterator[None]:
    """The run's own folder holds the results, so a tracking fault must not cost the training."""
    try:
        yield
    except Exception as error:
        print(f"warning: MLflow missed a record ({cause_of(error)}).", file=sys.stderr)
