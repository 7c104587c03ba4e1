"""The `stylefnm` command: `stylefnm NAME ...` is `python jobs/NAME.py ...`."""

import importlib
import sys

from jobs.shell import run
from stylefnm_core.errors import unknown

COMMANDS = {
    "prepare": "detect, align and shard a set of photos",
    "passport": "build a balanced set of passport-style faces",
    "train": "train a model; with no arguments, the demo",
    "sweep": "search config fields with Ray Tune, by a judge's score",
    "models": "list, show and promote the models in MLflow's registry",
    "normalize": "redraw photos as passport-style PNGs",
    "export": "write a model as one ONNX file",
    "serve": "serve a model over HTTP, with a page to try it",
    "evaluate": "score recognizers on a benchmark, raw and through a model",
    "doctor": "say what works here, and how to fix what does not",
}


def dispatch() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("usage: stylefnm COMMAND [--help]\n")
        for command, about in COMMANDS.items():
            print(f"  {command:10} {about}")
    elif name in COMMANDS:
        importlib.import_module(f"jobs.{name}").main(arguments)
    else:
        raise unknown("command", name, COMMANDS)


def main() -> None:
    run(dispatch)
