import cv2
import numpy as np
import pytest

from stylefnm_core.faces import measures
from stylefnm_core.faces.reading import read_photo
from stylefnm_core.faces.templates import PASSPORT, align, moved


def plain(colour, size=128):
    return np.full((size, size, 3), colour, np.uint8)


def textured(seed=0):
    noise = np.random.default_rng(seed).integers(80, 240, (128, 128, 1), np.uint8)
    return np.repeat(noise, 3, axis=2)


def typology_angle(colour):
    """From the definitions of sRGB and CIE L*a*b*."""
    linear = ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    y, z = np.cbrt([linear @ (0.2126, 0.7152, 0.0722), linear @ (0.0193, 0.1192, 0.9505) / 1.089])
    return np.degrees(np.arctan((116 * y - 66) / (200 * (y - z))))


@pytest.mark.parametrize(
    ("colour", "band"),
    [((240, 200, 180), "light"), ((190, 140, 105), "medium"), ((104, 68, 50), "dark")],
)
@pytest.mark.parametrize("size", [32, 128, 256])
def test_skin_tone_is_the_typology_angle(colour, band, size):
    angle = measures.skin_tone(plain(colour, size))
    assert angle == pytest.approx(typology_angle(colour), abs=0.5)
    assert measures.skin_band(angle) == band
    assert measures.has_colour(plain(colour, size))
    assert not measures.has_colour(plain(colour[0], size))


def test_a_shadow_on_one_side_is_uneven_and_asymmetric():
    even = plain((200, 160, 140))
    shaded = even.copy()
    shaded[:, :64] //= 2
    assert (measures.light_evenness(even), measures.asymmetry(even)) == (1, 0)
    assert measures.light_evenness(shaded) == pytest.approx(0.53, abs=0.03)
    assert measures.asymmetry(shaded) == pytest.approx(100 * 2 / 3, abs=1)


def test_blur_lowers_sharpness_and_darkness_does_not():
    picture = textured()
    assert measures.sharpness(cv2.GaussianBlur(picture, (0, 0), 1.5)) < (
        measures.sharpness(picture) / 3
    )
    for measure in (measures.sharpness, measures.asymmetry):
        assert measure(picture // 2) == pytest.approx(measure(picture), rel=0.05)


def test_the_background_is_both_top_corners():
    picture = textured()
    picture[:16, :16], picture[:16, -16:] = 250, 150
    assert measures.background(picture) == (200, 50)


def test_yaw_ignores_roll_and_size_and_flips_with_the_face():
    turned = np.array(PASSPORT.points)
    turned[2, 0] += 8
    rolled = moved(turned, cv2.getRotationMatrix2D((5, 9), 70, 3))
    mirrored = (turned * (-1, 1))[[1, 0, 2, 4, 3]]
    front, right, same, left = measures.yaw([PASSPORT.points, turned, rolled, mirrored])
    assert front == pytest.approx(0, abs=0.01) and right > 10
    assert (same, left) == pytest.approx((right, -right))


@pytest.mark.parametrize(
    ("view", "label"),
    [("front", 0), ("left_3quarter", -45), ("right_3quarter", 45), ("right_profile", 90)],
)
def test_yaw_matches_labelled_views(shared, detector, view, label):
    files = sorted((shared / f"faces/london/neutral_{view}").glob("*.jpg"))[:10]
    faces = [detector.main_face(read_photo(file.read_bytes()).image) for file in files]
    assert np.median(measures.yaw([face.landmarks for face in faces])) == pytest.approx(
        label, abs=8
    )


def test_a_studio_portrait_measures_as_one(portrait, true_landmarks):
    passport = align(portrait, true_landmarks, PASSPORT)
    brightness, deviation = measures.background(passport)
    assert brightness > 200 and deviation < 5
    assert measures.light_evenness(passport) > 0.9
    assert measures.skin_band(measures.skin_tone(passport)) == "light"
