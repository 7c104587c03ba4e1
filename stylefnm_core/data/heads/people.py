"""Who a head is: the traits that stay the same in every shot."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from stylefnm_core.data.heads.surfaces import Floats

_SKIN = ((250, 214, 194), (232, 184, 150), (198, 144, 104), (152, 102, 70), (104, 68, 50))
_HAIR = ((30, 26, 28), (62, 44, 36), (112, 78, 50), (172, 130, 80), (226, 194, 132))
_IRIS = ((48, 30, 22), (104, 64, 32), (92, 116, 64), (76, 126, 176))


@dataclass(frozen=True)
class Person:
    """Traits from -1 to 1. Nearly all of them show both from the front and in profile."""

    feminine: float
    darkness: float
    undertone: float
    head_width: float
    crown: float
    jaw: float
    chin: float
    ear_size: float
    nose_size: float
    nose_length: float
    eye_size: float
    eye_slant: float
    iris: float
    brow_weight: float
    brow_height: float
    brow_slant: float
    lips: float
    lip_colour: float
    mouth_width: float
    hair_shade: float
    hair_red: float
    hair_grey: float
    hair_length: float
    hair_volume: float
    hairline: float
    curl: float
    beard: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Person":
        trait = {field.name: random.uniform(-1, 1) for field in fields(cls)}
        feminine = trait["feminine"] = 1.0 if trait["feminine"] > 0 else -1.0
        for name, lean in (("jaw", -0.3), ("brow_weight", -0.3), ("lip_colour", 0.45)):
            trait[name] = trait[name] * (1 - abs(lean)) + lean * feminine
        # Most people have none of these, which is -1.
        for name, share in (("hair_red", 0.4), ("hair_grey", 0.2), ("curl", 0.5), ("beard", 0.5)):
            trait[name] = max(-1.0, 1 - (1 - trait[name]) / share)
        trait["hair_shade"] = 0.75 * trait["hair_shade"] - 0.25 * trait["darkness"]
        if feminine > 0:
            trait["beard"] = -1.0
            trait["hair_length"] = 0.35 + 0.65 * trait["hair_length"]
            trait["hairline"] = 0.25 + 0.75 * trait["hairline"]
        else:
            trait["hair_length"] = -0.75 + 0.25 * trait["hair_length"]
            trait["hairline"] = -0.25 + 0.75 * trait["hairline"]
        return cls(**trait)

    @cached_property
    def skin_colour(self) -> Floats:
        undertone = 1 + self.undertone * np.array([0.01, -0.018, 0.015], np.float32)
        return _along(_SKIN, self.darkness) * undertone

    @cached_property
    def hair_colour(self) -> Floats:
        colour = _along(_HAIR, 2 * share(self.hair_shade) ** 1.6 - 1)
        colour += (rgb(176, 70, 32) - colour) * 0.75 * share(self.hair_red)
        return colour + (rgb(205, 205, 208) - colour) * 0.9 * share(self.hair_grey)

    @cached_property
    def iris_colour(self) -> Floats:
        return _along(_IRIS, self.iris)


def share(trait: float) -> float:
    """The trait on a scale from 0 to 1."""
    return (trait + 1) / 2


def rgb(red: float, green: float, blue: float) -> Floats:
    return np.array([red, green, blue], np.float32) / 255


def _along(palette: tuple[tuple[int, int, int], ...], trait: float) -> Floats:
    stops = np.linspace(-1, 1, len(palette))
    return rgb(*(float(np.interp(trait, stops, channel)) for channel in np.transpose(palette)))
