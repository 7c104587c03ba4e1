"""Finding faces with YuNet, at any size and any way up.

YuNet is fast on a small picture, so the search starts with one, and turns or enlarges the photo
only while it is in doubt. It also fires on faces that are upside down, with wrong landmarks, but
less surely than on the same face upright: SURE lies between the two.
"""

import threading
from dataclasses import dataclass, field, replace
from itertools import pairwise

import cv2
import numpy as np

from stylefnm_core import assets
from stylefnm_core.faces.templates import Image, Points, moved

FOUND, LIKELY, SURE = 0.5, 0.8, 0.91  # YuNet's scores
TURNED = 0.87  # the least score for turning a photo: most are upright
SIZES = (128, 448, 1536)  # longer side of the photo in successive searches
MARGIN = 32  # black border, without which a face that fills the picture is missed
SMALL = 72  # a face under this size in a search has rough landmarks, and gets a closer look
CLOSE = 96  # its size in that look

_per_thread = threading.local()  # a network holds its input's size, so threads cannot share one
_quietly = threading.Lock()  # OpenCV has one log level for all threads


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the coordinates of the image as it was given."""

    landmarks: Points  # eyes, nose tip, mouth corners; image-left first when the face is upright
    box: Points  # least and greatest (x, y)
    score: float
    turns: int = 0  # counter-clockwise quarter turns that set it upright

    @property
    def centre(self) -> Points:
        return self.box.mean(axis=0)

    @property
    def size(self) -> float:
        return float(np.ptp(self.box, axis=0).max())

    def holds(self, point: Points) -> bool:
        return bool(np.all((self.box[0] <= point) & (point <= self.box[1])))


@dataclass(frozen=True)
class Detector:
    """It carries its weights, so it can be pickled to a machine that has none."""

    weights: bytes = field(repr=False)

    @classmethod
    def load(cls, bundle: str | None = None, *, download: bool = True) -> "Detector":
        return cls(assets.locate("yunet", bundle, download=download).read_bytes())

    def main_face(self, image: Image) -> Face | None:
        """The most prominent likely face in the smallest search that finds one, else the surest."""
        doubtful: list[Face] = []
        for size in _sizes(image):
            small = _scaled(image, size)
            for turns in (0, 1, 3, 2):
                face = self._foremost(self._search(small, image, turns), image, size)
                if face and face.score >= SURE:
                    return face
                if face and face.score >= (TURNED if turns else FOUND):
                    doubtful.append(face)
            if any(face.score >= LIKELY for face in doubtful):
                break
        return max(doubtful, key=lambda face: face.score, default=None)

    def faces(self, image: Image) -> list[Face]:
        """The main face, then every other likely one that is the same way up, by prominence."""
        main = self.main_face(image)
        if main is None:
            return []
        others: list[Face] = []
        for size in _sizes(image):
            for face in self._search(_scaled(image, size), image, main.turns):
                if not any(known.holds(face.centre) for known in (main, *others)):
                    face = self._refined(face, image, size)
                    others += [face] if face.score >= LIKELY else []
        return [main, *sorted(others, key=lambda face: -_prominence(face, image))]

    def face_at(self, image: Image, rough: Face) -> Face | None:
        """The face in `rough`'s box, from a close look at that part of the image."""
        # Rounded about pixels' edges, so that a turned photo gives the very same part.
        edges = rough.centre + 0.5 + np.array([[-0.8], [0.8]]) * rough.size
        start, stop = np.maximum(0, edges).round().astype(int)
        part = image[start[1] : stop[1], start[0] : stop[0]]
        if not part.size:
            return None
        small = _scaled(part, round(max(part.shape[:2]) * CLOSE / rough.size))
        found = [
            replace(face, landmarks=face.landmarks + start, box=face.box + start)
            for face in self._search(small, part, rough.turns, margin=MARGIN // 2)
        ]
        inside = [face for face in found if rough.holds(face.centre)]
        return max(inside, key=lambda face: face.score * face.size, default=None)

    def _foremost(self, found: list[Face], image: Image, size: int) -> Face | None:
        doubtful = []
        for rough in sorted(found, key=lambda face: -_prominence(face, image)):
            face = self._refined(rough, image, size)
            if face.score >= LIKELY:
                return face
            doubtful.append(face)
        return max(doubtful, key=lambda face: face.score, default=None)

    def _refined(self, face: Face, image: Image, size: int) -> Face:
        if face.size * size / max(image.shape[:2]) >= SMALL:
            return face
        return self.face_at(image, face) or replace(face, score=0.0)

    def _search(self, small: Image, image: Image, turns: int, margin: int = MARGIN) -> list[Face]:
        """One pass over `small`, a scaled copy of `image`, turned."""
        view = np.rot90(small, turns)
        height, width = view.shape[:2]
        canvas = np.zeros((height + 2 * margin, width + 2 * margin, 3), np.uint8)
        canvas[margin:-margin, margin:-margin] = view[..., ::-1]
        network = self._network()
        network.setInputSize(canvas.shape[1::-1])
        rows = network.detect(canvas)[1]

        # Canvas to image: about their centres, undo the turn and then the scaling.
        extent = np.array(image.shape[1::-1])
        unturn = np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), turns)
        linear = (extent / small.shape[1::-1])[:, None] * unturn
        centre = (np.array(canvas.shape[1::-1]) - 1) / 2
        back = np.column_stack([linear, (extent - 1) / 2 - linear @ centre])
        return [
            Face(
                landmarks=moved(row[4:14].reshape(5, 2), back),
                box=np.sort(moved([row[:2], row[:2] + row[2:4]], back), axis=0),
                score=float(row[14]),
                turns=turns,
            )
            for row in (() if rows is None else rows)
        ]

    def _network(self) -> cv2.FaceDetectorYN:
        networks = vars(_per_thread)
        key = str(hash(self.weights))
        if key not in networks:
            # OpenCV would warn, at each creation, that its engine ignores the default target.
            model, no_config = np.frombuffer(self.weights, np.uint8), np.empty(0, np.uint8)
            with _quietly:
                level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
                networks[key] = cv2.FaceDetectorYN.create("onnx", model, no_config, (32, 32), FOUND)
                cv2.utils.logging.setLogLevel(level)
        network: cv2.FaceDetectorYN = networks[key]
        return network


def _prominence(face: Face, image: Image) -> float:
    """Large, clear and central."""
    off_centre = np.linalg.norm(face.centre - np.array(image.shape[1::-1]) / 2)
    return face.size * face.score - float(off_centre) / 4


def _sizes(image: Image) -> list[int]:
    """The searches worth making: enlarging a photo much shows nothing new."""
    longer = max(image.shape[:2])
    larger = [min(size, longer) for last, size in pairwise(SIZES) if longer > 1.5 * last]
    return [SIZES[0], *larger]


def _scaled(image: Image, longer: int) -> Image:
    zoom = longer / max(image.shape[:2])
    size = [max(1, round(side * zoom)) for side in image.shape[1::-1]]
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=method))
