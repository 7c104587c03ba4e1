"""The one photo reader: a file's bytes in, upright 8-bit sRGB pixels out."""

import functools
import io
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ExifTags, ImageCms, ImageOps

from stylefnm_core.errors import UserError
from stylefnm_core.faces.templates import Image, Points, Transform

MAX_BYTES = 50 * 2**20
MAX_PIXELS = 200_000_000

# Pillow knows more, but some of them, such as EPS, run a program to be read.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")

REASONS = {
    "missing": "The file does not exist or may not be read. Check its path and permissions.",
    "empty": "The file is empty. Copy it again.",
    "truncated": "The picture is cut short or damaged. Copy it again.",
    "not_an_image": "The file is not a picture in a known format. Save it as JPEG or PNG.",
    "too_large": "The file is over 50 MB or 200 megapixels. Reduce it.",
    "off_photo": "The box or landmarks lie outside the photo. Give pixels of the upright photo.",
    "no_face": "No face was found. Crop the photo closer, or supply a box or landmarks.",
}


class BadPhoto(UserError):
    """One photo cannot be used; the others can go on."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason  # a key of REASONS

    @property
    def status(self) -> str:
        """As a result has one, so that both can be told apart in a list."""
        return self.reason

    def __str__(self) -> str:
        return REASONS[self.reason]


@dataclass(frozen=True)
class Photo:
    image: Image
    reduction: int = 1  # how many times smaller `image` is than the upright photo

    @property
    def extent(self) -> Points:
        """Width and height of the full-size upright photo."""
        return np.array(self.image.shape[1::-1], float) * self.reduction

    @property
    def to_image(self) -> Transform:
        """From coordinates in the full-size upright photo to those in `image`."""
        zoom = 1 / self.reduction
        return np.array([[zoom, 0, (zoom - 1) / 2], [0, zoom, (zoom - 1) / 2]])


def read_photo(data: bytes, *, enough: int | None = None) -> Photo:
    """Decode a photo, whatever its name says it is, or raise BadPhoto.

    A JPEG is decoded at a half, a quarter or an eighth of its size, which is much faster, if its
    longer side then still has `enough` pixels.
    """
    if not data:
        raise BadPhoto("empty")
    if len(data) > MAX_BYTES:
        raise BadPhoto("too_large")
    _set_up_pillow()
    try:
        picture = PIL.Image.open(io.BytesIO(data), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        reduction = _reduce(picture, enough) if enough else 1
        picture.load()
        return Photo(upright_srgb(picture), reduction)
    except PIL.Image.DecompressionBombError as error:
        raise BadPhoto("too_large") from error
    except Exception as error:  # each decoder has its own exceptions for bad data
        raise BadPhoto("truncated" if _starts_as_picture(data) else "not_an_image") from error


def photo_in_memory(picture: PIL.Image.Image | NDArray[Any]) -> Photo:
    """The same for a caller's PIL image, or an array of height x width (x channels)."""
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture)
    if picture.width * picture.height > MAX_PIXELS:
        raise BadPhoto("too_large")
    if not picture.width * picture.height:
        raise BadPhoto("empty")
    try:
        picture.load()
    except OSError as error:
        raise BadPhoto("truncated") from error
    return Photo(upright_srgb(picture))


def _from_array(pixels: NDArray[Any]) -> PIL.Image.Image:
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > 4:
        raise UserError(
            f"An array of shape {pixels.shape} is not a photo. Give height x width, with any "
            "channels (grey, RGB or RGBA) last."
        )
    if pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind == "f" else 65535 if pixels.dtype == np.uint16 else 255
        if not np.all((pixels >= 0) & (pixels <= white)):
            raise UserError(
                f"An array of {pixels.dtype} must lie between 0 and {white}. Give uint8 pixels."
            )
        pixels = np.round(pixels * np.float32(255 / white)).astype(np.uint8)
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def upright_srgb(picture: PIL.Image.Image) -> Image:
    """The pixels as a viewer would show them on a white page."""
    picture = _upright(picture)
    profile = picture.info.get("icc_profile")
    if picture.mode.startswith(("I", "F")):  # grey, in 16 bits or from 0 to 1
        levels = np.asarray(picture, np.float32) * (255 if picture.mode == "F" else 1 / 257)
        picture = PIL.Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))

    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    if picture.mode not in ("RGB", "L", "CMYK"):
        picture = picture.convert("L" if picture.mode == "LA" else "RGB")
    if profile and (conversion := _to_srgb(profile, picture.mode)):
        picture = conversion.apply(picture)
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if alpha:
        picture = PIL.Image.composite(picture, PIL.Image.new("RGB", picture.size, "white"), alpha)
    return np.asarray(picture)


@functools.cache
def _set_up_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    PIL.Image.init()
    # Pillow's own limit is below that of phone cameras, and read_photo applies ours.
    PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)


def _starts_as_picture(data: bytes) -> bool:
    recognizers = (PIL.Image.OPEN[name][1] for name in FORMATS)
    return any(recognizes(data[:16]) for recognizes in recognizers if recognizes)


def _reduce(picture: PIL.Image.Image, enough: int) -> int:
    """Only factors of both sides are used, so that coordinates stay exact when it is turned."""
    width, height = picture.size
    for factor in (8, 4, 2):
        if width % factor == height % factor == 0 and max(width, height) >= enough * factor:
            picture.draft(None, (width // factor, height // factor))
            break
    return width // picture.width


def _upright(picture: PIL.Image.Image) -> PIL.Image.Image:
    try:
        is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return picture if is_upright else ImageOps.exif_transpose(picture)  # which always copies
    except Exception:  # damaged EXIF does not spoil the pixels, and the detector tries all turns
        return picture


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or made for another mode, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
