"""Building the kernels: for real with nvcc, and with compilers that fail, stall or race."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stylefnm_core.errors import UserError
from stylefnm_core.ops import build, dispatch, eager, kernel_status, require_kernels
from stylefnm_core.ops.native import Kernels

GPU = torch.device("cuda", 0)
WRITE_OUTPUT = 'for last; do :; done; echo "$last" >> "$CUDA_HOME/log"; echo whole > "$last"'


@pytest.fixture(autouse=True)
def fresh_process_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("STYLEFNM_KERNELS", raising=False)
    monkeypatch.setattr(dispatch, "_required", False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    dispatch._load.cache_clear()
    dispatch._warn_once.cache_clear()
    yield
    dispatch._load.cache_clear()


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Installs a shell script as nvcc, under a path that needs quoting."""
    home = tmp_path / "my $cuda"
    (home / "bin").mkdir(parents=True)
    monkeypatch.setenv("CUDA_HOME", str(home))

    def install(script):
        nvcc = home / "bin/nvcc"
        nvcc.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit 0\n{script}\n')
        nvcc.chmod(0o755)
        return home

    return install


@pytest.fixture
def broken_toolkit(toolkit):
    return toolkit('echo run >> "$CUDA_HOME/log"; echo unsupported GNU version >&2; exit 1')


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["80", "90"])
def test_nvcc_builds_a_library_that_loads(nvcc, architecture):
    path = build.library(architecture)
    assert f"sm_{architecture}".encode() in path.read_bytes()
    library = Kernels(path)._library
    for name in ("check_device", "epilogue", "epilogue_gradients", "fir"):
        assert hasattr(library, name)
    assert not hasattr(library, "cudaLaunchKernel"), "the CUDA runtime must stay private"
    assert library.epilogue_tiles(2, 1, 512, 4, 4) == 2  # 512 bfloat16 in 32 lanes of 8

    # There is no such GPU, so both calls come back with the CUDA runtime's own message.
    library.check_device.restype = library.fir.restype = ctypes.c_char_p
    assert library.check_device(9999, None)
    assert library.fir(9999, None, 0, 1, 4, 4, 4, 4, 4, None, None, 1, 1, 1, ctypes.c_double(1))


def test_a_failed_build_warns_once_with_the_cause(broken_toolkit):
    with pytest.warns(RuntimeWarning, match="unsupported GNU version") as caught:
        assert dispatch.backend_for(GPU) is eager
        attempts = (broken_toolkit / "log").read_text()
        assert kernel_status(GPU) == "torch (the build failed)"
    assert len(caught) == 1
    assert (broken_toolkit / "log").read_text() == attempts


def test_a_failed_build_is_an_error_when_required(broken_toolkit):
    require_kernels(True)
    with pytest.raises(UserError, match="unsupported GNU version"):
        dispatch.backend_for(GPU)
    assert kernel_status("cpu") == "torch"


def test_the_environment_can_require_the_kernels(toolkit, monkeypatch):
    monkeypatch.setenv("STYLEFNM_KERNELS", "Require")
    require_kernels(False)
    with pytest.raises(UserError, match="has no bin/nvcc"):
        dispatch.backend_for(GPU)


def test_the_environment_can_skip_the_build(broken_toolkit, monkeypatch):
    monkeypatch.setenv("STYLEFNM_KERNELS", "reference")
    require_kernels(True)
    with warnings.catch_warnings(action="error"):
        assert kernel_status(GPU) == "torch (STYLEFNM_KERNELS=reference)"
    assert not (broken_toolkit / "log").exists()


def test_a_misspelt_mode_is_named(monkeypatch):
    monkeypatch.setenv("STYLEFNM_KERNELS", "required")
    with pytest.raises(UserError, match="Did you mean 'require'"):
        kernel_status("cpu")


def test_a_library_that_does_not_load_falls_back(toolkit):
    toolkit(WRITE_OUTPUT)
    with pytest.warns(RuntimeWarning, match=r"sm_90-\w+\.so"):
        assert dispatch.backend_for(GPU) is eager


def test_workers_that_start_together_build_once(toolkit):
    home = toolkit(f"sleep 0.1; {WRITE_OUTPUT}")
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda _: build.library("90").read_text(), range(4)))
    assert contents == ["whole\n"] * 4
    assert sorted((home / "log").read_text().split()) == ["epilogue.o", "fir.o", "kernels.so"]


def test_an_edited_header_is_built_anew(toolkit, tmp_path, monkeypatch):
    toolkit(WRITE_OUTPUT)
    monkeypatch.setattr(build, "SOURCES", shutil.copytree(build.SOURCES, tmp_path / "csrc"))
    before = build.library("90")
    (build.SOURCES / "common.h").write_text("// edited")
    assert build.library("90") != before


@pytest.mark.slow
def test_a_killed_builder_blocks_nobody(toolkit):
    # The linker writes half a library and stalls, and it outlives the worker that started it.
    stall = 'echo half > kernels.so; echo $$ > "$CUDA_HOME/pid"; exec sleep 60'
    home = toolkit(
        f'case "$*" in *-shared*) [ -n "$STALL" ] && {{ {stall}; }};; esac; {WRITE_OUTPUT}'
    )
    code = "from stylefnm_core.ops import build; build.library('90')"
    pid = home / "pid"
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"STALL": "1"}) as worker:
        while not (pid.exists() and pid.read_text()):
            assert worker.poll() is None
            time.sleep(0.05)
        worker.kill()
    try:
        assert build.library("90").read_text() == "whole\n"
    finally:
        os.kill(int(pid.read_text()), signal.SIGTERM)
