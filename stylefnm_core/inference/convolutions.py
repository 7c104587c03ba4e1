"""The decoder's two 3x3 convolutions in ONNX, written for a CPU.

Weights are outputs x inputs x 3 x 3, and `size` is the side of the input.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.inference.graphs import GraphWriter

Weight = NDArray[np.float32]

# Below these, reading four times the weights, or the transforms, cost what Winograd's method saves.
WINOGRAD_SIZE, WINOGRAD_CHANNELS = 16, 128
TILE, POINTS = 4, (0, 1, -1, 2, -2)  # and infinity
SPAN = TILE + 2


def _evaluation(terms: int) -> NDArray[np.float64]:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _on_both_axes(matrix: NDArray[np.floating]) -> Weight:
    return np.kron(matrix, matrix).astype(np.float32)


# F(4x4, 3x3) of Lavin and Gray (2016): the transpose of multiplying polynomials by interpolation.
FROM_INPUT = _on_both_axes(np.linalg.inv(_evaluation(SPAN)).T)
FROM_WEIGHT = _on_both_axes(_evaluation(3))
TO_OUTPUT = _on_both_axes(_evaluation(TILE).T)


def pays_winograd(weight: Weight, size: int) -> bool:
    return size >= WINOGRAD_SIZE and min(weight.shape[:2]) >= WINOGRAD_CHANNELS


def winograd(write: GraphWriter, x: str, weight: Weight, size: int) -> str:
    """A padded convolution of one image, in a quarter of the multiplications."""
    (outputs, inputs), tiles = weight.shape[:2], size // TILE
    planes = write("Reshape", x, write.sizes(inputs, 1, size, size))
    filters = FROM_INPUT.reshape(-1, 1, SPAN, SPAN)
    values = write("Conv", planes, filters, strides=[TILE] * 2, pads=[1] * 4)
    values = write("Transpose", values, perm=[1, 0, 2, 3])
    values = write("Reshape", values, write.sizes(1, -1, tiles, tiles))
    weights = (FROM_WEIGHT @ weight.reshape(-1, 9).T).reshape(-1, inputs, 1, 1)
    products = write("Conv", values, weights, group=SPAN**2)
    pixels = write("MatMul", TO_OUTPUT, write("Reshape", products, write.sizes(SPAN**2, -1)))
    return _interleaved(write, pixels, TILE, outputs, tiles)


def transposed(write: GraphWriter, x: str, weight: Weight, size: int) -> str:
    """A transposed convolution of stride 2, with a further row and column of zeros at the end.

    Even and odd pixels each have taps of their own, so it is four small ordinary convolutions,
    which ONNX Runtime runs at twice the speed.
    """
    phases = []
    for rows, columns in itertools.product(([2, 0], [1]), repeat=2):
        pads = [len(rows) - 1, len(columns) - 1, 1, 1]
        phases.append(write("Conv", x, weight[:, :, rows][..., columns], pads=pads))
    return _interleaved(write, write("Concat", *phases, axis=1), 2, len(weight), size + 1)


def _interleaved(write: GraphWriter, x: str, block: int, channels: int, side: int) -> str:
    """DepthToSpace, as two moves of one axis each: ONNX Runtime vectorizes only those."""
    x = write("Reshape", x, write.sizes(-1, block, channels * side**2))
    x = write("Transpose", x, perm=[0, 2, 1])
    x = write("Reshape", x, write.sizes(-1, block, channels * side, side * block))
    x = write("Transpose", x, perm=[0, 2, 1, 3])
    return write("Reshape", x, write.sizes(-1, channels, side * block, side * block))
