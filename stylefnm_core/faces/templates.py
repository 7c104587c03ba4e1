"""Alignment templates, and the similarity transforms between them.

Coordinates are OpenCV's: (x, y), with the centre of the top-left pixel at (0, 0).
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Image = NDArray[np.uint8]  # height x width x RGB
Points = NDArray[np.float64]  # n x 2
Transform = NDArray[np.float64]  # 2 x 3


@dataclass(frozen=True)
class Template:
    """A crop, defined by where the eyes, nose tip and mouth corners go (image-left first)."""

    width: int
    height: int
    points: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, width: int, height: int, points: ArrayLike) -> "Template":
        return cls(width, height, tuple((x, y) for x, y in np.asarray(points).round(4).tolist()))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Template":
        return cls.of(fields["width"], fields["height"], fields["points"])

    def resized(self, width: int) -> "Template":
        """The same field of view at another resolution."""
        zoom = width / self.width
        return self.of(width, round(self.height * zoom), (np.array(self.points) + 0.5) * zoom - 0.5)


ARCFACE = Template(
    112,
    112,
    (
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ),
)


def _centred(size: int, zoom: float, eye_row: float) -> Template:
    """ArcFace's face made exactly symmetric, so that mirroring a crop keeps it aligned."""
    face = np.array([(-17.62, 0), (17.62, 0), (0, 20.14), (-14.59, 40.69), (14.59, 40.69)])
    return Template.of(size, size, face * zoom + ((size - 1) / 2, eye_row))


PASSPORT = _centred(128, zoom=0.9, eye_row=60)  # the whole head, ears and hair included
LOOSE = _centred(256, zoom=1.5, eye_row=122)  # what manifests store; every other crop fits inside

# Below this, bilinear sampling alone would skip pixels. It keeps clear of PASSPORT's 0.6 from
# LOOSE, where rounding would decide which faces are smoothed.
ALIASING_ZOOM = 0.59


def similarity(source: ArrayLike, target: ArrayLike) -> Transform:
    """The least-squares rotation, zoom and shift that take `source` points to `target` points."""
    start, end = (np.asarray(points, np.float64) @ (1, 1j) for points in (source, target))
    spread = start - start.mean()
    turn = np.vdot(spread, end) / np.vdot(spread, spread)
    shift = end.mean() - turn * start.mean()
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def moved(points: ArrayLike, transform: Transform) -> Points:
    return np.asarray(points, np.float64) @ transform[:, :2].T + transform[:, 2]


def warp(image: Image, transform: Transform, template: Template) -> Image:
    """Resample `image` into the template's frame. What the photo does not cover is black."""
    zoom = float(np.hypot(*transform[:, 0]))
    if zoom < ALIASING_ZOOM:
        height, width = image.shape[:2]
        size = np.maximum(1, np.round(np.array([width, height]) * zoom)).astype(int)
        image = np.asarray(cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA))
        step = (width, height) / size
        transform = np.column_stack([transform[:, :2] * step, moved((step - 1) / 2, transform)])
    return np.asarray(cv2.warpAffine(image, transform, (template.width, template.height)))


def align(image: Image, landmarks: ArrayLike, template: Template) -> Image:
    """The template's crop of the face whose five `landmarks` are given."""
    return warp(image, similarity(landmarks, template.points), template)


def placed(landmarks: ArrayLike, template: Template) -> Points:
    """Where the landmarks fall in that crop. Only a frontal face's are near the template's."""
    return moved(landmarks, similarity(landmarks, template.points))
