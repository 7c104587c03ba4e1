import pickle
from dataclasses import replace

import numpy as np
import pytest

from stylefnm_core.data.heads import Cast, Shot, render, shots, test_shots
from stylefnm_core.data.heads.surfaces import COLUMNS, Surface, floats
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.templates import PASSPORT, align, moved, similarity


def passport(shot):
    return align(*render(shot), PASSPORT).astype(int)


def test_a_plan_is_one_normal_shot_and_then_wild_ones():
    normal, *wild = plan = shots(3, wild=40, seed=1)
    assert (normal.role, normal.yaw, normal.smile, normal.glasses) == ("normal", 0, 0, False)
    assert {shot.role for shot in wild} == {"wild"}
    assert len({shot.name for shot in plan + shots(4, wild=40, seed=1)}) == 82
    assert {shot.traits for shot in wild} == {normal.traits}
    assert {shot.attributes["glasses"] for shot in wild} == {"yes", "no"}
    assert {shot.attributes["expression"] for shot in wild} == {"neutral", "smiling"}
    assert 60 < max(abs(shot.yaw) for shot in wild) <= 90
    assert max(abs(shot.yaw) for shot in shots(3, wild=40, seed=1, max_yaw=30)) <= 30
    assert sorted(shot.yaw for shot in test_shots(3, seed=1)[1:]) == [-90, -60, -30, 0, 30, 60, 90]


def test_no_two_seeds_casts_or_numbers_give_the_same_person():
    people = {Shot(p, seed, cast).traits for p in range(4) for seed in range(4) for cast in Cast}
    assert len(people) == 48


def test_a_shot_renders_the_same_after_pickling_and_after_other_shots():
    shot = shots(0, wild=1, seed=5)[1]
    image, points = render(shot)
    render(replace(shot, smile=1.0, glasses=True))
    again, points_again = render(pickle.loads(pickle.dumps(shot)))
    assert image.dtype == np.uint8
    np.testing.assert_array_equal(image, again)
    np.testing.assert_array_equal(points, points_again)


@pytest.mark.parametrize("person", range(12))
def test_a_normal_shot_is_a_whole_symmetric_head_on_white(person):
    crop = passport(Shot(person, seed=0))
    assert np.abs(crop - crop[:, ::-1]).mean() < 0.5
    assert min(crop[0].min(), crop[:100, 0].min()) >= 250
    _, points = render(Shot(person, seed=0))
    assert np.abs(moved(points, similarity(points, PASSPORT.points)) - PASSPORT.points).max() < 3


def test_the_passport_crop_lies_inside_the_picture_at_every_pose():
    for person in range(6):
        for shot in test_shots(person, seed=2):
            image, points = render(shot)
            assert align(np.full_like(image, 255), points, PASSPORT).min() == 255


@pytest.mark.parametrize("yaw", [-90, -60, -30, 30, 60, 90])
def test_the_nose_points_the_way_of_the_yaw(yaw):
    _, (left_eye, right_eye, nose, *_) = render(Shot(0, seed=0, yaw=yaw))
    assert np.sign(yaw) * (nose[0] - (left_eye[0] + right_eye[0]) / 2) > 4
    assert right_eye[0] - left_eye[0] == pytest.approx(34 * np.cos(np.radians(yaw)), abs=4)


def test_a_profile_has_the_nose_tip_on_its_outline():
    image, points = render(Shot(0, seed=0, yaw=90))
    x, y = points[2]
    assert np.flatnonzero(image[round(y)].min(1) < 230).max() == pytest.approx(x, abs=1.5)


@pytest.mark.parametrize("yaw", [-1, 1])
def test_a_left_light_brightens_the_image_left_cheek_whichever_way_the_head_faces(yaw):
    crop = passport(Shot(0, seed=0, yaw=yaw, light="left"))
    assert crop[75:85, 40:48].mean() > 1.15 * crop[75:85, 80:88].mean()


@pytest.mark.parametrize(
    ("change", "band"), [({"smile": 1.0}, slice(90, 104)), ({"glasses": True}, slice(48, 72))]
)
def test_smile_and_glasses_show_in_their_place(change, band):
    plain = Shot(0, seed=0)
    difference = np.abs(passport(plain) - passport(replace(plain, **change)))
    assert difference[band, 44:84].mean() > 8


def test_skin_tone_labels_follow_the_pixels():
    cheeks = {"light": [], "medium": [], "dark": []}
    for person in range(30):
        shot = Shot(person, seed=0)
        cheeks[shot.attributes["skin_tone"]].append(passport(shot)[70:75, 44:50].mean())
    light, medium, dark = (np.mean(values) for values in cheeks.values())
    assert light - 30 > medium > dark + 30


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("degrees", [0, 40, 90])
def test_a_cylinder_is_seen_as_geometry_says(degrees, inside):
    angles = np.tile(np.linspace(-np.pi, np.pi, 141), (4, 1))
    cylinder = Surface(slice(0, 4), floats(30 * np.sin(angles)), floats(30 * np.cos(angles)))
    yaw = np.radians(degrees)
    sight = cylinder.seen(yaw, 5, inside=inside)
    x = COLUMNS[sight.box[1]] - 5
    depth = sight.of(floats(30 * np.cos(angles + yaw)))[2]
    within = np.abs(x) < 29
    expected = (-1 if inside else 1) * np.sqrt(900 - x[within] ** 2)
    np.testing.assert_allclose(depth[within], expected, atol=0.1)
    assert sight.cover[2].sum() == pytest.approx(60, abs=0.1)


def test_a_real_detector_finds_the_landmarks_where_the_renderer_says(shared):
    """YuNet itself is 3.0 px from London's published points on portraits of this size."""
    detector, errors = Detector.load(), []
    for person in range(20):
        image, points = render(Shot(person, seed=0))
        errors.append(np.linalg.norm(detector.main_face(image).landmarks - points, axis=1))
    assert np.mean(errors) < 3.2  # a tenth of the distance between the eyes
