"""What can be measured on a face without a network: pose, skin tone, light and sharpness.

Pictures are RGB crops on the passport template, at any resolution. Measures of the face are
ratios, so that a darker skin does not pass for a blurred or a more symmetric one.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stylefnm_core.faces.regions import REGIONS
from stylefnm_core.faces.templates import PASSPORT, Image

# left, top, right, bottom, as fractions of the template
CHEEKS = ((10 / 32, 18 / 32, 13 / 32, 21 / 32), (19 / 32, 18 / 32, 22 / 32, 21 / 32))
CORNERS = ((0, 0, 1 / 8, 1 / 8), (7 / 8, 0, 1, 1 / 8))

# Each band lies above its typology angle. They join the six classes of dermatology in pairs.
SKIN_BANDS = {"light": 41.0, "medium": 10.0, "dark": -np.inf}

# Fitted to YuNet's landmarks on the 0°, 45° and 90° views of London's training people.
PROFILE_WIDTH, NOSE_GAIN = 0.24, 1.12


def yaw(landmarks: ArrayLike) -> NDArray[np.float64]:
    """Degrees, positive facing image-right, from ... x 5 x 2 landmarks at any size or roll.

    As a head turns, its nose leaves the midline by the sine, and its eyes and mouth narrow by the
    cosine, down to the width at which a detector draws them on a profile.
    """
    points = np.asarray(landmarks, np.float64) @ (1, 1j)
    eyes, mouth = points[..., :2].mean(-1), points[..., 3:].mean(-1)
    across = ((points - eyes[..., None]) * 1j / (mouth - eyes)[..., None]).real
    width = (across[..., 1] - across[..., 0] + across[..., 4] - across[..., 3]) / 2
    angle = np.arctan2(NOSE_GAIN * across[..., 2], np.maximum(width - PROFILE_WIDTH, 0))
    return np.asarray(np.degrees(angle))


def skin_tone(passport: Image) -> float:
    """The cheeks' individual typology angle, atan((L* - 50) / b*) in degrees. Higher is lighter."""
    lightness, _, yellowness = np.median(np.vstack(_lab(passport, CHEEKS)), axis=0)
    return float(np.degrees(np.arctan2(lightness - 50, max(yellowness, 0))))


def skin_band(angle: float) -> str:
    return next(band for band, least in SKIN_BANDS.items() if angle > least)


def has_colour(passport: Image) -> bool:
    """False for a black-and-white photo, whose typology angle means nothing."""
    return bool(np.hypot(*np.median(np.vstack(_lab(passport, CHEEKS)), axis=0)[1:]) > 4)


def light_evenness(passport: Image) -> float:
    """The darker cheek's lightness as a share of the brighter one's: 1 in even light."""
    darker, brighter = sorted(np.median(cheek[:, 0]) for cheek in _lab(passport, CHEEKS))
    return float((darker + 1) / (brighter + 1))


def asymmetry(passport: Image) -> float:
    """The face's mean difference from its mirror image, in percent of its mean brightness."""
    face = _grey_face(passport)
    return float(100 * np.abs(face - face[:, ::-1]).mean() / (face.mean() + 1))


def sharpness(passport: Image) -> float:
    """The deviation of the face's Laplacian at 128 px, in percent of the face's own deviation."""
    face = _grey_face(passport)
    return float(100 * cv2.Laplacian(face, cv2.CV_32F).std() / (face.std() + 1))


def background(passport: Image) -> tuple[float, float]:
    """The top corners' mean grey level, and its deviation: (255, 0) is uniform white."""
    grey = cv2.cvtColor(passport, cv2.COLOR_RGB2GRAY)
    levels = np.concatenate([_part(grey, corner).ravel() for corner in CORNERS])
    return float(levels.mean()), float(levels.std())


def _part(picture: NDArray, fractions: tuple[float, ...]) -> NDArray:
    left, top, right, bottom = (round(edge * len(picture)) for edge in fractions)
    return picture[top:bottom, left:right]


def _lab(passport: Image, patches: tuple[tuple[float, ...], ...]) -> list[NDArray]:
    """Each patch's pixels as rows of CIE L*, a* and b*."""
    parts = (_part(passport, patch).astype(np.float32) / 255 for patch in patches)
    return [cv2.cvtColor(part, cv2.COLOR_RGB2Lab).reshape(-1, 3) for part in parts]


def _grey_face(passport: Image) -> NDArray[np.float32]:
    grey = cv2.cvtColor(passport, cv2.COLOR_RGB2GRAY).astype(np.float32)
    method = cv2.INTER_AREA if len(grey) > PASSPORT.height else cv2.INTER_CUBIC
    resized = cv2.resize(grey, (PASSPORT.width, PASSPORT.height), interpolation=method)
    return _part(resized, REGIONS["face"])
