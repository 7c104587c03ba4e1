"""From a preset, a file and flags to a config."""

from typing import Any

from jobs.shell import lasting_folder
from stylefnm_core.config import Config, override, preset


def preset_name(named: str | None, changes: dict[str, Any]) -> str | None:
    """None where the settings are to be those of --init."""
    asked = override(Config(), changes)
    if named or asked.init:
        return named and str(named)
    return "small" if asked.wild or asked.normal else "demo"


def configured(name: str | None, changes: dict[str, Any], out: str) -> Config:
    base = preset(name) if name else _settings_of(str(changes["init"]).strip(), out)
    return override(base, changes)


def _settings_of(init: str, out: str) -> Config:
    """How a model was made and trained, but not on what, nor where."""
    from cluster.registry import local_bundle
    from stylefnm_core.formats import model_format
    from stylefnm_core.training.run_folder import RunFolder

    model = RunFolder(out).parent(local_bundle(init, str(lasting_folder())))
    stored: dict[str, Any] = model_format(model).read(model)["config"]
    stored.pop("critics.pretrained", None)  # which has served its purpose
    own = ("wild", "normal", "target", "judge", "backend", "workers", "zero", "device", "precision")
    return override(Config(), {name: value for name, value in stored.items() if name not in own})
