"""Compiles the kernels into a shared library with a C interface, once per machine.

The library uses no torch header, so it builds in seconds and outlives upgrades of torch.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parent / "csrc"


def library(architecture: str) -> Path:
    """The library for one compute capability, such as "90", built unless it is in the cache."""
    import fcntl  # not on Windows, where the rest of the package still has to import

    nvcc = find_nvcc()
    recipe = _recipe(nvcc, architecture)
    digest = hashlib.sha256((recipe + _run([nvcc, "--version"])).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stylefnm/kernels"
    target = cache / f"sm_{architecture}-{digest.hexdigest()[:16]}.so"
    if target.exists():
        return target

    cache.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        # One worker builds while the others wait. The lock dies with its holder, and the
        # library appears whole or not at all, so a killed builder blocks nobody.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                folder = Path(scratch)
                (folder / "csrc").symlink_to(SOURCES)
                (folder / "build.ninja").write_text(recipe)
                _run([_find("ninja", sysconfig.get_path("scripts"))], folder)
                (folder / "kernels.so").replace(target)
    return target


def find_nvcc() -> Path:
    """From CUDA_HOME if it is set; else from PATH, NVIDIA's wheels or the usual folder."""
    if home := os.environ.get("CUDA_HOME"):
        nvcc = Path(home, "bin/nvcc").absolute()
        if not nvcc.exists():
            raise FileNotFoundError(f"CUDA_HOME is {home}, which has no bin/nvcc.")
        return nvcc
    return _find("nvcc", f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin", "/usr/local/cuda/bin")


def _find(program: str, *folders: str) -> Path:
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *folders]))
    if found is None:
        raise FileNotFoundError(f"{program} is not on PATH or in {' or '.join(folders)}.")
    return Path(found).absolute()


def _recipe(nvcc: Path, architecture: str) -> str:
    def quote(path: Path) -> str:
        return shlex.quote(str(path)).replace("$", "$$")

    names = sorted(source.stem for source in SOURCES.glob("*.cu"))
    compiler = f"{quote(nvcc)} -gencode=arch=compute_{architecture},code=sm_{architecture}"
    # NVIDIA's wheels keep the static runtime in lib, where nvcc does not look. Its symbols stay
    # private, so that they never mix with those of the runtime that torch has loaded.
    runtime = f"-L {quote(nvcc.parents[1] / 'lib')} -Xlinker --exclude-libs=ALL"
    lines = [
        "rule compile",
        f"  command = {compiler} -std=c++17 -O3 -Xcompiler -fPIC -c $in -o $out",
        "rule link",
        f"  command = {compiler} -shared {runtime} $in -o $out",
        *(f"build {name}.o: compile csrc/{name}.cu" for name in names),
        f"build kernels.so: link {' '.join(f'{name}.o' for name in names)}",
    ]
    return "\n".join(lines) + "\n"


def _run(command: list[Path | str], folder: Path | None = None) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        output = (result.stdout + result.stderr).strip()
        raise RuntimeError(f"{command[0]} exited with status {result.returncode}:\n{output[:2000]}")
    return result.stdout
