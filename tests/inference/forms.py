"""One clean photo, saved in each of the ways that people really have photos."""

import cv2
import numpy as np
import PIL.Image
from PIL import ImageCms

from tests.faces.photos import orientation, saved

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].transpose(1, 0, 2),
    8: lambda x: np.rot90(x, -1),
}


def mode(image, name):
    return PIL.Image.fromarray(image).convert(name)


def with_swapped_profile(image):
    """Red and blue change places in the pixels, and change back by the profile."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    return saved(image[..., ::-1], icc_profile=swapped)


def from_a_phone(image):
    """48 megapixels, taken with the phone upright, so stored on its side."""
    side = cv2.copyMakeBorder(np.rot90(image), 0, 0, 85, 85, cv2.BORDER_REPLICATE)
    return saved(cv2.resize(side, (8064, 6048)), "JPEG", quality=92, exif=orientation(6))


def in_a_scene(image, side=200):
    ground = np.random.default_rng(0).integers(60, 200, (30, 40, 3), np.uint8)
    scene = cv2.resize(ground, (4000, 3000))
    small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    scene[400 : 400 + side, 3100 : 3100 + side] = small
    return saved(scene, "JPEG", quality=95)


# The same pixels, however they are stored.
LOSSLESS = {
    **{f"exif {n}.png": lambda x, n=n: saved(STORED[n](x), exif=orientation(n)) for n in STORED},
    **{f"turned {n}.png": lambda x, n=n: saved(np.rot90(x, n)) for n in (1, 2, 3)},
    "rgba.png": lambda x: saved(mode(x, "RGBA")),
    "cmyk.tiff": lambda x: saved(mode(x, "CMYK"), "TIFF"),
    "16-bit.png": lambda x: cv2.imencode(".png", x[..., ::-1] * np.uint16(257))[1].tobytes(),
    "profile.png": with_swapped_profile,
    "plain.tif": lambda x: saved(x, "TIFF"),
    "plain.bmp": lambda x: saved(x, "BMP"),
    "UPPER.PNG": saved,
    "really a png.jpg": saved,
    "no ending": saved,
    "Zoë 李 (1) 🙂.png": saved,
}
GREY = {
    "grey.png": lambda x: saved(mode(x, "L")),
    "grey and alpha.png": lambda x: saved(mode(x, "LA")),
    "grey 16-bit.tiff": lambda x: saved(np.asarray(mode(x, "L")) * np.uint16(257), "TIFF"),
}
LOSSY = {
    "plain.jpeg": lambda x: saved(x, "JPEG", quality=90),
    "exif 6.JPG": lambda x: saved(STORED[6](x), "JPEG", quality=90, exif=orientation(6)),
    "cmyk.jpg": lambda x: saved(mode(x, "CMYK"), "JPEG", quality=90),
    "palette.png": lambda x: saved(PIL.Image.fromarray(x).quantize()),
    "plain.webp": lambda x: saved(x, "WEBP", quality=90),
    "plain.heic": lambda x: saved(x, "HEIF", quality=90),
    "plain.avif": lambda x: saved(x, "AVIF", quality=90, speed=10),
}
RESAMPLED = {"48 megapixels.jpg": from_a_phone, "small in a scene.jpg": in_a_scene}
