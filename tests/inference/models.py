"""Bundles with random weights, and ways to call the commands."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import torch

from jobs import normalize
from jobs.shell import run
from stylefnm_core.config import Config, override
from stylefnm_core.experts import load_expert
from stylefnm_core.models.bundle import Bundle, Lineage
from stylefnm_core.models.decoder import Decoder

ROOT = Path(__file__).resolve().parents[2]
SHAPE = {"widths": [16, 16, 12, 8], "latent": 24, "mapping_layers": 2, "mapping_rate": 0.5}


def make_bundle(folder, specs, seed=0, **changes):
    """Every weight matters in it: biases and noise strengths would otherwise start at zero."""
    config = override(Config(), {f"decoder.{k}": v for k, v in (SHAPE | changes).items()})
    experts = tuple(load_expert(str(spec)) for spec in specs)
    torch.manual_seed(seed)
    decoder = Decoder(config.decoder, sum(expert.size for expert in experts)).requires_grad_(False)
    for weight in decoder.parameters():
        weight += 0.2 * torch.randn_like(weight)
    for layer in decoder.to_rgb:  # so that few pixels are clipped
        layer.weight *= 0.15
        layer.bias *= 0.15
    Bundle(config, decoder, experts, Lineage()).save(str(folder))
    return str(folder)


def command(*arguments, main=normalize.main):
    """A command's exit status."""
    try:
        run(lambda: main([*map(str, arguments)]))
    except SystemExit as stop:
        return stop.code
    return 0


def results(out):
    rows = map(json.loads, (out / "results.jsonl").read_bytes().splitlines())
    return {row["input"]: row for row in rows}


def pixels(file):
    return np.asarray(PIL.Image.open(file))


def gap(first, second):
    """Each pixel's difference in grey levels."""
    return np.abs(np.asarray(first).astype(int) - np.asarray(second))


def register(home, *bundles):
    """A SQLite registry in which the bundles are versions of `faces`, and the last is `best`."""
    from mlflow import MlflowClient

    uri = f"sqlite:///{home}/mlflow.db"
    client = MlflowClient(uri, uri)
    experiment = client.create_experiment("faces", f"{home}/mlruns")
    client.create_registered_model("faces")
    for bundle in bundles:
        run_id = client.create_run(experiment).info.run_id
        client.log_artifacts(run_id, bundle, "model/data")
        version = client.create_model_version("faces", f"runs:/{run_id}/model", run_id)
    client.set_registered_model_alias("faces", "best", version.version)
    return client
