"""Typed settings. Nothing here imports torch, so that help and mistakes are answered at once."""

from stylefnm_core.config.fields import Config
from stylefnm_core.config.overrides import flatten, override
from stylefnm_core.config.presets import PRESETS, preset

__all__ = ["PRESETS", "Config", "flatten", "override", "preset"]
