"""From stored faces to features, and from features to passport photos."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.data.manifest import row_crop
from stylefnm_core.faces.templates import PASSPORT, Template, align

if TYPE_CHECKING:
    from stylefnm_core.models.decoder import Decoder

BATCH = 16


class Recognizer(Protocol):
    """An `Expert`, or its file in ONNX Runtime."""

    @property
    def template(self) -> Template: ...

    def embed(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]: ...


def embed_rows(
    networks: Sequence[Recognizer], rows: Sequence[dict[str, Any]]
) -> NDArray[np.float32]:
    """The networks' features of manifest rows, side by side."""
    return np.hstack(
        [n.embed(np.stack([row_crop(row, n.template) for row in rows])) for n in networks]
    )


def embed_outputs(
    networks: Sequence[Recognizer], outputs: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """The same for passport photos, whose landmarks are the template's."""
    points = PASSPORT.resized(outputs.shape[2]).points
    return np.hstack(
        [
            n.embed(np.stack([align(image, points, n.template) for image in outputs]))
            for n in networks
        ]
    )


def redraw(decoder: "Decoder", features: NDArray[np.float32]) -> NDArray[np.uint8]:
    import torch

    from stylefnm_core.models.pixels import to_pixels

    batches = torch.tensor(features, device=decoder.constant.device).split(BATCH)
    with torch.no_grad():
        return np.concatenate([to_pixels(decoder(batch)) for batch in batches])
