"""Joining a recognizer's features of a photo and of its normalized twin."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

EQUAL = 0.5


def fuse(
    raw: NDArray[np.float32], normalized: NDArray[np.float32], weight: ArrayLike = EQUAL
) -> NDArray[np.float32]:
    """The unit-length blend of unit-length features: `raw` at weight 0, `normalized` at 1.

    `weight` is one number, or one for each row.
    """
    share = np.asarray(weight, np.float32)[..., None]
    blend = (1 - share) * raw + share * normalized
    return np.asarray(blend / np.linalg.norm(blend, axis=-1, keepdims=True).clip(1e-12))
