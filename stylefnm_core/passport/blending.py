"""One morph: the host's head and hair around a face that is mixed from several parents.

Two heads of hair never line up, so only the inner face is blended. Eyes, nose, mouth and jaw each
have their own shares, since an even mix of whole faces drifts to the same soft average.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.faces.templates import LOOSE, Image, Points
from stylefnm_core.passport.retouch import EYE_ROW, FACE, MIDLINE, Floats, X, Y, ramp

ZONES = ("eyes", "nose", "mouth", "jaw")
WINDOW = np.s_[88:216, 72:184]  # holds all that is blended
GRID = 4  # pixels between the places where a warp is computed
STIFFNESS = 3e-4  # lets a warp miss points that nearly coincide, such as those of closed lips
SHADE_STEP = 8  # shading is compared on cells of this many pixels

INNER = ramp(FACE, 1.05, 0.8)[WINDOW]
_FRAME = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)])
_PLACES = np.stack([X, Y], axis=2)
_NODES = (_PLACES[::GRID, ::GRID].reshape(-1, 2) + (GRID - 1) / 2) / LOOSE.width


@dataclass(frozen=True, eq=False)
class Parent:
    subject: str
    gender: str | None
    band: str  # of skin tone
    picture: NDArray[np.uint8]  # RGB, and a fourth plane that is 255 where no hair lies
    landmarks: Points  # the five, then those of the dense ones that belong to the face
    skin: Floats  # the cheeks' colour
    fringe: bool


def zone_weights(x: NDArray, y: NDArray) -> Floats:
    """How much each place belongs to each of ZONES, along a last axis that sums to 1."""
    across, down = np.abs(x - MIDLINE), y - EYE_ROW
    nearness = np.exp(
        -np.stack(
            [
                ((across - 26) / 26) ** 2 + ((down + 5) / 15) ** 2,
                (across / 17) ** 2 + ((down - 29) / 15) ** 2,
                (across / 27) ** 2 + ((down - 62) / 13) ** 2,
                np.full_like(across, 2.0),
            ],
            axis=-1,
        )
        * 1.5
    )
    return np.asarray(nearness / nearness.sum(-1, keepdims=True), np.float32)


_ZONE_MAP = zone_weights(X[WINDOW], Y[WINDOW])


def morph(parents: Sequence[Parent], shares: NDArray, skin: Floats) -> tuple[Image, Points]:
    """The picture and its landmarks. The first parent is the host; `shares` is zones x parents."""
    shapes = np.stack([parent.landmarks for parent in parents])
    shape = np.einsum("np,pnc->nc", zone_weights(*shapes.mean(0).T) @ shares, shapes)
    host_map, *donor_maps = _warps(shape, shapes)
    head = _sampled(parents[0], host_map, skin)
    faces = [head[WINDOW]] + [
        _sampled(parent, places[WINDOW], skin)
        for parent, places in zip(parents[1:], donor_maps, strict=True)
    ]
    picture = cv2.cvtColor(head, cv2.COLOR_RGBA2RGB)
    picture[WINDOW] = _blended(faces, shares.astype(np.float32))
    return np.asarray(picture), shape


def _warps(shape: Points, shapes: NDArray) -> list[NDArray]:
    """For each parent, where each pixel of `shape` lies in it: a thin-plate spline."""
    anchors = np.vstack([shape / LOOSE.width, _FRAME * 1.2 - 0.1])
    count, affine = len(anchors), _affine(anchors)
    bending = _kernel(anchors, anchors) + STIFFNESS * np.eye(count)
    moves = np.zeros((count + 3, 2 * len(shapes)))
    moves[: len(shape)] = np.hstack([*(shapes - shape)])
    system = np.block([[bending, affine], [affine.T, np.zeros((3, 3))]])
    bends, slopes = np.split(np.linalg.solve(system, moves).astype(np.float32), [count])
    blocks = np.split(_NODES, 16)  # that stay in the processor's cache
    coarse = np.vstack([_kernel(nodes, anchors.astype(np.float32)) @ bends for nodes in blocks])
    coarse += _affine(_NODES) @ slopes
    side = LOOSE.width // GRID
    return [
        cv2.resize(np.ascontiguousarray(each), (LOOSE.width, LOOSE.height)) + _PLACES
        for each in np.split(coarse.reshape(side, side, -1), len(shapes), axis=2)
    ]


def _affine(places: NDArray) -> NDArray:
    return np.column_stack([places, np.ones_like(places[:, 0])])


def _kernel(places: NDArray, anchors: NDArray) -> NDArray:
    """r² log r², for each place's distance from each anchor."""
    ours = np.column_stack([_affine(places), (places**2).sum(1)])
    squares = ours @ np.vstack([-2 * anchors.T, (anchors**2).sum(1), np.ones_like(anchors[:, 0])])
    np.maximum(squares, 1e-12, out=squares)
    return np.asarray(np.multiply(squares, np.log(squares), out=squares))


def toning_power(start: Floats, goal: Floats) -> Floats:
    """The power that takes one skin's brightness to another's. It leaves white as it is."""
    before, after = (np.log(skin.mean(-1).clip(1, 250) / 255) for skin in (start, goal))
    return np.asarray(after / before)


def _sampled(parent: Parent, places: NDArray, skin: Floats) -> NDArray[np.uint8]:
    """The parent warped, and toned to `skin`. The tint fades towards white."""
    power = toning_power(parent.skin, skin)
    levels = np.linspace(0, 1, 256)[:, None] ** power
    tint = skin / 255 / np.power(parent.skin.clip(1) / 255, power)
    tinted = levels * np.power(tint, 1 - ramp(levels, min(float(skin.max()) / 255, 0.9), 1))
    table = np.column_stack([255 * tinted.clip(0, 1), range(256)]).round().astype(np.uint8)
    warped = cv2.remap(parent.picture, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.LUT(warped, table[:, None]), np.uint8)


def _blended(faces: Sequence[NDArray[np.uint8]], shares: Floats) -> Image:
    stack = np.stack(faces).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    colours, clear = stack[:, :3], stack[:, 3] / 255
    weights = np.moveaxis(_ZONE_MAP @ shares[:, 1:], 2, 0) * clear[1:] * (clear[0] * INNER)
    mixed = colours[0] * (1 - weights.sum(0))
    host = colours[0]
    for donor, weight, shows in zip(colours[1:], weights, clear[1:], strict=True):
        # The donor takes the host's broad shading and colour, so that no seam shows.
        shared = shows * clear[0] * INNER
        gain = (_shading(host * shared) + 0.5) / (_shading(donor * shared) + 0.5)
        full = cv2.resize(gain, INNER.shape[::-1])
        mixed += donor * np.moveaxis(full, 2, 0) * weight
    return np.asarray(np.moveaxis(mixed.clip(0, 255) + 0.5, 0, 2), np.uint8)


def _shading(planes: Floats) -> Floats:
    size = [side // SHADE_STEP for side in INNER.shape[::-1]]
    cells = cv2.merge([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
    return np.asarray(cv2.GaussianBlur(cells, (0, 0), 1.5), np.float32)
