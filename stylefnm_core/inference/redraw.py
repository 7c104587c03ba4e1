"""From stored faces to features, and from features to passport photos."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stylefnm_core.data.manifest import row_crop
from stylefnm_core.experts import Expert
from stylefnm_core.faces.templates import PASSPORT, align
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.models.pixels import to_pixels

BATCH = 16


def embed_rows(networks: Sequence[Expert], rows: Sequence[dict[str, Any]]) -> NDArray[np.float32]:
    """The networks' features of manifest rows, side by side."""
    return np.hstack(
        [n.embed(np.stack([row_crop(row, n.template) for row in rows])) for n in networks]
    )


def embed_outputs(networks: Sequence[Expert], outputs: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The same for passport photos, whose landmarks are the template's."""
    points = PASSPORT.resized(outputs.shape[2]).points
    return np.hstack(
        [
            n.embed(np.stack([align(image, points, n.template) for image in outputs]))
            for n in networks
        ]
    )


@torch.no_grad()
def redraw(decoder: Decoder, features: NDArray[np.float32]) -> NDArray[np.uint8]:
    batches = torch.tensor(features, device=decoder.constant.device).split(BATCH)
    return np.concatenate([to_pixels(decoder(batch)) for batch in batches])
