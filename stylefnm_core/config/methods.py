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
    unused: tuple[str, ...]  # fields that it does not read, which must not seem to be set
    critics: tuple[CriticDesign, ...] = ("stylegan2", "fnm")
    paired: bool = False  # each wild face comes with another, and two frontals, of its person
    tunes_expert: bool = False


def _fields(section: str, names: str) -> tuple[str, ...]:
    return tuple(f"{section}.{name}" for name in names.split())


_OF_STYLEGAN2 = (
    *_fields("decoder", "mapping_layers mapping_rate clamp"),
    *_fields("loss", "form penalty_every path_length path_length_every"),
)
_OF_FNM = _fields("loss", "penalty_levels head_start")
_OF_PIM = (
    *("batch.target", "adam.expert_rate", *_fields("decoder", "kernels local noise")),
    *_fields("loss", "domain variation logit_scale dropout"),
    *_fields("loss", "attenuation attenuation_steps attenuation_floor"),
)
_NOT_STYLEGAN2S = ("decoder.base", "decoder.blocks", *_OF_FNM, *_OF_PIM)
_NOT_PIMS = (
    *("batch.normal", "critics.regions", "decoder.spread", "decoder.canvas"),
    *(*_fields("loss", "critics penalty jitter"), *_OF_STYLEGAN2, *_OF_FNM),
)

METHODS: dict[Method, Needs] = {
    "stylefnm": Needs(
        "features", {"wild": ("features",), "normal": ("features", "images")}, _NOT_STYLEGAN2S
    ),
    "fnm": Needs(
        "maps",
        {"wild": ("features", "crops"), "normal": ("features", "crops", "images")},
        ("decoder.latent", *_OF_STYLEGAN2, *_OF_PIM),
    ),
    "pim": Needs(
        "pixels",
        {"wild": ("images", "landmarks"), "normal": ("images",), "target": ("images", "landmarks")},
        _NOT_PIMS,
        critics=("dynamic", "siamese", "single"),
        paired=True,
        tunes_expert=True,
    ),
    "stylegan2": Needs("latent", {"wild": ("images",)}, _NOT_STYLEGAN2S),
}
