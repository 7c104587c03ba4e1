"""From a photo's bytes to the loose crop that every network's own crop derives from."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stylefnm_core.faces.detection import Detector, Face
from stylefnm_core.faces.reading import BadPhoto, Photo, read_photo
from stylefnm_core.faces.templates import (
    ARCFACE,
    LOOSE,
    Image,
    Points,
    Template,
    Transform,
    align,
    moved,
    similarity,
    warp,
)

Box = tuple[float, float, float, float]  # x, y, width, height
ENOUGH = 1500  # pixels on a photo's longer side, for finding its face

# YuNet's mean landmarks on frontal faces, from the box's centre, in units of √(width × height).
IN_BOX = np.array([(-0.195, -0.115), (0.195, -0.115), (0, 0.115), (-0.175, 0.285), (0.175, 0.285)])


@dataclass(frozen=True, eq=False)
class Crop:
    image: Image  # on the LOOSE template
    landmarks: Points  # in the crop
    transform: Transform  # from the full-size upright photo to the crop
    found: bool = True  # False for the centre of a photo with no face

    def on(self, template: Template) -> Image:
        """Any network's own crop of this face."""
        return align(self.image, self.landmarks, template)


def loose_crop(photo: Photo, landmarks: ArrayLike, *, found: bool = True) -> Crop:
    """The crop around five landmarks, given in the full-size upright photo."""
    transform = similarity(landmarks, LOOSE.points)
    image = warp(photo.image, similarity(moved(landmarks, photo.to_image), LOOSE.points), LOOSE)
    return Crop(image, moved(landmarks, transform), transform, found)


def crop_photo(
    source: bytes | Photo,
    detector: Detector | None,
    *,
    landmarks: ArrayLike | None = None,
    box: Box | None = None,
    aligned: Template | None = None,
) -> Crop:
    """The crop of a photo's face, or BadPhoto if the file cannot be read.

    The face is placed by the first that is given of: its `landmarks`; the template that the photo
    is already `aligned` to; its `box`, in which a `detector` then looks for landmarks; the
    detector's main face. Without any, the centre of the photo is taken for an ArcFace crop.
    """
    photo, crop_at = _opened(source)
    if landmarks is not None:
        _check_inside(photo, np.mean(np.asarray(landmarks), axis=0))
    elif box:
        _check_inside(photo, np.add(box[:2], np.divide(box[2:], 2)))
    if landmarks is None:
        landmarks = _filling(photo, aligned) if aligned else _locate(photo, detector, box)
    if landmarks is None:
        return loose_crop(photo, _filling(photo, ARCFACE), found=False)
    return crop_at(landmarks)


def crop_faces(source: bytes | Photo, detector: Detector) -> list[Crop]:
    """The crop of the main face, then those of the others by prominence."""
    photo, crop_at = _opened(source)
    return [crop_at(_full_size(photo, face)) for face in detector.faces(photo.image)]


def uncropped(source: bytes | Photo, template: Template) -> Crop:
    """A photo that is already on `template`, not resampled unless it is large."""
    photo, crop_at = _opened(source)
    if photo.extent.max() > 2 * LOOSE.width:
        return crop_at(_filling(photo, template))
    return Crop(photo.image, moved(_filling(photo, template), photo.to_image), photo.to_image)


def _opened(source: bytes | Photo) -> tuple[Photo, Callable[[ArrayLike], Crop]]:
    """The photo at a size to search, and a function that crops it at some landmarks."""
    if isinstance(source, Photo):
        return source, functools.partial(loose_crop, source)
    photo = read_photo(source, enough=ENOUGH)

    @functools.cache
    def reduced(times: int) -> Photo:
        return read_photo(source, enough=int(photo.extent.max()) // times)

    def crop_at(landmarks: ArrayLike) -> Crop:
        zoom = np.hypot(*similarity(landmarks, LOOSE.points)[:, 0])
        times = photo.reduction
        while times > 1 and zoom * times > 1:  # a small face needs the lost detail
            times //= 2
        return loose_crop(photo if times == photo.reduction else reduced(times), landmarks)

    return photo, crop_at


def _check_inside(photo: Photo, centre: Points) -> None:
    if np.any(centre < 0) or np.any(centre > photo.extent):
        raise BadPhoto("off_photo")


def _locate(photo: Photo, detector: Detector | None, box: Box | None) -> Points | None:
    if box is None:
        face = detector.main_face(photo.image) if detector else None
    else:
        corners = moved(np.cumsum(np.reshape(box, (2, 2)), axis=0), photo.to_image)
        typical = corners.mean(axis=0) + IN_BOX * np.sqrt(np.prod(corners[1] - corners[0]))
        face = Face(typical, corners, score=1.0)
        face = (detector and detector.face_at(photo.image, face)) or face
    return _full_size(photo, face) if face else None


def _full_size(photo: Photo, face: Face) -> Points:
    return (face.landmarks + 0.5) * photo.reduction - 0.5


def _filling(photo: Photo, template: Template) -> Points:
    """The template's landmarks when it is centred on the photo, as large as fits."""
    frame = np.array([template.width, template.height])
    centred: Points = (template.points - (frame - 1) / 2) * (photo.extent / frame).min()
    return centred + (photo.extent - 1) / 2
