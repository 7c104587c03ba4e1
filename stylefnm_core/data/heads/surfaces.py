"""Surfaces made of stacked horizontal rings, and how they are drawn.

A ring stays in its row of the picture when the head turns, so finding what each pixel sees is
one running maximum and one interpolation per surface: no rays and no triangles.

Lengths are pixels of the passport template (about 2 mm). x points image-right, y down from the
eyes, and z out of the face from the middle of the skull. Colours are planes, 3 x rows x columns.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[Any]  # float32, which numpy's type stubs lose track of in arithmetic

TOP, BOTTOM, HALF_WIDTH = -68, 76, 76  # of the canvas
COLUMNS = np.arange(-HALF_WIDTH, HALF_WIDTH + 1, dtype=np.float32)
ROWS = np.arange(TOP, BOTTOM, dtype=np.float32)[:, None]


def floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float32)


def rows(top: float, bottom: float) -> slice:
    """The canvas rows from height `top` down to `bottom`."""
    return slice(max(0, int(top - TOP)), int(bottom - TOP) + 1)


def ramp(values: Floats, width: float = 1.0) -> Floats:
    """0 where `values` are negative and 1 where positive, with an edge `width` wide."""
    return (values * (1 / width) + 0.5).clip(0.0, 1.0)


def bump(values: Floats, centre: float | Floats, width: float | Floats) -> Floats:
    # The cap keeps products of bumps clear of denormal numbers, which are slow.
    return np.exp(-np.minimum(np.square((values - centre) / width), 20))


def curve(at: Floats, knots: ArrayLike, values: ArrayLike) -> Floats:
    """The broken line through the knots, with its corners rounded. `at` is evenly spaced."""
    line = floats(np.interp(at, floats(knots), floats(values)))
    return floats(cv2.GaussianBlur(line, (7, 7), 0, borderType=cv2.BORDER_REPLICATE))


def paint(planes: Floats, colour: Floats, cover: Floats) -> None:
    """Lay one colour, or planes of colour, over `planes`."""
    planes += ((colour[:, None, None] if colour.ndim == 1 else colour) - planes) * cover


@dataclass(frozen=True)
class Lamp:
    direction: Floats  # a unit vector towards the lamp, in the camera's frame
    ambient: float
    strength: float


@dataclass(frozen=True)
class Sight:
    """What the canvas's pixels see of a surface, within the box that holds it."""

    box: tuple[slice, slice]
    ring: Floats
    angle: Floats
    cover: Floats

    def of(self, plane: Floats) -> Floats:
        """A value for each point of the surface, as a value for each pixel."""
        return floats(
            cv2.remap(plane, self.angle, self.ring, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        )


class Surface:
    """One ring for each row in `span`. A ring runs from the back, by image-left, to the back."""

    def __init__(self, span: slice, x: Floats, z: Floats) -> None:
        self.span, self.x, self.z = span, x, z
        x_round, z_round = _slope(x, 1, 0), _slope(z, 1, 0)
        upward = z_round * _slope(x, 0, 1) - x_round * _slope(z, 0, 1)
        self.normals = np.stack([-z_round, upward, x_round])
        self.normals /= np.sqrt(np.square(self.normals).sum(0) + 1e-9)

    def lit(self, yaw: float, lamp: Lamp) -> tuple[Floats, Floats]:
        """The soft diffuse light at each point, and the highlight."""
        halfway = lamp.direction + floats([0, 0, 1])
        towards = np.stack([lamp.direction, halfway / np.linalg.norm(halfway)]) @ turn(yaw)
        facing, mirroring = (towards @ self.normals.reshape(3, -1)).reshape(2, *self.x.shape)
        diffuse = lamp.ambient + lamp.strength * (0.8 * facing + 0.2).clip(0, 1)
        return diffuse, lamp.strength * np.exp(16 * (mirroring - 1))

    def seen(self, yaw: float, shift: float, *, inside: bool = False) -> Sight:
        """The near wall, or the `inside` of the far one, turned by 0 to 90° and moved right."""
        across = self.x * float(np.cos(yaw)) + self.z * float(np.sin(yaw)) + shift
        count, angles = across.shape
        if inside:  # from the left edge round the back, which is where the rings are cut
            across = np.roll(across[:, ::-1], -(angles // 2), axis=1)
        first = across[:, : angles // 2 + 1].argmin(1)
        left = across[np.arange(count), first]
        # Going right from the left edge, whatever fails to pass all that came before is hidden.
        before = np.arange(angles) < first[:, None]
        reach = np.maximum.accumulate(np.where(before, left[:, None], across), axis=1)
        right = reach[:, -1]

        box = slice(*np.searchsorted(COLUMNS, [left.min() - 1, right.max() + 1]))
        columns = COLUMNS[box]
        ring = np.arange(count, dtype=np.float32)[:, None]
        wanted = columns.clip(left[:, None] + 0.05, right[:, None] - 0.05)
        apart = ring * np.float64(1000)  # so that one interpolation serves all rings
        index = np.arange(across.size, dtype=np.float64)
        angle = floats(np.interp(wanted + apart, (reach + apart).ravel(), index)) - ring * angles
        if inside:
            angle = (angles - 1 - angles // 2 - angle) % angles

        # Three outlines to a row keep nearly level edges smooth.
        fine = cv2.resize(np.stack([left, right], 1), (2, 3 * count))
        within = np.minimum(columns - fine[:, :1], fine[:, 1:] - columns)
        cover = ramp(within).reshape(count, 3, -1).sum(1) * (right - left > 0.5)[:, None] / 3
        return Sight((self.span, box), ring + np.zeros_like(angle), angle, cover)


def turn(yaw: float) -> Floats:
    """The rotation from the head's frame to the camera's."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]], np.float32)


def _slope(grid: Floats, along_ring: int, down: int) -> Floats:
    return floats(cv2.Sobel(grid, -1, along_ring, down, None, 1, 0.5, 0, cv2.BORDER_REPLICATE))
