"""What is painted on a head: eyes, brows, nostrils, beard and mouth."""

import numpy as np

from stylefnm_core.data.heads.anatomy import EYE_X, FACE, MOUTH_Y, Build
from stylefnm_core.data.heads.people import Person, rgb, share
from stylefnm_core.data.heads.surfaces import ROWS, Floats, Surface, bump, paint, ramp, rows

_DARK = rgb(26, 18, 18)


def complexion(person: Person, build: Build, head: Surface) -> Floats:
    """The head's colours, with all but the mouth, which changes from shot to shot."""
    planes = np.empty((3, *head.x.shape), np.float32)
    planes[:] = person.skin_colour[:, None, None]
    _cheeks_and_nose(person, build, *_band(planes, head, 4, 30))
    _eyes(person, *_band(planes, head, -8, 7))
    _brows(person, *_band(planes, head, -20, -4))
    if person.beard > -1:
        _beard(person, build, *_band(planes, head, 6, build.chin + 1))
    return planes


def with_mouth(planes: Floats, person: Person, build: Build, head: Surface, smile: float) -> Floats:
    planes = planes.copy()
    band, x, y = _band(planes, head, MOUTH_Y - 8, MOUTH_Y + 11)
    half_width, corner = mouth_corner(build, smile)
    along = np.minimum(x / half_width, 1.2)
    arch = 1 - along**2
    upper = corner + (1 + 2 * smile) * arch  # where the upper lip ends
    lower = upper + 4.2 * smile * arch
    fullness = (3.7 + 1.3 * person.lips) * (1 - 0.25 * smile)
    top = upper - fullness * (0.85 * arch - 0.2 * bump(x, 0, 2))
    bottom = lower + 1.25 * fullness * np.sqrt(arch.clip(0)) * (0.5 + 0.5 * arch)
    within = ramp(half_width - x, 2)

    colour = person.skin_colour * rgb(228, 178, 180)
    colour += (rgb(178, 52, 70) - colour) * 0.7 * share(person.lip_colour) ** 2
    band *= 1 - 0.1 * bump(y, bottom + 1.5, 1.8) * arch.clip(0)
    paint(band, colour, ramp(np.minimum(y - top, bottom - y), 1.3) * within)
    paint(band, colour * 0.35, 0.8 * bump(y, (upper + lower) / 2, 0.7 + 2 * smile) * within)
    if smile:
        teeth = ramp(np.minimum(y - upper, lower - y) - 0.3) * ramp(0.8 - along, 0.25)
        paint(band, rgb(244, 240, 232), teeth)
    return planes


def mouth_corner(build: Build, smile: float) -> tuple[float, float]:
    return build.mouth_half_width + 2.2 * smile, MOUTH_Y - 0.7 - 2.4 * smile


def _band(
    planes: Floats, head: Surface, top: float, bottom: float
) -> tuple[Floats, Floats, Floats]:
    """A level strip of the face: its colours, distance from the midline, and height."""
    span = rows(top, bottom)
    rings = slice(span.start - head.span.start, span.stop - head.span.start)
    return planes[:, rings, FACE], np.abs(head.x[rings, FACE]), ROWS[span]


def _cheeks_and_nose(person: Person, build: Build, band: Floats, x: Floats, y: Floats) -> None:
    flush = (0.45 + 0.2 * person.feminine) * bump(x, 22, 9) * bump(y, 17, 7)
    paint(band, person.skin_colour * rgb(255, 205, 205), flush)
    width, base = build.nose_half_width, build.nose_tip + 4.2
    nostrils = bump(x, 0.52 * width, 0.26 * width) * bump(y, base, 1.1)
    creases = bump(np.hypot((x - 0.6 * width) / (0.42 * width), (y - base + 2.4) / 3.4), 1, 0.3)
    band *= 1 - 0.5 * nostrils - 0.16 * creases * ramp(x - 0.7 * width, 2)


def _eyes(person: Person, band: Floats, x: Floats, y: Floats) -> None:
    outward = x - EYE_X
    along = outward / (7.3 + 0.8 * person.eye_size)
    arch = 1 - along**2
    middle = 0.4 - (0.06 + 0.13 * person.eye_slant) * outward
    opening = 3.4 + 0.8 * person.eye_size
    upper, lower = middle - opening * arch, middle + 0.72 * opening * arch
    band *= 1 - 0.13 * bump(outward, 0, 9) * bump(y, -1, 4.5)
    band *= 1 - 0.14 * bump(y, upper - 2.4, 0.8) * ramp(arch, 0.5)

    eye = np.empty_like(band)
    eye[:] = rgb(242, 238, 234)[:, None, None]
    radius, iris = np.hypot(outward, y + 0.2), 3.4 + 0.3 * person.eye_size
    paint(eye, person.iris_colour, ramp(iris - radius))
    paint(eye, _DARK, ramp(1.4 - radius) + 0.3 * bump(radius, iris - 0.3, 0.5))
    paint(eye, rgb(255, 255, 255), 0.6 * bump(np.hypot(outward, y + 1), 0, 0.7))
    paint(band, eye, ramp(np.minimum(y - upper, lower - y)))
    lashes = bump(y, upper - 0.2, 0.85 + 0.2 * person.feminine) * ramp(
        1.05 - abs(along - 0.05), 0.2
    )
    paint(band, _DARK, 0.9 * lashes)


def _brows(person: Person, band: Floats, x: Floats, y: Floats) -> None:
    along = (x - EYE_X - 1) / 10.5
    middle = -11.4 - 1.8 * person.brow_height + 2 * (along - 0.05) ** 2
    middle -= (1.3 * person.brow_slant - 0.3) * along
    half_height = (1.6 + 0.85 * person.brow_weight) * (1 - 0.35 * along.clip(-0.3, 1))
    cover = ramp(half_height - np.abs(y - middle), 1.4) * ramp(1 - np.abs(along), 0.25)
    paint(band, _facial_hair(person), 0.92 * cover)


def _beard(person: Person, build: Build, band: Floats, x: Floats, y: Floats) -> None:
    cheek_line = 38 - 27 * ramp(x - 27, 22) ** 1.6
    jaw = ramp(y - cheek_line, 6) * ramp(np.hypot(x / 14, (y - MOUTH_Y - 2) / 7.5) - 1, 0.4)
    lip = (build.nose_tip + 6 + MOUTH_Y - 2) / 2
    moustache = ramp(2.8 - np.abs(y - lip - 0.018 * x**2), 2) * ramp(17 - x, 3)
    density = 0.95 * share(person.beard) ** 0.5
    paint(band, _facial_hair(person) * 1.1, density * np.maximum(jaw, moustache))


def _facial_hair(person: Person) -> Floats:
    """Darker than the hair, and on dark skin darker still, so that it always shows."""
    return person.hair_colour * (0.62 - 0.2 * person.darkness)
