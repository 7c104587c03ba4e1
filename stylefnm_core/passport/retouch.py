"""Readying a studio frontal to be a parent: a white backdrop, even light, and where hair lies.

Pictures are on the loose template.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.faces.templates import LOOSE, Image, Points

Floats = NDArray[np.float32]

Y, X = np.mgrid[: LOOSE.height, : LOOSE.width].astype(np.float32)
MIDLINE, EYE_ROW = (LOOSE.width - 1) / 2, LOOSE.points[0][1]
ACROSS = np.abs(X - MIDLINE)
CHEEKS = (np.abs(ACROSS - 30) < 10) & (np.abs(Y - 151) < 10)  # where skin tone is measured
FOREHEAD = (ACROSS < 8) & (np.abs(EYE_ROW - 22 - Y) < 8)
EYES = (ACROSS < 42) & (np.abs(Y - EYE_ROW) < 9)

BACKDROP_NOISE, OPAQUE = 6, 45  # distances from the backdrop's colour: all of it, and none of it
HAIR = 0.6  # hair reflects less than this share of what the cheeks do
LIGHT_BLUR = 14  # pixels; shading is smoother than this, and features are not


def blur(values: NDArray, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma), np.float32)


def ramp(values: NDArray, start: float, stop: float) -> Floats:
    """From 0 at `start` to 1 at `stop`, smoothly."""
    share = np.clip((values.astype(np.float32) - start) / (stop - start), 0, 1)
    return share * share * (3 - 2 * share)


def oval(row: float, half_width: float, half_height: float) -> Floats:
    """Each pixel's distance from a point on the midline: 1 on a slightly square oval."""
    return np.asarray(
        ((ACROSS / half_width) ** 3 + np.abs((Y - row) / half_height) ** 3) ** (1 / 3)
    )


FACE = oval(152, 46, 58)  # brows to chin, and inside anybody's outline


def skin_colour(picture: Image) -> Floats:
    return np.asarray(np.median(picture[CHEEKS], axis=0), np.float32)


def whitened(picture: Image, landmarks: Points) -> Image:
    """A plain backdrop swapped for white, behind the hair too. The person's pixels stay."""
    backdrop = _backdrop(picture)
    distance = np.linalg.norm(picture - backdrop, axis=2)
    cover = np.clip((distance - BACKDROP_NOISE) / (OPAQUE - BACKDROP_NOISE), 0, 1)
    # A highlight on the face or on a bald crown may have the backdrop's very colour.
    head = np.zeros(cover.shape, np.uint8)
    cv2.fillConvexPoly(head, cv2.convexHull(landmarks.astype(np.int32)), 1)
    skull = blur(head, 2) * (Y < EYE_ROW) * (ACROSS < 36)
    air = blur(cv2.morphologyEx((cover == 0).astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7))), 1)
    cover = np.maximum(cover, np.maximum(ramp(skull, 0.4, 0.8) * (1 - air), ramp(FACE, 1.1, 1)))
    result = picture + (1 - cover[..., None]) * (255 - backdrop)
    result[cover == 0] = 255
    return _levels(result)


def _backdrop(picture: Image) -> Floats:
    """A smooth surface through what lies beside and above the head, with stray hair left out."""
    x, y = X / LOOSE.width - 0.5, Y / LOOSE.height - 0.5
    terms = np.stack([x**i * y**j for i in range(5) for j in range(3) if i + j < 5], axis=2)
    around = (oval(135, 95, 125) > 1) & (Y < 215) & (X % 2 + Y % 2 == 0)
    basis, colours = terms[around], picture[around].astype(np.float32)
    misses = np.linalg.norm(colours - np.median(colours, axis=0), axis=1)
    for _ in range(5):
        near = misses <= max(3 * np.median(misses), 1)
        fit = np.linalg.lstsq(basis[near], colours[near])[0]
        misses = np.linalg.norm(colours - basis @ fit, axis=1)
    return np.asarray(np.clip(terms @ fit, 0, 255), np.float32)


def evenly_lit(picture: Image, clear: Floats) -> Image:
    """Each side of the face brought to the mean brightness of both, which keeps its tone."""
    shade = np.log((picture.mean(axis=2) + 1) / 256)
    both = clear * clear[:, ::-1] * ramp(FACE, 1.1, 0.9)
    excess = blur((shade - shade[:, ::-1]) / 2 * both, LIGHT_BLUR) / (blur(both, LIGHT_BLUR) + 0.02)
    lit = picture * np.exp(-excess[..., None])
    whiteness = ramp(picture.min(axis=2), 215, 255)[..., None]
    return _levels(lit + (picture - lit) * whiteness)


def clear_of_hair(picture: Image) -> Floats:
    """1 where the face shows, and 0 where hair or the backdrop reaches into it from outside."""
    grey, skin = blur(picture.mean(axis=2), 1), skin_colour(picture).mean()
    foreign = ((grey < HAIR * skin) & (Y < EYE_ROW + 25) | (grey > 250)) & ~EYES
    # Brows are as dark as hair and may touch it, but they are thin.
    thick = cv2.morphologyEx(foreign.astype(np.uint8), cv2.MORPH_OPEN, np.ones((13, 3)))
    _, pieces = cv2.connectedComponents(thick)
    hair = np.isin(pieces, np.unique(pieces[(FACE > 1.3) & (thick > 0)]))
    return ramp(cv2.distanceTransform((~hair).astype(np.uint8), cv2.DIST_L2, 3), 1, 9)


def has_fringe(picture: Image) -> bool:
    """Strands of one are too thin to mask, and would show as ghosts on another's brow."""
    return bool((picture[FOREHEAD].mean(1) < HAIR * skin_colour(picture).mean()).mean() > 0.1)


def _levels(picture: NDArray) -> Image:
    return np.asarray(np.clip(picture, 0, 255).round(), np.uint8)
