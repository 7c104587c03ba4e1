"""Turning positions in the stream into a worker's arrays. No torch, so that loaders start fast."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.data.features import read_features
from stylefnm_core.data.manifest import ROLES, row_crop
from stylefnm_core.data.sampling import WINDOW, Draw, Stream
from stylefnm_core.data.sources import Source
from stylefnm_core.faces.templates import PASSPORT

Share = dict[str, NDArray]  # one worker's faces by role and form, such as normal_images


@dataclass(frozen=True)
class Feed:
    """All that a loader needs, small enough to send to one."""

    config: Config
    sources: dict[str, list[Source]]  # by role
    expert_keys: tuple[str, ...]
    caches: dict[str, str]  # the feature cache of each manifest's folder


class Loader:
    def __init__(self, feed: Feed, rank: int) -> None:
        self.feed, self.rank = feed, rank
        self.template = PASSPORT.resized(feed.config.decoder.resolution)
        self.streams = {
            role: Stream(
                [[len(rows) for rows in source.rows] for source in sources],
                [source.weight for source in sources],
                seed=(feed.config.seed, ROLES.index(role)),
            )
            for role, sources in feed.sources.items()
        }
        held = 2 * WINDOW * sum(map(len, feed.sources.values()))  # a batch may straddle windows
        self.features = functools.lru_cache(held)(self._features)
        self.faces = functools.lru_cache(held)(self._faces)

    def _features(self, role: str, number: int, shard: int) -> NDArray:
        source = self.feed.sources[role][number]
        cache, stored = self.feed.caches[source.manifest.folder], source.manifest.shards[shard]
        each = [
            read_features(cache, key, stored, source.rows[shard]) for key in self.feed.expert_keys
        ]
        return np.concatenate(each, axis=2)

    def _faces(self, role: str, number: int, shard: int) -> list[dict]:
        source = self.feed.sources[role][number]
        table = source.manifest.read(source.manifest.shards[shard], ["crop", "landmarks"])
        return list(table.take(source.rows[shard]).to_pylist())

    def __call__(self, step: int) -> Share:
        """This worker's slice of the step's batch, in only the forms that the method reads."""
        config, share = self.feed.config, {}
        loaders = {"features": self._feature, "images": self._image}
        for role, stream in self.streams.items():
            size = getattr(config.batch, role) // config.workers
            first = (step * config.workers + self.rank) * size
            draws = [stream[position] for position in range(first, first + size)]
            for form in config.inputs[role]:
                share[f"{role}_{form}"] = np.stack([loaders[form](role, draw) for draw in draws])
        return share

    def _feature(self, role: str, draw: Draw) -> NDArray:
        return np.asarray(self.features(role, draw.source, draw.shard)[draw.item, draw.mirrored])

    def _image(self, role: str, draw: Draw) -> NDArray:
        image = row_crop(self.faces(role, draw.source, draw.shard)[draw.item], self.template)
        return cv2.flip(image, 1) if draw.mirrored else image
