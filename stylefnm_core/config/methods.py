"""What each training method reads. Its networks are in `models` and its step in `recipes`."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["stylefnm", "fnm", "pim", "stylegan2"]
CriticDesign = Literal["stylegan2", "fnm", "dynamic", "siamese", "single"]
# What a decoder draws from: noise, the experts' features or last feature maps, or the photo itself.
Code = Literal["latent", "features", "maps", "pixels"]


@dataclass(frozen=True)
class Needs:
    code: Code
    forms: dict[str, tuple[str, ...]]  # for each role, the forms in which a batch holds its faces
    critics: tuple[CriticDesign, ...] = ("stylegan2", "fnm")
    base: int | None = None  # the only `decoder.base` that it takes, if there is one
    paired: bool = False  # each wild face comes with another, and two frontals, of its person
    tunes_expert: bool = False


METHODS: dict[Method, Needs] = {
    "stylefnm": Needs(
        "features", {"wild": ("features",), "normal": ("features", "images")}, base=4
    ),
    "fnm": Needs(
        "maps", {"wild": ("features", "crops"), "normal": ("features", "crops", "images")}
    ),
    "pim": Needs(
        "pixels",
        {"wild": ("images", "landmarks"), "normal": ("images",), "target": ("images", "landmarks")},
        critics=("dynamic", "siamese", "single"),
        paired=True,
        tunes_expert=True,
    ),
    "stylegan2": Needs("latent", {"wild": ("images",)}, base=4),
}
