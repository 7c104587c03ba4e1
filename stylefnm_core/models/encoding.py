"""From faces to the codes that a decoder draws from: one flat vector each. Needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.experts.feature_map import feature_map
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.faces.templates import PASSPORT, Image, Points, Template, align, placed

Face = tuple[Image, Points]  # a picture, and the five landmarks in it


class Recognizer(Protocol):
    """An `Expert`, or its file in ONNX Runtime."""

    @property
    def template(self) -> Template: ...

    def embed(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]: ...


def encoder_files(config: Config, experts: Sequence[ExpertFile]) -> list[ExpertFile]:
    """The networks whose outputs, side by side, are the code. None where it is pixels."""
    if config.needs.code == "maps":
        return [feature_map(expert).file for expert in experts]
    return [*experts] if config.needs.code == "features" else []


@dataclass(frozen=True)
class Encoding:
    networks: Sequence[Recognizer]
    template: Template  # of the decoder's pictures
    is_features: bool  # then whoever has the experts' features has the code

    @classmethod
    def of(
        cls,
        config: Config,
        files: Sequence[ExpertFile],
        experts: Sequence[Recognizer],
        load: Callable[[ExpertFile], Recognizer],
    ) -> "Encoding":
        """`experts` are the `files`, loaded already."""
        same = config.needs.code == "features"
        networks = experts if same else [*map(load, encoder_files(config, files))]
        return cls(networks, PASSPORT.resized(config.decoder.resolution), same)

    def __call__(self, faces: Sequence[Face]) -> NDArray[np.float32]:
        if self.networks:
            return np.hstack(
                [n.embed(np.stack([align(*f, n.template) for f in faces])) for n in self.networks]
            )
        crops = np.stack([align(*face, self.template) for face in faces])
        return pixel_codes(crops, np.stack([placed(points, self.template) for _, points in faces]))


def pixel_codes(crops: NDArray[np.uint8], landmarks: NDArray[np.floating]) -> NDArray[np.float32]:
    """Each crop's pixels from -1 to 1 with channels last, then the landmarks in it."""
    rows = [crops.reshape(len(crops), -1) / np.float32(127.5) - 1, landmarks.reshape(-1, 10)]
    return np.hstack(rows, dtype=np.float32)
