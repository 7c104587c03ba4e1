"""Turning positions in the stream into a worker's arrays. No torch, so that loaders start fast."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.data.features import read_features
from stylefnm_core.data.manifest import ROLES, row_crop
from stylefnm_core.data.sampling import WINDOW, Draw, Stream
from stylefnm_core.data.sources import Source
from stylefnm_core.faces.templates import PASSPORT

Share = dict[str, NDArray]  # wild_features, normal_features and normal_images of one worker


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

    def _faces(self, number: int, shard: int) -> list[dict]:
        source = self.feed.sources["normal"][number]
        table = source.manifest.read(source.manifest.shards[shard], ["crop", "landmarks"])
        return list(table.take(source.rows[shard]).to_pylist())

    def __call__(self, step: int) -> Share:
        """This worker's slice of the step's batch. Wild faces are needed only as features."""
        config, draws = self.feed.config, {}
        for role, stream in self.streams.items():
            size = getattr(config.batch, role) // config.workers
            first = (step * config.workers + self.rank) * size
            draws[role] = [stream[position] for position in range(first, first + size)]
        share = {
            f"{role}_features": np.stack(
                [self.features(role, d.source, d.shard)[d.item, d.mirrored] for d in listed]
            )
            for role, listed in draws.items()
        }
        return share | {"normal_images": np.stack([*map(self._image, draws["normal"])])}

    def _image(self, draw: Draw) -> NDArray:
        image = row_crop(self.faces(draw.source, draw.shard)[draw.item], self.template)
        return image[:, ::-1] if draw.mirrored else image
