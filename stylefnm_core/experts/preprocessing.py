"""What a recognizer expects of its input: the crop, the channel order and the pixel scale."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from stylefnm_core.errors import UserError, unknown
from stylefnm_core.faces.templates import ARCFACE, Template

METADATA_KEY = "stylefnm.preprocessing"
LARGEST_SIDE = 1024
DEPTHS = {"rgb": 3, "bgr": 3, "grey": 1}
LUMA = (0.299, 0.587, 0.114)  # grey from RGB: ITU-R BT.601, as in OpenCV and Pillow


@dataclass(frozen=True)
class Preprocessing:
    """The network's input is (pixel - mean) / std, on 0-255 pixels, in the order of `channels`."""

    template: Template
    channels: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    licence: str

    def __post_init__(self) -> None:
        if self.channels not in DEPTHS:
            raise UserError(f"'channels' is '{self.channels}'. Write 'rgb' or 'bgr', or 'grey'.")
        wanted = "three numbers" if self.depth == 3 else "a list of one number"
        for name in ("mean", "std"):
            values = _numbers(getattr(self, name), (self.depth,), f"'{name}' must be {wanted}.")
            object.__setattr__(self, name, tuple(values.tolist()))
        if min(self.std) <= 0:
            raise UserError("'std' must be positive. For pixels left unscaled, write [1, 1, 1].")

    @property
    def depth(self) -> int:
        return DEPTHS[self.channels]

    def key(self, weights_sha256: str) -> str:
        """A short hash of all that decides the features, to name their caches."""
        recipe = json.dumps(self.to_json() | {"licence": None}, sort_keys=True)
        return hashlib.sha256((weights_sha256 + recipe).encode()).hexdigest()[:16]

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = json.loads(json.dumps(asdict(self)))  # tuples become lists
        return content

    @classmethod
    def from_json(cls, content: Any) -> "Preprocessing":
        _require_fields(content, [field.name for field in fields(cls)])
        template, channels = _template(content["template"]), str(content["channels"]).lower()
        channels = channels.replace("gray", "grey")
        return cls(template, channels, content["mean"], content["std"], str(content["licence"]))

    @classmethod
    def parse(cls, text: str | bytes, origin: str) -> "Preprocessing":
        try:
            return cls.from_json(json.loads(text))
        except ValueError as error:
            raise UserError(f"{origin} is not valid JSON: {error}. Correct it.") from error
        except UserError as error:
            raise UserError(f"{origin} does not state a preprocessing. {error}") from error


def _require_fields(content: Any, names: list[str]) -> None:
    if not isinstance(content, dict):
        raise UserError(f"Write an object with the fields {', '.join(names)}.")
    for name in content:
        if name not in names:
            raise unknown("field", name, names)
    if missing := [name for name in names if name not in content]:
        raise UserError(f"Add the missing {', '.join(map(repr, missing))}.")


def _numbers(value: Any, shape: tuple[int, ...], complaint: str) -> NDArray[np.float64]:
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise UserError(complaint) from None
    if numbers.shape != shape or not np.isfinite(numbers).all():
        raise UserError(complaint)
    return numbers


def _template(content: Any) -> Template:
    if isinstance(content, str):
        if content.lower() not in TEMPLATES:
            raise unknown("template", content, TEMPLATES)
        return TEMPLATES[content.lower()]
    _require_fields(content, ["width", "height", "points"])
    complaint = f"'width' and 'height' must be whole numbers from 1 to {LARGEST_SIDE}."
    size = _numbers([content["width"], content["height"]], (2,), complaint)
    if (size % 1).any() or size.min() < 1 or size.max() > LARGEST_SIDE:
        raise UserError(complaint)
    complaint = "'points' must be five [x, y] pairs in pixels: eyes, nose tip, mouth corners."
    points = _numbers(content["points"], (5, 2), complaint)
    if np.ptp(points, axis=0).min() <= 1:  # fractions of the crop, or one point five times
        raise UserError(complaint)
    return Template.of(int(size[0]), int(size[1]), points)


def stamp(model: onnx.ModelProto, preprocessing: Preprocessing) -> None:
    """Write `preprocessing` into the model's metadata, in place, so that the file stands alone."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata[METADATA_KEY] = json.dumps(preprocessing.to_json())
    onnx.helper.set_model_props(model, metadata)


def stamped(model: onnx.ModelProto, origin: str) -> Preprocessing | None:
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            return Preprocessing.parse(entry.value, f"The metadata of {origin}")
    return None


TEMPLATES = {
    "arcface": ARCFACE,
    "arcface-96": Template.of(96, 112, np.array(ARCFACE.points) - (8, 0)),  # columns 8:104
    # Its authors align nothing: they widen a detector's box by 0.3, scale the short side to 256 and
    # keep the central 224. This is the median size and eye row of their sample faces, so cropped.
    "vggface2": Template.of(224, 224, (np.array(ARCFACE.points) - (55.9, 51.6)) * 2 + (111.5, 92)),
    # Its authors put the eyes on row 40, and the mouth 48 below them.
    "lightcnn": Template.of(
        128, 128, (np.array(ARCFACE.points) - (56.03, 51.6)) * 48 / 40.69 + (63.5, 40)
    ),
}
LIGHTCNN = Preprocessing(TEMPLATES["lightcnn"], "grey", (0,), (255,), "MIT")

NAMED = {
    "sface": Preprocessing(ARCFACE, "rgb", (0,) * 3, (1,) * 3, "Apache-2.0"),
    "insightface": Preprocessing(
        ARCFACE, "rgb", (127.5,) * 3, (127.5,) * 3, "non-commercial research only"
    ),
    "mobilefacenet": Preprocessing(
        TEMPLATES["arcface-96"], "rgb", (127.5,) * 3, (128,) * 3, "none stated"
    ),
    "lightcnn29": LIGHTCNN,
    "lightcnn29v2": LIGHTCNN,
    "vggface2": Preprocessing(
        TEMPLATES["vggface2"],
        "rgb",
        (131.0912, 103.8827, 91.4953),
        (1,) * 3,
        "the terms of the VGGFace2 data set (Cao et al., 2018)",
    ),
}
