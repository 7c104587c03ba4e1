"""What each training method reads. Its step is in `recipes`, which needs torch."""

from typing import Literal

Method = Literal["stylefnm", "stylegan2"]

# For each role that a method trains on, the forms in which a batch holds those faces.
INPUTS: dict[Method, dict[str, tuple[str, ...]]] = {
    "stylefnm": {"wild": ("features",), "normal": ("features", "images")},
    "stylegan2": {"wild": ("images",)},
}
