"""StyleFNM: redraw any face photo as a passport-style photo of the same person."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stylefnm_core.inference.normalizer import Normalizer

__all__ = ["Normalizer"]


def __getattr__(name: str) -> type:
    """`Normalizer` is imported when it is asked for, so that `--help` need not wait for it."""
    if name != "Normalizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stylefnm_core.inference.normalizer import Normalizer

    return Normalizer
