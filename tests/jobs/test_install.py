"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.runs import ROOT, config_file

pytestmark = pytest.mark.slow
PACKAGES = ("stylefnm_core", "cluster", "jobs")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def data_files(folder):
    found = (file for package in PACKAGES for file in (folder / package).rglob("*.*"))
    return {file.relative_to(folder) for file in found if file.suffix not in (".py", ".pyc")}


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("pyproject.toml", "README.md", "LICENSE", *ROOT.glob("requirements*.txt")):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel(source):
    call(sys.executable, "-m", "build", "--wheel", cwd=source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    author = "-c user.name=test -c user.email=test@example.com"
    for command in ("init", "add .", f"{author} commit -m test"):
        call("git", *command.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(("package", "backend"), [(wheel, "ray"), (git_url, "torch")])
def test_the_installed_command_trains(source, tiny_config, tmp_path, package, backend):
    home = tmp_path / "venv"
    venv.create(home)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = (sys.executable, "-m", "pip", "--python", home / "bin/python")
    call(*pip, "install", "--no-deps", "--ignore-installed", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    assert data_files(site) == data_files(ROOT)
    assert Path("stylefnm_core/ops/csrc/epilogue.cu") in data_files(site)
    where = call(home / "bin/python", "-c", "import jobs; print(jobs.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))

    config = config_file(tiny_config({"backend": backend}), tmp_path)
    printed = call(home / "bin/stylefnm", "train", *config, "--out", "run", cwd=tmp_path)
    assert f"{tmp_path}/run/model" in printed
    written = {"checkpoints", "drivers", "mlflow.json", "model", "run.json", "samples"}
    assert {*os.listdir(tmp_path / "run")} == written
