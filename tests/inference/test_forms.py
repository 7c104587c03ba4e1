"""Each form of one photo goes through the command, and is compared with the clean file."""

import cv2
import numpy as np
import pytest

from stylefnm_core.faces.templates import ARCFACE, align
from tests.faces.photos import saved
from tests.inference.forms import GREY, LOSSLESS, LOSSY, RESAMPLED, mode
from tests.inference.models import command, gap, pixels, results


@pytest.fixture(scope="module")
def clean(normalizer, portrait):
    return normalizer(portrait)


@pytest.fixture(scope="module")
def stranger(normalizer, london, clean):
    """How far another person's output is from the clean one."""
    return gap(normalizer(london(5)), clean).mean()


@pytest.fixture(scope="module")
def photos(tmp_path_factory, portrait, clean):
    folder = tmp_path_factory.mktemp("forms")
    for name, form in (LOSSLESS | GREY | LOSSY | RESAMPLED).items():
        (folder / name).write_bytes(form(portrait))
    (folder / "tight.png").write_bytes(saved(align(portrait, clean.landmarks, ARCFACE)))
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory, photos, bundle):
    out = tmp_path_factory.mktemp("out")
    assert command(photos, "--model", bundle, "--out", out) == 0
    return lambda name: pixels(out / results(out)[str(photos / name)]["output"])


@pytest.mark.parametrize("name", LOSSLESS)
def test_the_same_pixels_give_the_same_output(output, clean, name):
    assert gap(output(name), clean).max() <= 1


@pytest.mark.parametrize("name", GREY)
def test_greys_give_the_output_of_a_grey_rgb_file(output, normalizer, portrait, name):
    assert gap(output(name), normalizer(mode(portrait, "L").convert("RGB"))).max() == 0


@pytest.mark.parametrize("name", [*LOSSY, *RESAMPLED, "tight.png", "grey.png"])
def test_other_pixels_give_the_same_face(
    output, normalizer, photos, portrait, clean, stranger, name
):
    assert gap(output(name), clean).mean() < stranger / 2.5
    assert normalizer.compare(photos / name, portrait).raw > 0.9


@pytest.mark.parametrize("view", ["neutral_left_profile", "neutral_right_profile"])
def test_a_full_profile_is_nearest_to_its_own_frontal(normalizer, london, view):
    people = [3, 4, 5, 6]
    frontals = np.stack([it.raw for it in normalizer.features(map(london, people))])
    profiles = np.stack([it.raw for it in normalizer.features(london(n, view) for n in people)])
    assert (profiles @ frontals.T).argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_a_small_face_in_a_phone_photo_keeps_its_detail(normalizer, portrait, clean):
    scene = np.full((3024, 4032, 3), 215, np.uint8)
    scene[1000:1256, 2000:2256] = cv2.resize(portrait, (256, 256), interpolation=cv2.INTER_AREA)
    face = normalizer(saved(scene, "JPEG", quality=98))
    assert face.landmarks == pytest.approx(clean.landmarks / 2 + (2000, 1000), abs=5)
    assert gap(face.crop.on(ARCFACE), align(scene, face.landmarks, ARCFACE)).mean() < 1.5
