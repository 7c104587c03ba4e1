import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from stylefnm_core.ops import build, dispatch
from stylefnm_core.ops.native import Kernels


class HostKernels(Kernels):
    """The real binding and kernels, compiled for a CPU, which has no streams."""

    def _stream(self, device):
        return contextlib.nullcontext(0)


def missing(reason):
    """A developer may lack a compiler; CI may not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def nvcc():
    try:
        return build.find_nvcc()
    except FileNotFoundError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    if not shutil.which("g++"):
        missing("g++ is not on PATH")
    library = tmp_path_factory.mktemp("kernels") / "host.so"
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    source = Path(__file__).with_name("host.cpp")
    subprocess.run(["g++", *flags, "-I", build.SOURCES, source, "-o", library], check=True)
    return HostKernels(library)


@pytest.fixture
def on_host(host_kernels, monkeypatch):
    """Routes the operators to the kernels' CPU build, with fresh memory set to NaN."""
    monkeypatch.setattr(dispatch, "backend_for", lambda device: host_kernels)
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)  # torch.empty then fills with NaN
    yield
    torch.use_deterministic_algorithms(before)


@pytest.fixture
def on_gpu(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setenv("STYLEFNM_KERNELS", "require")


@pytest.fixture(
    params=[
        "torch",
        pytest.param("host", marks=pytest.mark.slow),
        pytest.param("gpu", marks=pytest.mark.slow),
    ]
)
def device(request):
    """Runs a test once on each backend, and gives the device for its tensors."""
    torch.manual_seed(0)
    if request.param != "torch":
        request.getfixturevalue(f"on_{request.param}")
    return "cuda" if request.param == "gpu" else "cpu"
