"""From latents to manifest rows, on a GPU if this process has one."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from stylefnm_core.data.manifest import OK, encode_crop
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.templates import LOOSE, PASSPORT, Image, moved, similarity
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.models.pixels import to_pixels
from stylefnm_core.passport.editing import Latents
from stylefnm_core.passport.probes import Row

BATCH_PIXELS = {"cpu": 16 * 64**2, "cuda": 8 * 1024**2}
MEAN_OF = 10_000  # latents, for truncation
NOISE_STARTS = 2**22


@functools.cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@functools.lru_cache(1)
def _noise_pool(size: int) -> torch.Tensor:
    """Each face's noise is a stretch of this. A GPU's own random numbers are not a CPU's, and a
    face may be scored on one and stored by the other."""
    pool = np.random.default_rng(0).standard_normal(NOISE_STARTS + size, "f4")
    return torch.tensor(pool, device=device())


@dataclass(frozen=True)
class Painter:
    decoder: Decoder
    detector: Detector | None  # None where the faces are drawn on the passport template
    seed: int
    truncation: float

    @torch.no_grad()
    def latents(self, chunk: int, count: int) -> Latents:
        def mapped(count: int, *key: int) -> torch.Tensor:
            noise = np.random.default_rng(key).standard_normal((count, self.decoder.inputs), "f4")
            return self.decoder.to(device()).map(torch.tensor(noise, device=device()))

        latents = mapped(count, 1, self.seed, chunk)
        if self.truncation < 1:
            latents = mapped(MEAN_OF, 0).mean(0).lerp(latents, self.truncation)
        return latents.cpu().numpy()

    @torch.no_grad()
    def rows(self, latents: Latents, numbers: Sequence[int]) -> list[Row]:
        """A face's number decides its noise, so that an edit keeps its hair and freckles."""
        decoder = self.decoder.to(device())
        rows: list[Row] = []
        batch = max(1, BATCH_PIXELS[device().type] // decoder.resolution**2)
        for start in range(0, len(latents), batch):
            w, these = latents[start : start + batch], numbers[start : start + batch]
            ws = [torch.tensor(w, device=device())] * decoder.styled_layers
            images = decoder.synthesize(ws, torch.stack([*map(self._noise, these)]))
            if decoder.resolution > LOOSE.width:
                images = F.interpolate(images, LOOSE.width, mode="area")
            rows += map(self._row, to_pixels(images), these)
        return rows

    def _noise(self, number: int) -> torch.Tensor:
        size = sum(self.decoder.noise_sizes)
        start = int(np.random.default_rng([2, self.seed, number]).integers(NOISE_STARTS))
        return _noise_pool(size)[start : start + size]

    def _row(self, image: Image, number: int) -> Row:
        row = {"source": f"latent/{self.seed}/{number:07d}", "split": "train", "attributes": {}}
        face = self.detector and self.detector.main_face(image)
        landmarks = face.landmarks if face else PASSPORT.resized(len(image)).points
        transform = similarity(landmarks, LOOSE.points)
        # The edge is repeated: black would be learned as part of a passport photo's background.
        size = LOOSE.width, LOOSE.height
        crop = cv2.warpAffine(image, transform, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        return row | {
            "status": OK if face or not self.detector else "no_face",
            "crop": encode_crop(np.asarray(crop)),
            "landmarks": moved(landmarks, transform).ravel().tolist(),
        }
