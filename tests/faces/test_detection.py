import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import read_photo
from stylefnm_core.faces.templates import ARCFACE, align


def error(found, truth):
    """Mean distance between landmarks, as a share of the distance between the eyes."""
    return np.linalg.norm(found - truth, axis=1).mean() / np.linalg.norm(truth[0] - truth[1])


def scene(portrait, height, width, *places):
    image = np.full((height, width, 3), 110, np.uint8)
    for x, y, side in places:
        tile = cv2.resize(portrait, (side, side), interpolation=cv2.INTER_AREA)
        image[y : y + side, x : x + side] = tile
    return image


@pytest.mark.parametrize("turns", range(4))
def test_any_way_up(detector, portrait, true_landmarks, turns):
    image, truth = portrait[:, 30:430], true_landmarks - (30, 0)
    for _ in range(turns):
        truth = np.column_stack([len(image) - 1 - truth[:, 1], truth[:, 0]])
        image = np.rot90(image, -1)
    face = detector.main_face(image)
    assert face.turns == turns
    assert error(face.landmarks, truth) < 0.15


def test_a_tight_crop_costs_one_pass(detector, portrait, true_landmarks, monkeypatch):
    passes, search = [], Detector._search
    monkeypatch.setattr(Detector, "_search", lambda *args: passes.append(1) or search(*args))
    face = detector.main_face(align(portrait, true_landmarks, ARCFACE))
    assert error(face.landmarks, np.array(ARCFACE.points)) < 0.15
    assert len(passes) == 1


def test_a_small_face_in_a_large_scene(detector, portrait, true_landmarks):
    face = detector.main_face(scene(portrait, 2000, 3000, (2500, 300, 128)))
    assert error(face.landmarks, true_landmarks / 4 + (2500, 300)) < 0.15


@pytest.mark.parametrize(("view", "side"), [("left", -1), ("right", 1)])
def test_full_profiles(detector, shared, view, side):
    for path in sorted((shared / f"faces/london/neutral_{view}_profile").glob("*.jpg"))[1:5]:
        face = detector.main_face(read_photo(path.read_bytes()).image)
        assert face.turns == 0
        assert side * (face.landmarks[2, 0] - face.centre[0]) > 0


def test_the_main_face_is_large_and_central_and_the_others_follow(detector, portrait):
    places = [(400, 50, 400), (800, 50, 400), (50, 200, 100)]
    faces = detector.faces(scene(portrait, 500, 1200, *places))
    centres = [(x + side / 2, y + side / 2) for x, y, side in places]
    assert np.array([face.centre for face in faces]) == pytest.approx(np.array(centres), abs=25)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 900, 3), (300, 200, 3)])
def test_no_face(detector, shape):
    assert detector.faces(np.random.default_rng(0).integers(0, 256, shape, np.uint8)) == []


def test_a_pickled_detector_needs_no_assets_and_serves_threads(detector, portrait, monkeypatch):
    images = [portrait, portrait[100:400], portrait[:, 150:380]] * 3
    expected = [detector.main_face(image).landmarks for image in images]
    monkeypatch.delenv("STYLEFNM_ASSETS")
    with ThreadPoolExecutor(3) as threads:
        faces = threads.map(pickle.loads(pickle.dumps(detector)).main_face, images)
    assert np.array_equal([face.landmarks for face in faces], expected)
