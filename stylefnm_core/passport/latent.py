"""`passport latent`, the paper's method: sample a generator, then edit its faces in W."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from stylefnm_core import storage
from stylefnm_core.data.manifest import OK, Manifest, row_crop
from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.generators import open_generator
from stylefnm_core.passport import editing
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.drawing import Painter, device
from stylefnm_core.passport.editing import Editor, fit_editor, keeping_skin
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.passport.probes import GENDERS, Probes, Row, embedded
from stylefnm_core.passport.report import means
from stylefnm_core.passport.scoring import column, score
from stylefnm_core.passport.workshop import STRIPS, Workshop, read_chunk
from stylefnm_core.sheets import sheet

CHUNK = 500
SAMPLES, EDITS, DIRECTIONS = "samples", "edits", "directions.safetensors"
PILOT = 8  # pictures for each number in a latent, to learn what it does to the pixels
FEWEST_FACES = 100
COMPARED = 256  # kept faces that are drawn again without their edit


class Latents:
    def __init__(self, address: str, options: PassportOptions, probes: Probes) -> None:
        genders = GENDERS if probes.recognizer else ()
        self.rules = Rules.of(options.limits("latent"), options.balance, genders)
        generator = open_generator(address)
        detector = None if generator.aligned else Detector.load()
        self.painter = Painter(generator.decoder, detector, options.seed, options.truncation)
        self.address, self.options, self.probes = address, options, probes
        self.people, self.chunks = generator.people, math.ceil(options.samples / CHUNK)
        settings = ("seed", "samples", "strength", "truncation")
        self.identity = {"weights": generator.sha256, **{n: getattr(options, n) for n in settings}}

    def candidates(self, workshop: Workshop, count: int) -> pa.Table:
        folder = workshop.folder
        samples = workshop.scored(SAMPLES, self._sample, self.chunks)
        faces = samples.filter(samples["found"])
        if len(faces) < FEWEST_FACES:
            raise UserError(
                f"Only {len(faces)} of {len(samples):,} pictures from {self.address} show a face, "
                "too few to find directions from. Give a generator of faces."
            )
        if not storage.is_file(storage.join(folder, DIRECTIONS)):
            # As a job, because only a worker may have a GPU.
            list(workshop.mapper(functools.partial(self._find_directions, folder), [faces]))
        return workshop.scored(EDITS, functools.partial(self._edit, folder), self.chunks)

    def _sample(self, chunk: int) -> pa.Table:
        count = min(CHUNK, self.options.samples - chunk * CHUNK)
        return self._scored(self.painter.latents(chunk, count), chunk)

    def _edit(self, folder: str, chunk: int) -> pa.Table:
        stored = safetensors.numpy.load(storage.read(storage.join(folder, DIRECTIONS)))
        editor = Editor(drift=stored.pop("drift").item(), **stored)
        return self._scored(editor(_latents(folder, SAMPLES, chunk)), chunk)

    def _scored(self, latents: editing.Latents, chunk: int) -> pa.Table:
        rows = self.painter.rows(latents, range(chunk * CHUNK, chunk * CHUNK + len(latents)))
        if self.probes.recognizer:
            self.probes.recognizer.to(device())
        stored = pa.FixedSizeListArray.from_arrays(latents.ravel(), latents.shape[1])
        return score(rows, self.probes).append_column("w", stored)

    def _find_directions(self, folder: str, faces: pa.Table) -> None:
        numbers = _numbers(faces)

        def tone(latents: editing.Latents) -> float:
            rows = self.painter.rows(latents, numbers[:CHUNK].tolist())
            tones = column(score(rows, Probes()), "skin_tone")
            return float(np.nanmean(tones)) if np.isfinite(tones).any() else math.inf

        def fetch(indices: NDArray) -> editing.Latents:
            return _fetch(folder, SAMPLES, numbers[indices])

        pilot = numbers[: max(CHUNK, PILOT * self.painter.decoder.inputs)]
        size = PASSPORT.resized(editing.THUMBNAIL)
        thumbnails = np.array([row_crop(row, size) for row in self._drawn(folder, SAMPLES, pilot)])
        editor = fit_editor(faces, fetch, thumbnails, self.options.strength)
        editor = keeping_skin(editor, _fetch(folder, SAMPLES, numbers[:CHUNK]), tone)
        arrays = {name: np.array(value, order="C") for name, value in vars(editor).items()}
        storage.write(storage.join(folder, DIRECTIONS), safetensors.numpy.save(arrays))

    def rows(self, folder: str, records: Sequence[Row]) -> list[Row]:
        return self._drawn(folder, EDITS, _numbers(pa.Table.from_pylist(records)))

    def _drawn(self, folder: str, stage: str, numbers: NDArray) -> list[Row]:
        return self.painter.rows(_fetch(folder, stage, numbers), numbers.tolist())

    def explain(self, workshop: Workshop, made: Manifest, kept: pa.Table) -> tuple[Row, bytes]:
        samples = workshop.scored(SAMPLES, self._sample, self.chunks)
        numbers = _numbers(kept)
        draw = functools.partial(self._drawn, made.folder, SAMPLES)
        [originals] = workshop.mapper(draw, [numbers[:COMPARED]])
        edits = made.rows(["crop", "landmarks"])
        pairs = [pair for pair in zip(originals, edits, strict=False) if pair[0]["status"] == OK]
        figures: Row = {
            "means": {"samples": means(samples), "kept, unedited": means(samples.take(numbers))}
        }
        if workshop.judge and len(pairs) > 1:
            figures["edits"] = _likeness(workshop.judge, pairs)
        lines = [[row_crop(pair[side], PASSPORT) for pair in pairs[:STRIPS]] for side in (0, 1)]
        return figures, sheet(lines, row_labels=["sample", "edit"])


def _likeness(judge: Expert, pairs: Sequence[tuple[Row, Row]]) -> dict[str, float]:
    originals, edits = (embedded(judge, rows) for rows in zip(*pairs, strict=True))
    cosines, same = edits @ originals.T, np.eye(len(pairs), dtype=bool)
    bar = np.quantile(cosines[~same], 0.99)
    return {
        "compared": len(pairs),
        "percent nearest to their own sample": 100
        * float(same[cosines.argmax(1)].diagonal().mean()),
        "percent matched to it at 1% false matches": 100 * float((cosines[same] > bar).mean()),
        "cosine with their own sample": float(cosines[same].mean()),
        "cosine with the others": float(cosines[~same].mean()),
    }


def _numbers(scores: pa.Table) -> NDArray[np.int64]:
    return np.asarray(column(scores, "chunk") * CHUNK + column(scores, "row"))


def _latents(folder: str, stage: str, chunk: int) -> editing.Latents:
    stored = read_chunk(folder, stage, ["w"], chunk)["w"].combine_chunks()
    return np.asarray(stored.flatten().to_numpy().reshape(len(stored), -1))


def _fetch(folder: str, stage: str, numbers: NDArray) -> editing.Latents:
    """The ws of these faces, reading each chunk once."""
    chunks, rows = np.divmod(numbers, CHUNK)
    parts = [_latents(folder, stage, int(c))[rows[chunks == c]] for c in np.unique(chunks)]
    return np.concatenate(parts)[np.argsort(np.argsort(chunks, stable=True))]
