"""Training crops from Parquet shards, on one core."""

import io
import itertools
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import PIL.Image

from benchmarks.timing import Case, Run, Setting
from stylefnm_core import storage
from stylefnm_core.config import override, preset
from stylefnm_core.data.batches import Feed, Loader
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.data.sources import training_sources
from stylefnm_core.faces.templates import PASSPORT, similarity

PEOPLE = 60


def _plain(feed: Feed) -> Run:
    """Pillow, as a torch `Dataset` would use it."""
    manifest = feed.sources["wild"][0].manifest
    rows = itertools.cycle(manifest.rows(["crop", "landmarks"]))

    def crop(row: dict) -> np.ndarray:
        back = similarity(PASSPORT.points, np.reshape(row["landmarks"], (5, 2))).ravel().tolist()
        picture = PIL.Image.open(io.BytesIO(row["crop"]))
        size, affine = (PASSPORT.width, PASSPORT.height), PIL.Image.Transform.AFFINE
        return np.asarray(picture.transform(size, affine, back, PIL.Image.Resampling.BILINEAR))

    return lambda: np.stack([*map(crop, itertools.islice(rows, feed.config.batch.wild))])


def _loaded(feed: Feed) -> Run:
    return partial(next, map(Loader(feed, 0), itertools.count()))


def cases(setting: Setting) -> Iterator[Case]:
    cv2.setNumThreads(1)
    heads = storage.join(setting.folder, "heads")
    # Shards this small outnumber those that a loader keeps, so it reads them again and again.
    prepare("heads", str(PEOPLE), heads, PrepareOptions(test_people=0, shard_rows=16))
    sources = training_sources({"wild": [heads]})[0]
    for batch in setting.batches(cpu=(256,), gpu=(256,)):
        sizes = {"batch.wild": batch, "decoder.widths": setting.config.decoder.widths}
        feed = Feed(override(preset("generator"), sizes), sources, {}, {})
        variants = {"fast": partial(_loaded, feed), "baseline": partial(_plain, feed)}
        yield Case("input", batch, variants)
