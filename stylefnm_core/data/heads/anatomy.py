"""The shapes of a person's head, hair and shoulders."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from stylefnm_core.data.heads.people import Person, share
from stylefnm_core.data.heads.surfaces import (
    BOTTOM,
    ROWS,
    Floats,
    Surface,
    bump,
    curve,
    floats,
    ramp,
    rows,
)

FACE_DEPTH = 40  # from the middle of the skull to the brow
EYE_X, MOUTH_Y = 15.9, 36.6  # where the passport template has them

_EVEN = np.linspace(-1, 1, 141, dtype=np.float32)
_HEAD_ANGLES = np.pi * (0.55 * _EVEN + 0.45 * _EVEN**3)  # closest together on the face
FACE = slice(25, -25)  # the angles in front of the ears
_HAIR_ANGLES = np.linspace(-np.pi, np.pi, 121, dtype=np.float32)
_BODY_ANGLES = np.pi * _EVEN[::4]


@dataclass(frozen=True)
class Build:
    """The measures that several parts must agree on."""

    half_width: float
    top: float
    back: float
    chin: float
    nose_tip: float
    nose_half_width: float
    mouth_half_width: float
    ear_depth: float

    @classmethod
    def of(cls, person: Person) -> "Build":
        return cls(
            half_width=35.8 + 3.2 * person.head_width,
            top=-45 - 3 * person.crown,
            back=-40 - 4 * person.head_width,
            chin=57 + 4 * person.chin - person.feminine,
            nose_tip=18.1 + 2.4 * person.nose_length,
            nose_half_width=8.2 + 2 * person.nose_size,
            mouth_half_width=12.6 + 2 * person.mouth_width,
            ear_depth=-2 - 3.5 * person.head_width,
        )


def head(person: Person, build: Build) -> Surface:
    span = rows(build.top - 1, build.chin + 1)
    y = ROWS[span]
    dome = _dome(y, build.top)
    taper = (1 - ((y - 2) / (build.chin - 2)).clip(0, 1) ** (2.4 + 0.6 * person.jaw)) ** 0.52
    jaw_corner = 38 + 6 * person.jaw
    front = FACE_DEPTH * dome**0.8 - 14 * (1 - np.sqrt(1 - ramp(y - build.chin + 4, 8) ** 2))
    front -= (2 - 2 * person.chin) * ramp(y - 46, 20)
    back = dome * curve(y, (0, 22, jaw_corner, build.chin), (build.back, build.back + 8, -2, 20))
    x, z = _rings(_HEAD_ANGLES, build.half_width * dome * taper, front, back)
    z[:, FACE] += _relief(person, build, np.abs(x[:, FACE]), y)
    return Surface(span, x, z)


def _relief(person: Person, build: Build, x: Floats, y: Floats) -> Floats:
    """How far the nose, lips and chin stand out from the skull, and the eyes sink in."""
    tip, reach = build.nose_tip, 12 + 3 * person.nose_size
    ridge = curve(y, (-6, 1, tip - 1, tip + 2, tip + 6.5), (0, 0, reach, reach, 0))
    ridge_width = floats(np.interp(y, (0, tip), (4, 0.76 * build.nose_half_width)))
    wings = 3 * bump(y, tip + 2, 3.4) * bump(x, 0.7 * build.nose_half_width, 2.8)
    pout = 2.4 + person.lips
    lips = pout * (bump(y, MOUTH_Y - 2.6, 2.8) + bump(y, MOUTH_Y + 3, 2.6))
    muzzle = 2 * bump(y, 31, 7) + 2.5 * bump(y, build.chin - 7, 5)
    sockets = 3.6 * bump(y, 0, 6.5) * bump(x**2, EYE_X**2, 280)
    cheeks = 1.8 * bump(y, 16, 9) * bump(x**2, 21**2, 400)
    nose = ridge * bump(x, 0, ridge_width) + wings
    return nose + (lips + muzzle) * bump(x, 0, 12) + cheeks - sockets


def hair(person: Person, build: Build) -> tuple[Surface, Floats, Floats]:
    """A shell round the skull, its strands' shading, and how much of each point is hair."""
    long = float(np.clip(2.2 * (person.hair_length + 0.6), 0, 1))
    ends = 38 + 42 * person.hair_length if long else 12.0
    thickness = 5 + 3 * person.hair_volume + 2 * share(person.curl) + 1.5 * long
    top = build.top - thickness
    span = rows(top - 1, min(max(ends, 30) + 5, BOTTOM - 1))
    y = ROWS[span]

    # The lower edge of the hair, from the forehead by temple, sideburn and ear to the nape.
    brow = -30 + 7 * person.hairline + 9 * max(0, person.hairline)
    parting = long * min(1, 1.2 - 1.2 * person.hairline)
    sideburn = 13 + 20 * (person.hair_length + 0.75)
    cropped = (brow, brow, min(brow - 1, -20), -8, sideburn, sideburn, -3, -2, 20, 29)
    hanging = (brow - 5 * parting, brow + 4 * parting, -11, 12, *[ends] * 5, max(ends, 29))
    degrees = np.degrees(np.abs(_HAIR_ANGLES))
    knots = (0, 22, 46, 66, 78, 85, 91, 108, 124, 180)
    edge = curve(degrees[None], knots, floats(cropped) * (1 - long) + floats(hanging) * long)
    strands, curls = (texture[span] for texture in _hair_textures())
    grain = strands + (curls - strands) * share(person.curl)
    depth = (edge - y) / np.hypot(1, np.gradient(edge[0]) / 2.1) + 0.7 * grain

    drawn_in = 1 - (0.24 - 0.2 * long) * ramp(y - 20, 36) ** 1.5
    dome = _dome(y, top)
    rim = thickness * (0.15 + 0.85 * np.sqrt(ramp(depth - 9, 22)))
    rim *= 1 - 0.6 * (1 - long) * ramp(y + 12, 36)
    rim += share(person.curl) * 0.7 * curls
    x, z = _rings(
        _HAIR_ANGLES,
        (build.half_width * drawn_in + rim) * dome,
        (FACE_DEPTH + rim) * dome**0.8,
        (build.back * drawn_in - rim) * dome,
    )
    shade = (1 + 0.11 * grain) * (0.86 + 0.14 * ramp(depth - 3, 8))
    return Surface(span, x, z), shade, ramp(depth, 1.6)


def body(person: Person) -> Surface:
    """The neck and shoulders."""
    span = rows(14, BOTTOM - 1)
    y = ROWS[span]
    neck = 20.5 + 2 * person.head_width - 2 * person.feminine
    half_width = curve(y, (48, 54, 59, 66, BOTTOM), (neck, neck + 4, 42, 64, 74))
    front = curve(y, (58, BOTTOM), (neck - 4, 26))
    back = curve(y, (14, 38, 54, BOTTOM), (-29, -23, -27, -38))
    return Surface(span, *_rings(_BODY_ANGLES, half_width, front, back))


def _dome(y: Floats, top: float) -> Floats:
    """The size of the skull's rings, from 0 at the `top` to 1 at the brow and below."""
    return np.sqrt(1 - ((y + 6) / (top + 6)).clip(0, 1) ** 2.3)


def _rings(
    angles: Floats, half_width: Floats, front: Floats, back: Floats
) -> tuple[Floats, Floats]:
    forward = np.cos(angles)
    forward *= 1.14 - 0.14 * forward**2  # a face is flatter than an ellipse
    return half_width * np.sin(angles), (front + back) / 2 + (front - back) / 2 * forward


@cache
def _hair_textures() -> tuple[Floats, ...]:
    """Straight strands and curls, alike on both sides of the head, with unit variance."""
    noise = np.random.default_rng(0).standard_normal((len(ROWS), len(_HAIR_ANGLES)), np.float32)
    noise = noise + noise[:, ::-1]
    blurred = (cv2.GaussianBlur(noise, (0, 0), x, None, y) for x, y in ((0.5, 9), (0.9, 1.6)))
    return tuple(floats(texture / texture.std()) for texture in blurred)
