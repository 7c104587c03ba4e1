"""Frozen face recognizers. Their preprocessing travels with their weights."""

from stylefnm_core.experts.expert import Expert
from stylefnm_core.experts.loading import load_expert, open_expert
from stylefnm_core.experts.preprocessing import Preprocessing, stamp

__all__ = ["Expert", "Preprocessing", "load_expert", "open_expert", "stamp"]
