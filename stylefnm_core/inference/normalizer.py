"""Photos in; passport-style faces, features and match scores out."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from io import IOBase
from itertools import islice
from typing import Any, ClassVar, NamedTuple, overload

import cv2
import numpy as np
import PIL.Image
from numpy.typing import ArrayLike, NDArray

from stylefnm_core import storage
from stylefnm_core.data.layouts.listing import ALIGNED
from stylefnm_core.data.photo_files import Folder
from stylefnm_core.errors import UserError, unknown
from stylefnm_core.experts.loading import find_expert
from stylefnm_core.faces.cropping import Box, Crop, crop_faces, crop_photo, uncropped
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import BadPhoto, Photo, photo_in_memory
from stylefnm_core.faces.templates import Image, Points, Template, moved
from stylefnm_core.inference.fusion import EQUAL, fuse
from stylefnm_core.inference.marking import is_marked, marked_png
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.redraw import embed_outputs
from stylefnm_core.inference.runtimes import Runtime, cores, runtime_on
from stylefnm_core.models.encoding import Encoding, Recognizer

Source = str | os.PathLike[str] | bytes | bytearray | PIL.Image.Image | NDArray[Any]
Vector = NDArray[np.float32]

AT_ONCE = 64  # photos of a batch that are held in memory


@dataclass(frozen=True, eq=False)
class Normalized:
    """One redrawn face."""

    status: ClassVar[str] = "ok"
    image: Image = field(repr=False)
    identity: float  # the expert's cosine between the input and `image`; with several, their mean
    crop: Crop = field(repr=False)  # the face in the input
    embeddings: tuple[tuple[Vector, Vector], ...] = field(repr=False)  # each expert's, of the two

    @property
    def landmarks(self) -> Points:
        """Eyes, nose tip and mouth corners, in pixels of the input as a viewer shows it."""
        return moved(
            self.crop.landmarks, np.asarray(cv2.invertAffineTransform(self.crop.transform))
        )

    def png(self) -> bytes:
        return marked_png(self.image)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `png()`, in place of an earlier output but of no other file."""
        address = os.fspath(path)
        if not address.lower().endswith(".png"):
            raise UserError(f"{address} would hold a PNG. Give a name that ends in .png.")
        if storage.is_file(address) and not is_marked(address):
            raise UserError(f"{address} exists, and StyleFNM did not write it. Give another name.")
        storage.write(address, self.png())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.image, dtype, copy=copy)

    def _repr_png_(self) -> bytes:  # for notebooks
        return self.png()


class Views[Value](NamedTuple):
    """Something of the photo, of its normalized twin, and of both."""

    raw: Value
    normalized: Value
    fused: Value


class Normalizer:
    """A trained model, ready to use from any number of threads.

    A photo is a path, a file's bytes, a PIL image or an RGB array. One that cannot be used raises
    `BadPhoto`. A batch (any iterable of photos, or an array of four axes) gives a list, in which
    such a photo's place holds its `BadPhoto`.
    """

    def __init__(
        self, model: Model, runtime: Runtime, threads: int = 1, detector: Detector | None = None
    ) -> None:
        self.model, self.runtime = model, runtime
        self._detector = functools.cache(lambda: detector or Detector.load(model.folder))
        self._encoding = Encoding.of(
            model.config, model.experts, runtime.experts, runtime.recognizer
        )
        self._recognizer = functools.cache(lambda spec: runtime.recognizer(find_expert(spec)))
        self._own = functools.cache(
            lambda: model.recognizer and runtime.recognizer(model.recognizer)
        )
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: str = "cpu", threads: int | None = None
    ) -> "Normalizer":
        """Open a bundle. `threads` defaults to the machine's cores."""
        model, threads = Model.open(os.fspath(path)), threads or cores()
        return cls(model, runtime_on(device, model, threads), threads)

    @property
    def templates(self) -> list[Template]:
        """The crops that an exported model takes."""
        return [network.template for network in self._encoding.networks] or [self.model.template]

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, photos: Source, *, aligned: str | None = None
    ) -> Normalized: ...
    @overload
    def __call__(
        self, photos: Iterable[Source], *, aligned: str | None = None
    ) -> list[Normalized | BadPhoto]: ...
    def __call__(self, photos: Any, *, aligned: str | None = None) -> Any:
        """Redraw the main face. With `aligned`, the photo is already that template's crop."""
        return self._each(photos, aligned, self.redraw)

    def faces(self, photo: Source) -> list[Normalized]:
        """Redraw every face, the main one first."""
        return self.redraw(self.crops(photo, all_faces=True))

    @overload
    def features(  # type: ignore[overload-overlap]
        self,
        photos: Source,
        recognizer: str | None = ...,
        *,
        weight: float = ...,
        aligned: str | None = ...,
    ) -> Views[Vector]: ...
    @overload
    def features(
        self,
        photos: Iterable[Source],
        recognizer: str | None = ...,
        *,
        weight: float = ...,
        aligned: str | None = ...,
    ) -> list[Views[Vector] | BadPhoto]: ...
    def features(
        self,
        photos: Any,
        recognizer: str | None = None,
        *,
        weight: float = EQUAL,
        aligned: str | None = None,
    ) -> Any:
        """Unit-length features by `recognizer`, or else by the model's own or first one.

        `weight` is the normalized feature's share of the fused one.
        """
        if not 0 <= weight <= 1:
            raise UserError(f"weight cannot be {weight}. Give a share from 0 to 1.")
        network = self._recognizer(os.fspath(recognizer)) if recognizer else self._own()

        def views(crops: Sequence[Crop]) -> list[Views[Vector]]:
            faces = self._redraw_batch(crops)
            pairs = _embed(network, faces) if network else (face.embeddings[0] for face in faces)
            return [Views(raw, twin, fuse(raw, twin, weight)) for raw, twin in pairs]

        return self._each(photos, aligned, functools.partial(self._in_batches, views))

    def compare(
        self, first: Source, second: Source, recognizer: str | None = None, **options: Any
    ) -> Views[float]:
        """Cosines between the `features` of two photos' main faces, both being normalized."""
        if _is_batch(first) or _is_batch(second):
            raise UserError("compare takes two photos. For batches, multiply their `features`.")
        one, other = (self.features(photo, recognizer, **options) for photo in (first, second))
        return Views(*(float(a @ b) for a, b in zip(one, other, strict=True)))

    def crops(
        self,
        photo: Source,
        *,
        all_faces: bool = False,
        aligned: str | None = None,
        box: Box | None = None,
        landmarks: ArrayLike | None = None,
    ) -> list[Crop]:
        """The first half of the work: at least one face, which `box` or `landmarks` may place."""
        source = _source(photo)
        if landmarks is not None:
            crops = [crop_photo(source, None, landmarks=landmarks)]
        elif box:
            crops = [crop_photo(source, self._detector(), box=box)]
        elif aligned:
            crops = [uncropped(source, named_template(aligned))]
        elif all_faces:
            crops = crop_faces(source, self._detector())
        else:
            crops = [crop_photo(source, self._detector())]
        if not crops or not crops[0].found:
            raise BadPhoto("no_face")
        return crops

    def redraw(self, crops: Sequence[Crop]) -> list[Normalized]:
        """The second half."""
        return self._in_batches(self._redraw_batch, crops)

    def _redraw_batch(self, crops: Sequence[Crop]) -> list[Normalized]:
        experts = self.runtime.experts
        before = [_embed_crops(expert, crops) for expert in experts]
        if self._encoding.is_features:
            images = self.runtime.decode(np.hstack(before))
        else:
            images = self.runtime.decode(self._encoding([(c.image, c.landmarks) for c in crops]))
        after = [embed_outputs([expert], images) for expert in experts]
        faces = []
        for row, (image, crop) in enumerate(zip(images, crops, strict=True)):
            pairs = tuple((a[row], b[row]) for a, b in zip(before, after, strict=True))
            faces.append(Normalized(image, float(np.mean([a @ b for a, b in pairs])), crop, pairs))
        return faces

    def _map[Value](self, work: Callable[[Any], Value], items: Sequence[Any]) -> Iterable[Value]:
        return self._pool.map(work, items) if self._pool and len(items) > 1 else map(work, items)

    def _in_batches[Value](
        self, work: Callable[[Sequence[Crop]], list[Value]], crops: Sequence[Crop]
    ) -> list[Value]:
        size = self.runtime.batch
        batches = [crops[start : start + size] for start in range(0, len(crops), size)]
        return [value for values in self._map(work, batches) for value in values]

    def _each(
        self, photos: Any, aligned: str | None, work: Callable[[Sequence[Crop]], list[Any]]
    ) -> Any:
        if not _is_batch(photos):
            return work(self.crops(photos, aligned=aligned))[0]

        def find(photo: Source) -> Crop | BadPhoto:
            try:
                return self.crops(photo, aligned=aligned)[0]
            except BadPhoto as bad:
                return BadPhoto(bad.reason)  # without the traceback, which holds the pixels

        results: list[Any] = []
        remaining = iter(photos)
        while some := list(islice(remaining, AT_ONCE)):
            found = list(self._map(find, some))
            done = iter(work([crop for crop in found if isinstance(crop, Crop)]))
            results += [next(done) if isinstance(crop, Crop) else crop for crop in found]
        return results


def named_template(name: str) -> Template:
    if name.lower() not in ALIGNED:
        raise unknown("template", name, ALIGNED)
    return ALIGNED[name.lower()]


def _embed_crops(network: Recognizer, crops: Sequence[Crop]) -> Vector:
    return network.embed(np.stack([crop.on(network.template) for crop in crops]))


def _embed(network: Recognizer, faces: Sequence[Normalized]) -> Iterable[tuple[Vector, Vector]]:
    raw = _embed_crops(network, [face.crop for face in faces])
    return zip(raw, embed_outputs([network], np.stack([f.image for f in faces])), strict=True)


def _is_batch(photos: Any) -> bool:
    if hasattr(photos, "ndim"):
        return bool(photos.ndim == 4 or (photos.ndim == 1 and photos.dtype.kind in "OU"))
    return isinstance(photos, Iterable) and not isinstance(photos, str | bytes | bytearray | IOBase)


def _source(photo: Source) -> bytes | Photo:
    if isinstance(photo, str | os.PathLike):
        return Folder("").photo(storage.absolute(os.fspath(photo)))
    if isinstance(photo, bytes | bytearray):
        return bytes(photo)
    if isinstance(photo, PIL.Image.Image | np.ndarray):
        return photo_in_memory(photo)
    raise UserError(
        f"A {type(photo).__name__} is not a photo. Give a path, bytes, a PIL image or an array."
    )
