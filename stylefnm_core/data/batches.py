"""Turning positions in the stream into a worker's arrays. No torch, so that loaders start fast."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.data.features import read_features
from stylefnm_core.data.manifest import ROLES, decode_crop
from stylefnm_core.data.sampling import WINDOW, Draw, Stream
from stylefnm_core.data.sources import Source
from stylefnm_core.faces.templates import PASSPORT, Template, align

Share = dict[str, NDArray]  # one worker's faces by role and form, such as normal_images
Wanted = Sequence[tuple[str, Draw]]  # each with its role
Face = dict[str, Any]  # as stored: its features, its crop and landmarks, or all three


@dataclass(frozen=True)
class Feed:
    """All that a loader needs, small enough to send to one."""

    config: Config
    sources: dict[str, list[Source]]  # by role
    experts: dict[str, Template]  # by key
    caches: dict[str, dict[str, str]]  # for each role that has them, by manifest folder

    def templates(self, role: str) -> dict[str, Template]:
        """The pictures to cut from a face, by form. `crops_KEY` are for the worker to encode."""
        forms, size = self.config.inputs[role], self.config.decoder.resolution
        templates = {"images": PASSPORT.resized(size)} if "images" in forms else {}
        if "features" in forms and role not in self.caches:
            templates |= {f"crops_{key}": template for key, template in self.experts.items()}
        return templates


class Shelf:
    """Holds the shards that are being drawn from, and `spare` more for each source."""

    def __init__(self, feed: Feed, spare: int = 0) -> None:
        self.feed = feed
        held = 2 * WINDOW + spare  # a batch may straddle windows
        self.shards = {
            (role, number): functools.lru_cache(held)(functools.partial(self._read, role, source))
            for role, sources in feed.sources.items()
            for number, source in enumerate(sources)
        }

    def _read(self, role: str, source: Source, number: int) -> list[Face]:
        feed, manifest = self.feed, source.manifest
        shard, rows = manifest.shards[number], source.rows[number]
        faces = manifest.faces(shard, rows) if feed.templates(role) else [{} for _ in rows]
        if role in feed.caches:
            cache = feed.caches[role][manifest.folder]
            each = [read_features(cache, key, shard, rows) for key in feed.experts]
            for face, features in zip(faces, np.concatenate(each, axis=2), strict=True):
                face["features"] = features
        return faces

    def take(self, wanted: Wanted) -> list[Face]:
        return [self.shards[role, draw.source](draw.shard)[draw.item] for role, draw in wanted]


class Loader:
    def __init__(
        self, feed: Feed, rank: int, take: Callable[[Wanted], list[Face]] | None = None
    ) -> None:
        self.feed, self.rank, self.take = feed, rank, take or Shelf(feed).take
        self.templates = {role: feed.templates(role) for role in feed.sources}
        self.streams = {
            role: Stream(
                [[len(rows) for rows in source.rows] for source in sources],
                [source.weight for source in sources],
                seed=(feed.config.seed, ROLES.index(role)),
            )
            for role, sources in feed.sources.items()
        }

    def __call__(self, step: int) -> Share:
        """This worker's slice of the step's batch, in only the forms that the method reads."""
        return {name: arrays[0] for name, arrays in self.block(range(step, step + 1)).items()}

    def block(self, steps: range) -> Share:
        """The same for several steps, along a first axis."""
        config, block = self.feed.config, {}
        for role, stream in self.streams.items():
            size = getattr(config.batch, role) // config.workers
            firsts = [(step * config.workers + self.rank) * size for step in steps]
            wanted = [(role, stream[first + place]) for first in firsts for place in range(size)]
            faces = [*map(self._forms, wanted, self.take(wanted))]
            for form, example in faces[0].items():
                stacked = np.stack([face[form] for face in faces])
                block[f"{role}_{form}"] = stacked.reshape(len(steps), size, *example.shape)
        return block

    def _forms(self, wanted: tuple[str, Draw], face: Face) -> Share:
        role, draw = wanted
        forms = {"features": face["features"][draw.mirrored]} if "features" in face else {}
        if "crop" in face:
            crop, landmarks = decode_crop(face["crop"]), np.reshape(face["landmarks"], (5, 2))
            for form, template in self.templates[role].items():
                image = align(crop, landmarks, template)
                forms[form] = cv2.flip(image, 1) if draw.mirrored else image
        return forms
