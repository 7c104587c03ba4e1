"""Joining the Ray cluster in RAY_ADDRESS, or starting a private one on this machine."""

import contextlib
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stylefnm_core import outages
from stylefnm_core.errors import UserError

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
# Workers' output stays in Ray's own logs; their errors still reach the driver as exceptions.
LOGGING: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def loopback_environment(home: Path) -> dict[str, str]:
    """The environment for a Ray that listens on loopback, wants a token and calls nobody.

    Ray asks three clouds' metadata services who it is, even with usage statistics off, unless
    its home folder has a bootstrap file. So it gets a home of its own.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        **QUIET,
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Ray reads its settings when imported, so import it only inside this."""
    # Ray warns of many processes for so few CPUs, which is by design: most of them only wait.
    os.environ.setdefault("RAY_DEDUP_LOGS_SKIP_REGEX", "PYTHON worker processes have been started")
    patient = {outages.VARIABLE: f"{outages.patience():f}"}
    if address := cluster_address():
        import ray

        try:
            ray.init(address, runtime_env={"env_vars": QUIET | patient}, **LOGGING)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise UserError(
                f"Cannot join the Ray cluster in RAY_ADDRESS ({address}): {error} "
                "Correct the address, or unset it to use this machine."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()
        return
    own_home = str(Path.home())
    with tempfile.TemporaryDirectory(prefix="stylefnm-ray-") as home:
        os.environ.update(loopback_environment(Path(home)))
        try:
            import ray

            ray.init(
                "local",
                include_dashboard=False,
                runtime_env={"env_vars": {"HOME": own_home} | patient},  # for AWS settings
                **LOGGING,
            )
        finally:
            os.environ["HOME"] = own_home
        try:
            yield
        finally:
            ray.shutdown()


def on_this_node() -> dict[str, str]:
    """A label selector."""
    import ray

    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def quiet_ray_data() -> None:
    """Keep order, and leave the terminal to our own progress bar."""
    from ray.data import DataContext

    context = DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
