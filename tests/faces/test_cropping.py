import cv2
import numpy as np
import pytest

from stylefnm_core.faces.cropping import crop_photo
from stylefnm_core.faces.reading import BadPhoto
from stylefnm_core.faces.templates import ARCFACE, LOOSE, PASSPORT, align, moved
from tests.faces.photos import orientation, saved


def face_difference(crop, portrait, landmarks):
    ours = align(crop.image, crop.landmarks, ARCFACE).astype(int)
    return np.abs(ours - align(portrait, landmarks, ARCFACE)).mean()


@pytest.mark.parametrize("zoom", [1, 6])
def test_a_large_turned_phone_photo(detector, portrait, true_landmarks, zoom):
    """It is decoded reduced, and again in full where the face is small."""
    large = np.full((3200, 6400, 3), 128, np.uint8)
    side = 512 * zoom
    large[:side, 3000 : 3000 + side] = cv2.resize(portrait, (side, side))
    truth = (true_landmarks + 0.5) * zoom - 0.5 + (3000, 0)
    data = saved(np.rot90(large), "JPEG", quality=95, exif=orientation(6))

    supplied = crop_photo(data, None, landmarks=truth)
    assert face_difference(supplied, portrait, true_landmarks) < 3
    assert moved(truth, supplied.transform) == pytest.approx(supplied.landmarks)
    detected = crop_photo(data, detector)
    assert moved(truth, detected.transform) == pytest.approx(supplied.landmarks, abs=8)


def test_an_aligned_crop_at_any_resolution(portrait, true_landmarks):
    data = saved(align(portrait, true_landmarks, ARCFACE.resized(224)))
    assert face_difference(crop_photo(data, None, aligned=ARCFACE), portrait, true_landmarks) < 3


@pytest.mark.parametrize(("refine", "slack", "near"), [(False, 0, 16), (True, 45, 10)])
def test_a_box_chooses_and_places_the_face(detector, portrait, true_landmarks, refine, slack, near):
    least, greatest = detector.main_face(portrait).box
    box = (*(least - slack), *(greatest - least + 1.5 * slack))
    crop = crop_photo(saved(np.vstack([portrait] * 3)), detector if refine else None, box=box)
    assert moved(true_landmarks, crop.transform) == pytest.approx(np.array(LOOSE.points), abs=near)


def test_a_faceless_photo_keeps_its_centre(detector):
    image = np.zeros((100, 300, 3), np.uint8)
    image[:, 100:200] = 200
    crop = crop_photo(saved(image), detector)
    assert not crop.found
    assert np.all(align(crop.image, crop.landmarks, ARCFACE)[2:-2, 2:-2] == 200)


@pytest.mark.parametrize(
    "place", [{"box": (90, 0, 40, 40)}, {"landmarks": np.array(ARCFACE.points) * 3}]
)
def test_coordinates_outside_the_photo(place):
    with pytest.raises(BadPhoto, match="outside the photo"):
        crop_photo(saved(np.zeros((80, 80, 3), np.uint8)), None, **place)


def test_rounding_does_not_decide_whether_a_passport_crop_is_smoothed():
    stored = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    smaller, larger = (
        align(stored, np.array(LOOSE.points) * (1 + error), PASSPORT) for error in (-1e-6, 1e-6)
    )
    assert np.abs(smaller.astype(int) - larger).mean() < 0.5
