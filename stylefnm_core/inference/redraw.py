"""From stored faces to features, and from features to passport photos."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.data.manifest import row_crop, row_face
from stylefnm_core.faces.templates import PASSPORT, align
from stylefnm_core.models.encoding import Encoding, Recognizer

if TYPE_CHECKING:
    from stylefnm_core.models.drawer import Drawer

BATCH = 16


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


def redraw(decoder: "Drawer", codes: NDArray[np.float32]) -> NDArray[np.uint8]:
    import torch

    from stylefnm_core.models.pixels import to_pixels

    batches = torch.tensor(codes, device=next(decoder.parameters()).device).split(BATCH)
    with torch.no_grad():
        return np.concatenate([to_pixels(decoder(batch)) for batch in batches])


def redraw_rows(
    decoder: "Drawer", encoding: Encoding, rows: Sequence[dict[str, Any]]
) -> NDArray[np.uint8]:
    """A few at a time, since a code can be as large as a picture."""
    faces = ([*map(row_face, some)] for some in itertools.batched(rows, BATCH))
    return np.concatenate([redraw(decoder, encoding(some)) for some in faces])
