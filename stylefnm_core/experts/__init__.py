"""Frozen face recognizers. Their preprocessing travels with their weights."""

from typing import TYPE_CHECKING

from stylefnm_core.experts.loading import load_expert, open_expert
from stylefnm_core.experts.preprocessing import Preprocessing, stamp

if TYPE_CHECKING:
    from stylefnm_core.experts.expert import Expert

__all__ = ["Expert", "Preprocessing", "load_expert", "open_expert", "stamp"]


def __getattr__(name: str) -> type:
    """`Expert` is imported when it is asked for, because it brings in torch."""
    if name != "Expert":
        raise AttributeError(name)
    from stylefnm_core.experts.expert import Expert

    return Expert
