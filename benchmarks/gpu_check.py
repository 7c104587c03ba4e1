"""`make gpu-check`: all that only a GPU can show, in under eight minutes."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.networks import expert_file

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 470
PYTHON = [sys.executable]
PYTEST = [*PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
OPERATOR_TESTS = "tests/ops/test_operators.py"


class Stage(NamedTuple):
    name: str
    command: list[str]
    seconds: int  # so that one that hangs leaves time for the rest


def kernel_stages() -> Iterator[Stage]:
    build = "from stylefnm_core.ops import kernel_status; print(kernel_status('cuda'))"
    yield Stage("build the kernels", [*PYTHON, "-c", build], 90)
    yield Stage("test them", [*PYTEST, OPERATOR_TESTS, "tests/ops/test_gpu.py", "-k", "gpu"], 90)
    yield Stage("test whole networks", [*PYTEST, "tests/test_gpu.py"], 120)
    folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    sanitizer = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    for tool, tests in (("memcheck", "matches"), ("racecheck", "epilogue_matches and float32")):
        command = [
            *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),  # torch's pool would hide an overrun
            *(sanitizer or "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"),
            *(*PYTEST, OPERATOR_TESTS, "-k", f"gpu and {tests}"),
        ]
        yield Stage(f"test them under {tool}", command, 80)


def training_stages(folder: str, *flags: str) -> Iterator[Stage]:
    """The `paper` preset in bf16, on rendered heads and a random expert; resumed in graphs."""
    heads, expert = f"{folder}/heads", Path(folder, "expert.onnx")
    expert.write_bytes(expert_file("vggface2").weights)
    prepare = f"-m jobs.prepare heads 8 --photos 2 --test-people 0 --out {heads}"
    yield Stage("render heads", [*PYTHON, *prepare.split()], 30)
    train = f"-m jobs.train paper --wild {heads} --normal {heads} --experts vggface2={expert}"
    has_stack = all(map(importlib.util.find_spec, ("ray", "deepspeed", "mlflow")))
    for backend in ("torch", "ray") if has_stack else ("torch",):
        run = f"{train} --precision bf16 --backend {backend} --out {folder}/{backend}"
        for name, steps, launch in (("train", "20", "eager"), ("resume", "24", "graphs")):
            command = [*PYTHON, *run.split(), "--steps", steps, "--launch", launch, *flags]
            yield Stage(f"{name} with {backend}", command, 90)


def benchmark_stages() -> Iterator[Stage]:
    for name in ("ops", "synthesis", "step", "normalize"):
        yield Stage(f"time {name}", [*PYTHON, "-m", "benchmarks", name, "--device", "cuda"], 80)


def outcome(stage: Stage, folder: str, seconds: float) -> str:
    own = {
        "STYLEFNM_KERNELS": "require",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "PYTHONPATH": str(ROOT),
        "PYTHONWARNINGS": "error:CUDA graphs could not,error:float16 is too coarse",
        "RAY_ADDRESS": "local",
    }
    is_test = "pytest" in stage.command
    with subprocess.Popen(
        stage.command, cwd=ROOT if is_test else folder, env=os.environ | own, process_group=0
    ) as process:
        try:
            return "FAILED" if process.wait(min(stage.seconds, seconds)) else "ok"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU. Run this on a machine that has one.")
    deadline, results = time.monotonic() + SECONDS, {}
    with tempfile.TemporaryDirectory() as folder:
        training = training_stages(folder, "--device", "cuda")
        for stage in (*kernel_stages(), *training, *benchmark_stages()):
            print(f"\n== {stage.name}", flush=True)
            start = time.monotonic()
            results[stage.name] = outcome(stage, folder, deadline - start), time.monotonic() - start
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, (result, seconds) in results.items():
        print(f"{name:28}{result:12}{seconds:4.0f} s")
    if "train with ray" not in results:
        print("Ray, DeepSpeed and MLflow are not all installed, so the real job was not run.")
    sys.exit(any(result != "ok" for result, _ in results.values()))


if __name__ == "__main__":
    main()
