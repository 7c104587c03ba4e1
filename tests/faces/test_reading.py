import pickle
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageCms

from stylefnm_core.faces.reading import MAX_BYTES, BadPhoto, read_photo
from stylefnm_core.faces.templates import moved
from tests.faces.photos import orientation, saved

CLEAN = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (96, 64))
PICTURE = PIL.Image.fromarray(CLEAN)
GREY = np.asarray(PICTURE.convert("L"))
KINDS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "AVIF"]
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: CLEAN,
    2: CLEAN[:, ::-1],
    3: CLEAN[::-1, ::-1],
    4: CLEAN[::-1],
    5: CLEAN.transpose(1, 0, 2),
    6: np.rot90(CLEAN),
    7: CLEAN[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(CLEAN, -1),
}


def difference(data, expected=CLEAN):
    image = read_photo(data).image
    assert image.dtype == np.uint8
    assert image.shape == CLEAN.shape
    return np.abs(image.astype(int) - expected).mean()


def reason(data):
    with pytest.raises(BadPhoto) as caught:
        read_photo(data)
    return caught.value.reason


@pytest.mark.parametrize("kind", KINDS)
def test_formats(kind):
    assert difference(saved(CLEAN, kind, quality=95) if kind != "TIFF" else saved(CLEAN, kind)) < 3


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "BMP"])
@pytest.mark.parametrize("value", STORED)
def test_orientations(kind, value):
    assert difference(saved(STORED[value], kind, exif=orientation(value))) < 6


def test_damaged_exif_does_not_spoil_the_photo():
    assert difference(saved(CLEAN, "PNG", exif=b"Exif\0\0not a directory")) == 0


@pytest.mark.parametrize(
    ("mode", "kind"), [("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")]
)
def test_colour_modes(mode, kind):
    picture = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    assert difference(saved(picture, kind)) < 5


@pytest.mark.parametrize(
    ("picture", "kind"),
    [
        (GREY, "PNG"),
        (PICTURE.convert("LA"), "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greys(picture, kind):
    assert difference(saved(picture, kind), GREY[..., None]) == 0


@pytest.mark.parametrize("ending", [".png", ".tiff"])
def test_sixteen_bit_colour(ending):
    deep = CLEAN[..., ::-1].astype(np.uint16) * 257
    assert difference(cv2.imencode(ending, deep)[1].tobytes()) == 0


def test_transparent_parts_are_white():
    alpha = np.broadcast_to(np.uint8(np.arange(96) < 40)[:, None], (64, 96, 1))
    assert difference(saved(np.dstack([CLEAN, alpha * 255])), np.where(alpha, CLEAN, 255)) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "HEIF"])
def test_an_embedded_profile_is_applied(kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    assert difference(saved(CLEAN[..., ::-1], kind, icc_profile=swapped, quality=95)) < 3


def test_a_damaged_profile_is_ignored():
    assert difference(saved(CLEAN, icc_profile=b"not a profile")) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_truncated(kind):
    data = saved(CLEAN, kind)
    assert {reason(data[: len(data) * 3 // 4]), reason(data[:40])} == {"truncated"}


def test_other_reasons():
    assert reason(b"") == "empty"
    assert reason(b"<html>Not found</html>") == "not_an_image"
    assert reason(saved(CLEAN, "EPS")) == "not_an_image"
    assert reason(saved(CLEAN) + bytes(MAX_BYTES)) == "too_large"
    assert pickle.loads(pickle.dumps(BadPhoto("empty"))).reason == "empty"


@pytest.mark.parametrize(
    ("height", "expected"), [(10_000, "truncated"), (10_001, "too_large"), (60_000, "too_large")]
)
def test_megapixels_are_judged_from_the_header(height, expected):
    data = saved(GREY)
    header = b"IHDR" + struct.pack(">II", 20_000, height) + data[24:29]
    claimed = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:100]
    assert reason(claimed) == expected


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]), st.integers(30, 200), st.integers(0, 255))
def test_a_damaged_byte_gives_a_picture_or_a_reason(kind, place, value):
    data = bytearray(saved(CLEAN, kind))
    data[place] = value
    try:
        assert read_photo(bytes(data)).image.shape[2] == 3
    except BadPhoto as bad:
        assert bad.reason in ("truncated", "too_large", "not_an_image")


@pytest.mark.parametrize(("width", "reduction"), [(1600, 4), (1602, 2), (1601, 1)])
def test_a_reduced_photo_keeps_its_coordinates(width, reduction):
    upright = np.zeros((800, width), np.uint8)
    upright[200:232, 1000:1032] = 255
    data = saved(np.rot90(upright), "JPEG", quality=100, exif=orientation(6))
    photo = read_photo(data, enough=300)
    moments = cv2.moments(photo.image[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert photo.reduction == reduction
    assert centre == pytest.approx(moved((1015.5, 215.5), photo.to_image), abs=0.05)
