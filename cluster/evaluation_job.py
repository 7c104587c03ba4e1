"""The evaluation job: choose where the networks run, write the results, log them to MLflow."""

import importlib.util
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from cluster.connection import cluster_address
from cluster.mapping import LazyRay
from cluster.registry import ADDRESS, local_bundle
from cluster.tracking import Identity, Tracker
from stylefnm_core import storage
from stylefnm_core.errors import UserError, warn
from stylefnm_core.evaluation.cache import key
from stylefnm_core.evaluation.columns import COLUMNS
from stylefnm_core.evaluation.evaluate import Evaluation, Inputs, evaluate
from stylefnm_core.evaluation.out_folder import METRICS, REPORT, OutFolder, identity
from stylefnm_core.evaluation.report.page import page
from stylefnm_core.evaluation.settings import Settings
from stylefnm_core.evaluation.threads import in_threads
from stylefnm_core.formats import RUN

# The fewest uncached faces that pay for starting Ray here, and for joining a cluster.
LOCAL_RAY_FROM, CLUSTER_FROM = 20_000, 2_000


@dataclass(frozen=True)
class Finished:
    evaluation: Evaluation
    out: OutFolder
    tracking: str | None  # where MLflow has it


def evaluation_job(
    settings: Settings, out: str, home: str, backend: str, progress: Callable[..., None]
) -> Finished:
    """`backend` is auto, local or ray. Calls `progress(stage, done, total)`."""
    on_gpu = torch.cuda.is_available() and backend != "ray"
    bundle = settings.model and local_bundle(settings.model, home)
    inputs = Inputs.of(settings, "cuda" if on_gpu else "cpu", bundle)
    folder = OutFolder(storage.absolute(out))
    folder.claim(inputs)
    large = CLUSTER_FROM if cluster_address() else LOCAL_RAY_FROM
    # A cluster's other nodes may lack this machine's files.
    reachable = not cluster_address() or all(
        map(storage.is_remote, filter(None, (settings.data, settings.passports)))
    )
    may_choose = backend == "auto" and not on_gpu and reachable and importlib.util.find_spec("ray")

    with LazyRay() as ray:

        def mapper(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
            if backend == "ray" or (may_choose and sum(map(len, items)) >= large):
                ray.connect()
                return ray(work, items)
            return in_threads(work, items)

        evaluation = evaluate(inputs, mapper, progress)
    folder.write(evaluation)
    return Finished(evaluation, folder, _track(evaluation, folder, home))


def _track(evaluation: Evaluation, out: OutFolder, home: str) -> str | None:
    """Only a model that is registered, or lies in its run's folder, is known to MLflow."""
    inputs, result = evaluation.inputs, evaluation.result
    if not (inputs.model and importlib.util.find_spec("mlflow")):
        return None
    address, run = result["model"]["address"], posixpath.dirname(inputs.model.folder)
    registered = address if ADDRESS.fullmatch(address) else None
    if not (registered or RUN.is_at(run)):
        return None
    figures = {
        f"{judge}/{column}/{figure}": value
        for judge, scores in result["judges"].items()
        for column in COLUMNS
        for figure, value in scores.get(column, {}).items()
        if value is not None
    }
    parameters = {flag.lstrip("-"): value for flag, value in identity(inputs).items()}
    parameters |= {"judge": ", ".join(inputs.judges), "model": result["model"]["sha256"]}
    parameters |= {"registered": registered}
    # The tracking server is not where the user sent these faces.
    files = {METRICS: storage.read(out.metrics), REPORT: page(evaluation, with_faces=False)}
    tracker = Tracker(home)
    try:
        tracker.connect()
        with tracker.refusing(), tempfile.TemporaryDirectory() as folder:
            training_key = "" if registered else RUN.read(run)["id"]
            tags = {"stylefnm_evaluated_run": training_key}
            if training := tracker.find(training_key):
                tags["mlflow.parentRunId"] = training.info.run_id
            tags |= {"warnings": " ".join(result["warnings"])} if result["warnings"] else {}
            given = {name: value for name, value in parameters.items() if value is not None}
            own_key, name = key(identity(inputs), registered).hex(), result["protocol"]
            run_id = tracker.run_id(Identity(own_key, f"evaluate {name}", given, tags))
            figures |= {"count": result["count"], "failed": result["failed"]}
            # A judge is named after its file, and MLflow takes few characters in a metric's name.
            named = {re.sub(r"[^\w./-]|\.\.|^\W", "_", k): v for k, v in figures.items()}
            tracker.scalars(run_id, 0, time.time(), named)
            for file, data in files.items():
                storage.write(storage.join(folder, file), data)
            tracker.client.log_artifacts(run_id, folder)
            tracker.client.set_terminated(run_id)
    except UserError as error:  # the results are already in --out
        warn(str(error))
        return None
    return f"run {run_id} in {tracker.address}"
